"""Commands that start a server."""

from typing import Annotated

from typer import Argument

from cluster.console import results
from pipelines.cli import options as o
from pipelines.cli.printing import stay_up


@o.takes_gpus
def serve(
    models: Annotated[list[str], Argument(help="NAME, NAME@alias, NAME/3 or bundle folders.")],
    host: str = "127.0.0.1",
    port: o.Port = 8000,
    assignments: o.Assignments = None,
) -> None:
    """Serve models over HTTP.

    $ kallos serve photos --port 8080
    """
    from kallos.config import parse_assignments, validated
    from pipelines.jobs import serve as job
    from serving.options import ServeOptions

    values = parse_assignments(assignments or ()) | {"models": models}
    options = validated(ServeOptions, values, "serve")
    with job.serving(options, host, port) as address:
        results.print(f"Serving at {address}")
        stay_up()


@o.takes_gpus
def demo(exit_when_done: o.Exit = False) -> None:
    """Train, evaluate and serve tiny models on synthetic data.

    $ kallos demo
    """
    from pipelines.jobs import demo as job

    with job.demo():
        if not exit_when_done:
            stay_up()
