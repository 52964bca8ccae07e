"""Commands that work on data: ingest, train and evaluate."""

from typing import Annotated, Literal

from typer import Argument, Option

from cluster.console import results, say
from pipelines.cli import options as o
from pipelines.cli.output import print_json, print_table


def ingest(
    source: Annotated[str, Argument(help="A ratings table, or a folder.")],
    out: Annotated[str, Option(help="Where the data set goes: a path or s3://.")],
    source_format: o.SourceFormat = None,
    images: o.Images = None,
    target: o.Targets = None,
    scale: o.Scale = None,
    columns: o.Columns = None,
    encoding: o.Encoding = None,
    sheet: o.SheetName = None,
    as_json: o.Json = False,
) -> None:
    """Check images and ratings, and store them as a data set."""
    from pipelines.ingest import job

    options = o.ingest_options(source_format, images, target, scale, columns, encoding, sheet)
    dataset = job.ingest(source, out, options)
    if as_json:
        print_json(job.summarise(dataset))
    else:
        results.print(f"The data set is in {dataset.location}")


def train(
    data: o.Data,
    name: o.Name,
    recipe: Annotated[str, Argument(help="A built-in recipe, or a YAML file.")] = "quick",
    workers: o.Workers = None,
    assignments: o.Assignments = None,
    run: o.RunName = None,
    source_format: o.SourceFormat = None,
    images: o.Images = None,
    target: o.Targets = None,
    scale: o.Scale = None,
    columns: o.Columns = None,
    encoding: o.Encoding = None,
    sheet: o.SheetName = None,
    as_json: o.Json = False,
) -> None:
    """Train a model, and register it as a new version."""
    from pipelines import train as job
    from pipelines.ingest.job import opener
    from training.recipe import load_recipe, parse_assignments

    options = o.ingest_options(source_format, images, target, scale, columns, encoding, sheet)
    chosen = load_recipe(recipe, parse_assignments(assignments or ()))
    trained = job.train(chosen, opener(data, options), name, workers, run)
    if as_json:
        print_json(trained)
    else:
        standing = "the champion" if trained["champion"] else "not the champion"
        results.print(f"Registered {name}/{trained['version']}, which is {standing}.")


def evaluate(
    model: o.Model,
    data: o.Data,
    split: Annotated[Literal["train", "val", "test", "all"], Option()] = "test",
    missing_rate: Annotated[
        float, Option(min=0, max=1, help="The share of rows whose comments are hidden.")
    ] = 0,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write a report.")] = None,
    source_format: o.SourceFormat = None,
    images: o.Images = None,
    target: o.Targets = None,
    scale: o.Scale = None,
    columns: o.Columns = None,
    encoding: o.Encoding = None,
    sheet: o.SheetName = None,
    as_json: o.Json = False,
) -> None:
    """Measure a model on the rows of a split that it did not train on."""
    from pipelines import evaluate as job
    from pipelines import figures
    from pipelines.ingest.job import opener
    from pipelines.report import render_report

    options = o.ingest_options(source_format, images, target, scale, columns, encoding, sheet)
    destination = o.output_file(report, "--report", ".html", ".htm") if report else None
    evaluation = job.evaluate(model, opener(data, options), split, missing_rate)
    if destination:
        destination.write(render_report(evaluation))
        say(f"The report is in {destination}")
    if as_json:
        print_json(evaluation.summary)
        return
    results.print(figures.headline(evaluation.summary))
    for table in figures.tables(evaluation.summary):
        print_table(table.header, table.rows, table.title)
