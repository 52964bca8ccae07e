"""Commands that list what there is, and look after the registry."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from cluster import environment
from cluster.console import results, say
from pipelines.cli import options as o
from pipelines.cli.printing import print_json, print_table, stay_up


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
    """List the built-in recipes, sweeps and pipelines, or show one recipe."""
    import yaml

    from kallos.config import descriptions
    from pipelines.workflow import pipeline_file
    from training.recipe import RECIPES, load_recipe
    from training.sweeps import search_space

    if as_json:
        print_json(load_recipe(name).resolved() if name else descriptions(RECIPES))
    elif name:
        results.print(yaml.safe_dump(load_recipe(name).resolved(), sort_keys=False), end="")
    else:
        print_table(("Recipe", "What it is"), descriptions(RECIPES).items())
        print_table(("Sweep", "What it searches"), descriptions(search_space.BUILT_IN).items())
        print_table(("Pipeline", "What it does"), descriptions(pipeline_file.BUILT_IN).items())


def promote(name: str, version: Annotated[int, Argument(min=1)]) -> None:
    """Make a version the champion, whatever the gate said. This also rolls back."""
    from pipelines.jobs import gate

    results.print(gate.promote(name, version))


def export(model: o.Model, folder: Path) -> None:
    """Copy a model's bundle to a folder."""
    from pipelines.jobs import export as job

    job.export(model, folder)
    say(f"The bundle is in {folder}")


def ui(port: o.Port = 5000) -> None:
    """Open MLflow on the embedded store."""
    from pipelines.jobs.ui import mlflow_ui

    if environment.tracking_uri().startswith("http"):
        results.print(f"MLflow is at {environment.tracking_uri()}")
        return
    with mlflow_ui(port) as address:
        results.print(f"MLflow is at {address}")
        stay_up()
