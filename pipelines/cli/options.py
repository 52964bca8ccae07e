"""Arguments that several commands take."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from cluster import environment
from cluster.storage import Location
from cluster.submitted_job import output_location
from kallos.errors import Refusal
from pipelines.cli.completion import model_names
from pipelines.ingest.listing import Format, IngestOptions
from pipelines.ingest.words import parse_map

Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Model = Annotated[
    str, Argument(help="NAME, NAME@alias, NAME/3 or a bundle folder.", autocompletion=model_names)
]
Data = Annotated[str, Option(help="A data set, or any source to ingest first.")]
Name = Annotated[str, Option(help="The model's name in the registry.", autocompletion=model_names)]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
RunName = Annotated[str | None, Option(help="Name the run. The same name resumes it.")]
Workers = Annotated[int | None, Option(min=1, help="For train, by default one a GPU. Else one.")]
Gpus = Annotated[
    int | None,
    Option(min=0, help="How many GPUs to ask for. By default KALLOS_GPUS, else those there are."),
]
Port = Annotated[int, Option(min=1, max=65535)]
Exit = Annotated[bool, Option("--exit", help="Stop instead of staying up to serve.")]

SourceFormat = Annotated[Format | None, Option("--format", help="By default, told from the files.")]
Images = Annotated[str | None, Option(help="The folder that the table's paths start from.")]
Targets = Annotated[
    str | None, Option("--target", metavar="A,B,C", help="The rating columns, `votes` or `none`.")
]
Scale = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The ends of the rating scale.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="image=filename", help="Name one of the table's columns."),
]
Encoding = Annotated[str | None, Option(help="The table's text encoding, if not UTF-8.")]
SheetName = Annotated[str | None, Option("--sheet", help="The workbook's sheet.")]
Raters = Annotated[
    str | None, Option(metavar="ANN,BO", help="The columns that each hold one person's ratings.")
]
Map = Annotated[
    str | None,
    Option("--map", metavar="keep=1,reject=0", help="The rating, split or side for each label."),
]
RawRatings = Annotated[
    bool, Option("--raw-ratings", help="Do not correct for harsh and lenient raters.")
]


def takes_gpus(command: Callable[..., None]) -> Callable[..., None]:
    """Add --gpus, which stands in for KALLOS_GPUS while the command runs."""

    @functools.wraps(command)
    def run(gpus: int | None, **arguments: Any) -> None:
        default = environment.wanted_gpus()
        environment.set_wanted_gpus(default if gpus is None else gpus)
        try:
            command(**arguments)
        finally:
            environment.set_wanted_gpus(default)

    added = inspect.Parameter("gpus", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Gpus)
    return _with_parameters(run, [*inspect.signature(command).parameters.values(), added])


def takes_ingest_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the ingest options in place of the command's first parameter, which gets them."""
    shared = inspect.signature(_ingest_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(_ingest_options(**{name: arguments.pop(name) for name in shared}), **arguments)

    return _with_parameters(run, [*own, *shared.values()])


def _with_parameters(
    run: Callable[..., None], parameters: list[inspect.Parameter]
) -> Callable[..., None]:
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _ingest_options(
    source_format: SourceFormat = None,
    images: Images = None,
    target: Targets = None,
    scale: Scale = None,
    columns: Columns = None,
    encoding: Encoding = None,
    sheet: SheetName = None,
    raters: Raters = None,
    labels: Map = None,
    raw_ratings: RawRatings = False,
) -> IngestOptions:
    return IngestOptions(
        format=source_format,
        images=images,
        target=tuple(target.split(",")) if target else (),
        scale=scale,
        columns=parse_columns(columns),
        encoding=encoding,
        sheet=sheet,
        raters=tuple(raters.split(",")) if raters else (),
        map=parse_map(labels) if labels else {},
        raw_ratings=raw_ratings,
    )


def parse_columns(columns: list[str] | None) -> dict[str, str]:
    if malformed := [pair for pair in columns or () if "=" not in pair]:
        raise Refusal(f"--column takes ROLE=NAME, as in image=filename, not {malformed[0]!r}.")
    return dict(pair.split("=", 1) for pair in columns or ())


def output_file(path: str, option: str, *endings: str) -> Location:
    """Checked before the work starts."""
    file = output_location(path, option)
    if not file.name.lower().endswith(endings) or file.is_folder():
        raise Refusal(f"{option} must name a file that ends in {' or '.join(endings)}.")
    file.parent.check_writable()
    return file
