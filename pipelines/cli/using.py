"""Commands that use models, and those that list what there is."""

import contextlib
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cluster import settings
from cluster.console import results, say
from pipelines.cli import options as o
from pipelines.cli.guard import SOME_FAILED
from pipelines.cli.output import describe_prediction, print_json, print_table

Paths = Annotated[list[str], Argument(help="Images, folders or s3:// prefixes.")]
Comments = Annotated[list[str] | None, Option("--comment", help="A comment. Repeatable.")]
Port = Annotated[int, Option(min=1, max=65535)]


def demo(
    exit_when_done: Annotated[bool, Option("--exit", help="Stop instead of staying up.")] = False,
) -> None:
    """Train, evaluate and serve tiny models on synthetic data."""
    from pipelines import demo as job

    with job.demo():
        if not exit_when_done:
            _stay_up()


def score(
    model: o.Model,
    paths: Paths,
    comments: Comments = None,
    out: Annotated[str | None, Option(help="A .csv, .parquet or .jsonl file.")] = None,
    as_json: o.Json = False,
) -> None:
    """Score images."""
    from pipelines import score as job

    destination = o.output_file(out, "--out", *job.OUTPUT_ENDINGS) if out else None
    lines = list(job.score(model, paths, comments or ()))
    failed = sum("error" in line for line in lines)
    if destination:
        job.write_lines(lines, destination)
        say(f"Wrote {len(lines) - failed} scores and {failed} errors to {destination}")
    for line in lines:
        if as_json:
            print_json(line)
        elif not destination:
            results.print(describe_prediction(line))
    if failed:
        raise typer.Exit(SOME_FAILED)


def serve(
    models: Annotated[list[str], Argument(help="NAME, NAME@alias, NAME/3 or bundle folders.")],
    host: str = "127.0.0.1",
    port: Port = 8000,
    assignments: o.Assignments = None,
) -> None:
    """Serve models over HTTP."""
    from pipelines import serve as job
    from training.recipe import parse_assignments

    options = job.serve_options({"models": models} | parse_assignments(assignments or ()))
    with job.serving(options, host, port) as address:
        results.print(f"Serving at {address}")
        _stay_up()


def models(as_json: o.Json = False) -> None:
    """List the registered models and their versions."""
    from cluster import registry

    versions = registry.listing()
    if as_json:
        print_json(versions)
    elif not versions:
        results.print("No model has been trained yet.")
    else:
        rows = (
            (f"{v['name']}/{v['version']}", ", ".join(v["aliases"]), v["recipe"], v["result"])
            for v in versions
        )
        print_table(("Model", "Aliases", "Recipe", "Result"), rows)


def recipes(
    name: Annotated[str | None, Argument(help="Show every setting of this recipe.")] = None,
    as_json: o.Json = False,
) -> None:
    """List the built-in recipes, or show one."""
    import yaml

    from training.recipe import descriptions, load_recipe

    if as_json:
        print_json(load_recipe(name).resolved() if name else descriptions())
    elif name:
        results.print(yaml.safe_dump(load_recipe(name).resolved(), sort_keys=False), end="")
    else:
        print_table(("Recipe", "What it is"), descriptions().items())


def export(model: o.Model, folder: Path) -> None:
    """Copy a model's bundle to a folder."""
    from pipelines import export as job

    job.export(model, folder)
    say(f"The bundle is in {folder}")


def ui(port: Port = 5000) -> None:
    """Open MLflow on the embedded store."""
    from pipelines.ui import mlflow_ui

    if settings.tracking_uri().startswith("http"):
        results.print(f"MLflow is at {settings.tracking_uri()}")
        return
    with mlflow_ui(port) as address:
        results.print(f"MLflow is at {address}")
        _stay_up()


def _stay_up() -> None:
    say("Press Ctrl-C to stop.")
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
