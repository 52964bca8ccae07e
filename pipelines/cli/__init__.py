"""The command line. Jobs are imported inside their commands, so that `--help` is quick."""

from collections.abc import Sequence

import typer

from cluster import environment
from pipelines.cli import data, evaluate, predict, registry, serve, train
from pipelines.cli.guard import guarded

COMMANDS = (
    serve.demo,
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
    app = typer.Typer(
        help="Turn images and people's ratings of them into a scoring service.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in COMMANDS:
        app.command()(guarded(command))
    app(arguments, prog_name="kallos")
