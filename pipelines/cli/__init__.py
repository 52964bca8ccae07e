"""The command line. Jobs are imported inside their commands, so that `--help` is quick."""

from collections.abc import Sequence

import typer

from cluster import settings
from pipelines.cli import keeping, making, using
from pipelines.cli.guard import guarded

COMMANDS = (
    using.demo,
    making.ingest,
    making.train,
    making.sweep,
    making.pipeline,
    making.evaluate,
    using.score,
    using.caption,
    using.explain,
    making.expand,
    using.serve,
    keeping.models,
    keeping.recipes,
    keeping.promote,
    keeping.export,
    keeping.ui,
)


def main(arguments: Sequence[str] | None = None) -> None:
    settings.keep_libraries_private()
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
