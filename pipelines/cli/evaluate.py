"""Commands that measure models."""

from typing import Annotated, Literal

from typer import Exit, Option

from cluster.console import results, say
from pipelines.cli import options as o
from pipelines.cli.guard import SOME_FAILED
from pipelines.cli.printing import print_json, print_table
from pipelines.ingest.listing import IngestOptions

_MOST_RATERS_PRINTED = 10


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
    out: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write each row's prediction and rating.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Measure a model on the rows of a split that it did not train on.

    $ kallos evaluate photos --data ratings.csv --report report.html
    """
    from pipelines.ingest.job import Source
    from pipelines.jobs import evaluate as job
    from pipelines.output import predictions, tables, wording
    from pipelines.output.report import check_report_file, write_report

    destination = o.output_file(report, "--report", ".html", ".htm") if report else None
    if destination:
        check_report_file(destination)
    if table_file := o.output_file(out, "--out", ".csv") if out else None:
        predictions.check_predictions_file(table_file)
    evaluation = job.evaluate(model, Source(data, options), split, missing_rate)
    if destination:
        write_report(evaluation, destination)
        say(f"The report is in {destination}")
    if table_file:
        predictions.write_predictions(evaluation, table_file)
        say(f"The predictions are in {table_file}")
    if as_json:
        print_json(evaluation.summary)
    else:
        results.print(" ".join(wording.verdict(evaluation.summary)), end="\n\n")
        results.print(wording.introduction(evaluation.summary))
        raters = tables.of_raters(evaluation.summary, _MOST_RATERS_PRINTED)
        for table in (*tables.of_evaluation(evaluation.summary), *raters):
            print_table(table.header, table.rows, table.title)
    if evaluation.summary.failed:
        raise Exit(SOME_FAILED)


@o.takes_ingest_options
def compare(
    options: IngestOptions,
    first: o.Model,
    second: o.Model,
    data: o.Data,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(help="By default as the gate does: val, and train too where val is small."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Say which of two models is better, and whether the difference is more than noise.

    $ kallos compare photos/1 photos/2 --data ratings.csv
    """
    from pipelines.ingest.job import Source
    from pipelines.jobs import compare as job
    from pipelines.output.wording import describe_comparison

    compared = job.compare(first, second, Source(data, options), split)
    if as_json:
        print_json(compared)
        return
    winner = compared.better and compared.models[compared.better == "second"]
    results.print(f"{winner} is clearly better." if winner else "Neither is clearly better.")
    results.print(describe_comparison(compared))
