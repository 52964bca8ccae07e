"""The command that asks for ratings."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

from cluster.console import results, say
from cluster.storage import Location
from pipelines.cli import options as o
from pipelines.cli.printing import stay_up


@o.takes_gpus
def rate(
    folder: Annotated[str, Argument(help="The images, at any depth.")],
    out: Annotated[str, Option(help="The table to add to, as .csv. It is made if it is missing.")],
    pairs: Annotated[bool, Option("--pairs", help="Choose the better of two images.")] = False,
    scale: Annotated[
        tuple[int, int] | None,
        Option(metavar="LOW HIGH", help="Within 0 to 10. By default the table's, else 1 5."),
    ] = None,
    rater: Annotated[str | None, Option(help="Your name, where several share the table.")] = None,
    recipe: Annotated[str, Option(help="quick, or a recipe that extends it.")] = "quick",
    assignments: o.Assignments = None,
    host: Annotated[str, Option(help="Beyond loopback, it needs KALLOS_API_KEY.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=1, max=65535, help="By default 8100, or else any that is free.")
    ] = None,
    browser: Annotated[bool, Option(help="From a terminal, open the page.")] = True,
) -> None:
    """Rate a folder's images on a page that learns your taste as you go.

    $ kallos rate photos --out ratings.csv
    $ kallos rate photos --out choices.csv --pairs --rater ann
    """
    from kallos.config import parse_assignments
    from pipelines.jobs import rate as job
    from pipelines.rating.folder import Folder

    values, images = parse_assignments(assignments or ()), Folder(Location.of(folder))
    table = job.open_table(images, o.output_file(out, "--out", ".csv"), rater, pairs, scale)
    noun = "choices" if pairs else "ratings"
    say(f"Found {len(images.files)} images, and {table.answers} {noun} of yours in {out}")
    with job.rating(images, table, recipe, values, host, port) as address:
        results.print(f"Rate at {address}")
        if browser and results.is_terminal:
            typer.launch(address)
        stay_up()
    if table.answers:
        declared = "" if pairs else " --scale {} {}".format(*table.scale)
        say(f"{out} has {table.answers} {noun} of yours. To train on it:")
        say(f"  kallos train --data {shlex.quote(out)}{declared} --name NAME")
