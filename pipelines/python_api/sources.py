"""A caller's path or DataFrame, and keywords, as a source to ingest."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, get_args

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from kallos.data.images import as_shown
from kallos.errors import Refusal
from pipelines.ingest.listing import Format, IngestOptions

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "pd.DataFrame | str | os.PathLike[str]"
# A row group's images are read together.
_ROWS_IN_A_GROUP = 256


class Options(TypedDict, total=False):
    """The command line's ingest options."""

    format: Format
    images: str | os.PathLike[str]
    target: str | Sequence[str]
    scale: tuple[float, float]
    columns: Mapping[str, str]
    encoding: str
    sheet: str
    raters: str | Sequence[str]
    map: Mapping[Any, Any]
    raw_ratings: bool


class Given(NamedTuple):
    address: str
    options: IngestOptions


@contextlib.contextmanager
def as_source(data: Data, keywords: Options) -> Iterator[Given]:
    """A DataFrame's relative paths start from the current folder, unless `images` is given."""
    options = _ingest_options(keywords)
    if isinstance(data, str | os.PathLike):
        yield Given(os.fspath(data), options)
        return
    with tempfile.TemporaryDirectory(prefix="kallos-") as scratch:
        file = Path(scratch, "DataFrame.parquet")
        parquet.write_table(_as_table(data), file, row_group_size=_ROWS_IN_A_GROUP)
        folder = options.images or str(Path.cwd())
        try:
            yield Given(str(file), dataclasses.replace(options, images=folder))
        except Refusal as refusal:
            raise Refusal(str(refusal).replace(str(file), "the DataFrame")) from None


def _ingest_options(keywords: Options) -> IngestOptions:
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    if unknown := given.keys() - (known := Options.__annotations__).keys():
        raise TypeError(f"There is no option {min(unknown)}. Those of ingest: {', '.join(known)}.")
    if given.get("format") not in (None, *get_args(Format)):
        raise Refusal(f"format is one of {', '.join(get_args(Format))}.")
    for name, value in given.items():
        if name in ("target", "raters"):
            given[name] = tuple(value.split(",") if isinstance(value, str) else map(str, value))
        elif name in ("columns", "map"):
            given[name] = {str(key): str(item) for key, item in value.items()}
        elif name == "scale":
            low, high = value
            given[name] = (float(low), float(high))
        elif name == "images":
            given[name] = os.fspath(value)
    return IngestOptions(**given)


def _as_table(frame: Any) -> pa.Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"data is a pandas DataFrame or a path, and not {type(frame).__name__}.")
    # As after `set_index("image")` or `groupby("image").mean()`.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = list(map(str, frame.columns))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Refusal(f"The DataFrame has more than one column named {repeated[0]!r}.")
    return pa.table([_as_column(column) for _, column in frame.items()], names)


def _as_column(column: pd.Series) -> pa.Array:
    if column.dtype != object:
        return pa.array(column, from_pandas=True)
    cells = list(column.where(column.notna(), None))
    if any(isinstance(cell, bytes | Image.Image) for cell in cells):
        return pa.array([cell if cell is None else _as_file(cell) for cell in cells])
    try:
        return pa.array(cells)
    except pa.ArrowException:
        # Paths, or numbers among words, which are then read as a CSV file's cells are.
        return pa.array([cell if cell is None else str(cell) for cell in cells])


def _as_file(image: Any) -> bytes:
    if isinstance(image, Image.Image):
        as_shown(image).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()
    if not isinstance(image, bytes):
        raise Refusal(f"A column holds both images and other values, such as {image!r:.100}.")
    return image
