"""Commands that measure models."""

from typing import Annotated, Literal

from typer import Exit, Option

from cluster.console import results, say
from pipelines.cli import options as o
from pipelines.cli.guard import SOME_FAILED
from pipelines.cli.printing import print_json, print_table
from pipelines.ingest.listing import IngestOptions


@o.takes_gpus
@o.takes_ingest_options
def evaluate(
    options: IngestOptions,
    model: o.Model,
    data: o.Data,
    split: Annotated[Literal["train", "val", "test", "all"], Option()] = "test",
    missing_rate: Annotated[
        float, Option(min=0, max=1, help="The share of rows whose comments are hidden.")
    ] = 0,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write a report.")] = None,
    as_json: o.Json = False,
) -> None:
    """Measure a model on the rows of a split that it did not train on."""
    from pipelines.ingest.job import Source
    from pipelines.jobs import evaluate as job
    from pipelines.output import tables
    from pipelines.output.report import check_report_file, write_report

    destination = o.output_file(report, "--report", ".html", ".htm") if report else None
    if destination:
        check_report_file(destination)
    evaluation = job.evaluate(model, Source(data, options), split, missing_rate)
    if destination:
        write_report(evaluation, destination)
        say(f"The report is in {destination}")
    if as_json:
        print_json(evaluation.summary)
    else:
        results.print(tables.headline(evaluation.summary))
        for table in tables.of_evaluation(evaluation.summary):
            print_table(table.header, table.rows, table.title)
    if evaluation.summary.failed:
        raise Exit(SOME_FAILED)
