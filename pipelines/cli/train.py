"""Commands that train models."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cluster.console import results
from pipelines.cli import options as o
from pipelines.cli.completion import recipe_names
from pipelines.cli.printing import print_json, print_table, stay_up
from pipelines.ingest.listing import IngestOptions

if TYPE_CHECKING:
    from pipelines.jobs.train import Trained


@o.takes_gpus
@o.takes_ingest_options
def train(
    options: IngestOptions,
    data: o.Data,
    name: o.Name,
    recipe: Annotated[
        str, Argument(help="A built-in recipe, or a YAML file.", autocompletion=recipe_names)
    ] = "quick",
    workers: o.Workers = None,
    assignments: o.Assignments = None,
    run: o.RunName = None,
    as_json: o.Json = False,
) -> None:
    """Train a model, and register it as a new version.

    $ kallos train --data ratings.csv --scale 1 10 --name photos
    $ kallos train nima --data ratings.csv --name photos --set train.epochs=5
    """
    from kallos.config import parse_assignments
    from pipelines.ingest.job import Source
    from pipelines.jobs import train as job
    from training.recipe import load_recipe

    chosen = load_recipe(recipe, parse_assignments(assignments or ()))
    trained = job.train(chosen, Source(data, options), name, workers, run)
    if as_json:
        print_json(trained)
    else:
        _print_standing(trained)


@o.takes_gpus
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
    """Search a recipe's settings, and register the best trial.

    $ kallos sweep mmmb --data ava --name photos --trials 8
    """
    from kallos.config import parse_assignments
    from pipelines.ingest.job import Source
    from pipelines.jobs import sweep as job
    from pipelines.output import tables
    from training.sweeps.search_space import load_sweep

    plan = load_sweep(sweep, parse_assignments(assignments or ()), trials)
    swept = job.sweep(plan, Source(data, options), name, workers, run)
    if as_json:
        print_json(swept)
        return
    table = tables.of_trials(swept.trials, swept.metric)
    print_table(table.header, table.rows, table.title)
    results.print(f"The plot is in {swept.plot}")
    _print_standing(swept)


@o.takes_gpus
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
    """Run a list of jobs. Run again, it skips what is finished and resumes what is not.

    $ kallos pipeline photos --tiny
    """
    from kallos.config import parse_assignments
    from pipelines.workflow import pipeline as job
    from pipelines.workflow.pipeline_file import load_pipeline

    plan = load_pipeline(file, parse_assignments(assignments or ()), tiny)
    with job.running(plan, run) as (done, stops_with_us):
        if as_json:
            print_json({"steps": done})
        else:
            for name, result in done.items():
                results.print(result.text or f"{name}: {result.value}")
        if stops_with_us and not exit_when_done:
            stay_up()


def _print_standing(registered: "Trained") -> None:
    from pipelines.output.wording import describe_estimate

    if registered.headline:
        results.print(f"{describe_estimate(registered.headline)}.")
    standing = "the champion" if registered.champion else "not the champion"
    results.print(f"Registered {registered.name}/{registered.version}, which is {standing}.")
