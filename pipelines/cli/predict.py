"""Commands that give a model's answers for image files."""

from typing import Annotated

from typer import Argument, Option

from cluster.console import say
from cluster.submitted_job import output_location
from pipelines.cli import options as o
from pipelines.cli.printing import print_lines
from pipelines.ingest.listing import IngestOptions

_PATHS_HELP = "Images, folders, tables, Parquet files, tars or data sets, on disk or S3."
_TOP = 100
Comments = Annotated[list[str] | None, Option("--comment", help="A comment. Repeatable.")]


@o.takes_gpus
def score(
    model: o.Model,
    paths: Annotated[list[str] | None, Argument(help=_PATHS_HELP)] = None,
    comments: Comments = None,
    out: Annotated[str | None, Option(help="A .csv, .parquet or .jsonl file. Resumes.")] = None,
    rater: Annotated[str | None, Option(help="Score for this person, not for the crowd.")] = None,
    top: Annotated[
        int | None,
        Option(min=1, help=f"Pick this many, best first. By default {_TOP}, if picking."),
    ] = None,
    copy_to: Annotated[
        str | None, Option(metavar="FOLDER", help="Copy the picks there. No file is replaced.")
    ] = None,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a contact sheet of the picks.")
    ] = None,
    attribute: Annotated[
        str | None, Option(help="Pick by this one of a model's attributes.")
    ] = None,
    lowest: Annotated[bool, Option("--lowest", help="Pick the lowest, not the highest.")] = False,
    keep_bursts: Annotated[
        bool, Option("--keep-bursts", help="Let near-copies of a pick be picked too.")
    ] = False,
    as_json: o.Json = False,
    source_format: o.SourceFormat = None,
    images: o.Images = None,
    columns: o.Columns = None,
    encoding: o.Encoding = None,
    sheet: o.SheetName = None,
) -> None:
    """Score images, or pick the best of them.

    $ kallos score photos shoot/ --out scores.csv
    $ kallos score photos shoot/ --top 100 --copy-to best/ --report best.html
    """
    from pipelines.jobs import score as job
    from pipelines.output.score_table import OUTPUT_ENDINGS

    renamed = o.parse_columns(columns)
    options = IngestOptions(source_format, images, columns=renamed, encoding=encoding, sheet=sheet)
    table = None if out is None else o.output_file(out, "--out", *OUTPUT_ENDINGS)
    if top or lowest or keep_bursts or {copy_to, report, attribute} != {None}:
        from pipelines.jobs.pick import PickOptions, pick
        from pipelines.output.picks import Criterion

        folder = None if copy_to is None else output_location(copy_to, "--copy-to")
        page = None if report is None else o.output_file(report, "--report", ".html")
        criterion = Criterion(attribute, lowest)
        picking = PickOptions(top or _TOP, criterion, keep_bursts, folder, page, table)
        picked = pick(model, paths or (), comments or (), picking, rater, options)
        for what, where in (
            ("scores are", table),
            ("copies are", folder),
            ("contact sheet is", page),
        ):
            if where:
                say(f"The {what} in {where}")
        print_lines(picked.lines(), as_json, among=len(picked.ranked) + len(picked.failed))
    elif table:
        lines = job.score_to_file(model, paths or (), comments or (), table, rater, options)
        say(f"The scores are in {table}")
        print_lines(lines, as_json, quiet=True)
    else:
        print_lines(job.score(model, paths or (), comments or (), rater, options), as_json)


@o.takes_gpus
def caption(
    model: o.Model,
    paths: Annotated[list[str], Argument(help=_PATHS_HELP)],
    beam: Annotated[int | None, Option(min=1, max=100, help="Beam width. 1 is greedy.")] = None,
    attention: Annotated[
        str | None, Option(metavar="FOLDER", help="Draw where it looked for each word.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write a comment for each image.

    $ kallos caption writer new.jpg
    """
    from pipelines.jobs import caption as job

    if folder := output_location(attention, "--attention") if attention else None:
        folder.check_writable()
    print_lines(job.caption(model, paths, beam, folder), as_json)


@o.takes_gpus
def explain(
    model: o.Model,
    image: str,
    out: Annotated[str, Option(metavar="FILE.png")],
    attribute: Annotated[str | None, Option(help="By default, the overall score.")] = None,
    comments: Comments = None,
) -> None:
    """Draw a heat map of the regions that raise an image's score.

    $ kallos explain photos new.jpg --out heat.png
    """
    from pipelines.jobs import explain as job

    destination = o.output_file(out, "--out", ".png")
    job.explain(model, image, destination, attribute, comments or ())
    say(f"The heat map is in {destination}")
