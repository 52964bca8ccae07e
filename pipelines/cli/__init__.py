"""The command line. Jobs are imported inside their commands, so that `--help` is quick.

A command's docstring is its help. It ends with examples, each a line that starts with `$ kallos`.
"""

import atexit
import gc
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from cluster import environment
from pipelines.cli import data, evaluate, predict, rate, registry, serve, train
from pipelines.cli.guard import guarded

_COLLECTIONS_BETWEEN_FULL_ONES = 100
COMMANDS = (
    serve.demo,
    rate.rate,
    data.ingest,
    train.train,
    train.sweep,
    train.pipeline,
    evaluate.evaluate,
    evaluate.compare,
    predict.score,
    predict.caption,
    predict.explain,
    data.expand,
    serve.serve,
    registry.models,
    registry.recipes,
    registry.promote,
    registry.export,
    registry.delete,
    registry.clean,
    registry.ui,
)


def main(arguments: Sequence[str] | None = None) -> None:
    environment.keep_libraries_private()
    # Python would spend seconds searching the objects of torch and the rest for garbage: again
    # and again while they load, and once more at its exit.
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_BETWEEN_FULL_ONES)
    atexit.register(gc.freeze)
    application()(arguments, prog_name="kallos")


def application() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help=_help_of(_kallos))(_kallos)
    for command in COMMANDS:
        app.command(help=_help_of(command))(guarded(command))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"kallos {version('kallos')}")
        raise typer.Exit


def _print_tracking_uri(asked: bool) -> None:
    if asked:
        typer.echo(environment.tracking_uri())
        raise typer.Exit


def _kallos(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
    tracking_uri: Annotated[
        bool,
        typer.Option(
            "--tracking-uri", callback=_print_tracking_uri, help="Show where MLflow's store is."
        ),
    ] = False,
) -> None:
    """Turn images and people's ratings of them into a scoring service.

    $ kallos train --data ratings.csv --name photos
    $ kallos score photos new.jpg
    """


def _help_of(command: Callable[..., None]) -> str:
    """Typer refills every paragraph but one that starts with a backspace."""
    return (inspect.getdoc(command) or "").replace("\n\n$ ", "\n\n\b\n$ ")
