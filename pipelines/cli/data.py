"""Commands that make data sets."""

from typing import Annotated

from typer import Argument, Option

from cluster.console import results
from cluster.submitted_job import output_location
from pipelines.cli import options as o
from pipelines.cli.printing import print_json
from pipelines.ingest.listing import IngestOptions


@o.takes_ingest_options
def ingest(
    options: IngestOptions,
    source: Annotated[str, Argument(help="A table, a folder, Parquet files or tars.")],
    out: Annotated[str, Option(help="Where the data set goes: a path or s3://.")],
    as_json: o.Json = False,
) -> None:
    """Check images and ratings, and store them as a data set.

    $ kallos ingest ratings.csv --scale 1 10 --out s3://bucket/photos
    """
    from pipelines.ingest import job

    dataset = job.ingest(source, output_location(out, "--out").uri, options)
    if as_json:
        print_json(job.summarise(dataset))
    else:
        results.print(f"The data set is in {dataset.location}")


@o.takes_gpus
def expand(
    out: Annotated[str, Option(help="Where the data set goes. The same place resumes.")],
    count: Annotated[int, Option(help="How many images.")],
    real: Annotated[str | None, Option(help="Real paintings, for the Fréchet distance.")] = None,
    generator: Annotated[str | None, Option(help="A diffusers model's name or folder.")] = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Generate unrated paintings to pre-train on.

    $ kallos expand --out generated --count 1000
    """
    from kallos.config import parse_assignments, validated
    from pipelines.ingest.job import Source
    from pipelines.jobs import expand as job

    values = parse_assignments(assignments or ()) | {"count": count}
    values |= {"generator": generator} if generator else {}
    options = validated(job.ExpandOptions, values, "expand")
    summary = job.expand(options, output_location(out, "--out"), Source(real) if real else None)
    if as_json:
        print_json(summary)
    else:
        results.print(f"The generated data set is in {summary.data_set}")
