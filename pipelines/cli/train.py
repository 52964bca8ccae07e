"""Commands that make data sets and models, and measure them."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from cluster.console import results, say
from cluster.storage import Location
from pipelines.cli import options as o
from pipelines.cli.printing import print_json, print_table, stay_up
from pipelines.ingest.listing import IngestOptions


@o.takes_ingest_options
def ingest(
    options: IngestOptions,
    source: Annotated[str, Argument(help="A ratings table, or a folder.")],
    out: Annotated[str, Option(help="Where the data set goes: a path or s3://.")],
    as_json: o.Json = False,
) -> None:
    """Check images and ratings, and store them as a data set."""
    from pipelines.ingest import job

    dataset = job.ingest(source, out, options)
    if as_json:
        print_json(job.summarise(dataset))
    else:
        results.print(f"The data set is in {dataset.location}")


@o.takes_ingest_options
def train(
    options: IngestOptions,
    data: o.Data,
    name: o.Name,
    recipe: Annotated[str, Argument(help="A built-in recipe, or a YAML file.")] = "quick",
    workers: o.Workers = None,
    assignments: o.Assignments = None,
    run: o.RunName = None,
    as_json: o.Json = False,
) -> None:
    """Train a model, and register it as a new version."""
    from kallos.config import parse_assignments
    from pipelines.ingest.job import opener
    from pipelines.jobs import train as job
    from training.recipe import load_recipe

    chosen = load_recipe(recipe, parse_assignments(assignments or ()))
    trained = job.train(chosen, opener(data, options), name, workers, run)
    if as_json:
        print_json(trained)
    else:
        _print_standing(trained)


@o.takes_ingest_options
def sweep(
    options: IngestOptions,
    sweep: Annotated[str, Argument(help="A built-in sweep, or a YAML file.")],
    data: o.Data,
    name: o.Name,
    trials: Annotated[int | None, Option(min=1)] = None,
    workers: o.Workers = None,
    assignments: o.Assignments = None,
    run: o.RunName = None,
    as_json: o.Json = False,
) -> None:
    """Search a recipe's settings, and register the best trial."""
    from kallos.config import parse_assignments
    from pipelines.ingest.job import opener
    from pipelines.jobs import sweep as job
    from pipelines.output import tables
    from training.sweeps.search_space import load_sweep

    plan = load_sweep(sweep, parse_assignments(assignments or ()), trials)
    swept = job.sweep(plan, opener(data, options), name, workers, run)
    if as_json:
        print_json(swept)
        return
    table = tables.of_trials(swept["trials"], swept["metric"])
    print_table(table.header, table.rows, table.title)
    results.print(f"The plot is in {swept['plot']}")
    _print_standing(swept)


def pipeline(
    file: Annotated[str, Argument(help="A built-in pipeline, or a YAML file.")],
    tiny: Annotated[
        bool, Option("--tiny", help="Use the -tiny twins, and synthetic data for what is not set.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="INPUT=VALUE", help="An input, or train.KEY for every step."),
    ] = None,
    run: Annotated[str, Option(help="Another name redoes finished steps.")] = "",
    exit_when_done: o.Exit = False,
    as_json: o.Json = False,
) -> None:
    """Run a list of jobs. Run again, it skips what is finished and resumes what is not."""
    from kallos.config import parse_assignments
    from pipelines.workflow import pipeline as job
    from pipelines.workflow.pipeline_file import load_pipeline

    plan = load_pipeline(file, parse_assignments(assignments or ()), tiny)
    with job.running(plan, run) as (done, stops_with_us):
        if as_json:
            print_json({"steps": done})
        else:
            for name, result in done.items():
                results.print(result.get("text") or f"{name}: {result['value']}")
        if stops_with_us and not exit_when_done:
            stay_up()


def expand(
    out: Annotated[str, Option(help="Where the data set goes. The same place resumes.")],
    count: Annotated[int, Option(help="How many images.")],
    real: Annotated[str | None, Option(help="Real paintings, for the Fréchet distance.")] = None,
    generator: Annotated[str | None, Option(help="A diffusers model's name or folder.")] = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Generate unrated paintings to pre-train on."""
    from kallos.config import parse_assignments, validated
    from pipelines.ingest.job import opener
    from pipelines.jobs import expand as job

    values = parse_assignments(assignments or ()) | {"count": count}
    values |= {"generator": generator} if generator else {}
    options = validated(job.ExpandOptions, values, "expand")
    summary = job.expand(options, Location.of(out), opener(real, IngestOptions()) if real else None)
    if as_json:
        print_json(summary)
    else:
        results.print(f"The generated data set is in {summary['data_set']}")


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
    from pipelines.ingest.job import opener
    from pipelines.jobs import evaluate as job
    from pipelines.output import tables
    from pipelines.output.report import check_report_file, write_report

    destination = o.output_file(report, "--report", ".html", ".htm") if report else None
    if destination:
        check_report_file(destination)
    evaluation = job.evaluate(model, opener(data, options), split, missing_rate)
    if destination:
        write_report(evaluation, destination)
        say(f"The report is in {destination}")
    if as_json:
        print_json(evaluation.summary)
        return
    results.print(tables.headline(evaluation.summary))
    for table in tables.of_evaluation(evaluation.summary):
        print_table(table.header, table.rows, table.title)


def _print_standing(registered: dict[str, Any]) -> None:
    standing = "the champion" if registered["champion"] else "not the champion"
    results.print(f"Registered {registered['name']}/{registered['version']}, which is {standing}.")
