"""Parquet as a table. A column of images' bytes is left in the file, and only pointed to."""

import contextlib
import json
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from cluster.data.containers import Member, RowGroup
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.sheet import Line, Sheet


def read_parquet(file: Location) -> Sheet:
    try:
        with file.filesystem.open_input_file(file.path) as stream:
            table = parquet.ParquetFile(stream)
            fields = list(table.schema_arrow)
            names = _class_names(table.schema_arrow)
            columns = [_cells(file, table, field, names.get(field.name)) for field in fields]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise Refusal(f"{file} is not a readable Parquet file: {error}") from None
    lines = [Line(number, list(row)) for number, row in enumerate(zip(*columns, strict=False), 1)]
    holds_images = any(_is_bytes(field.type) or _is_image(field.type) for field in fields)
    return Sheet([field.name for field in fields], lines, may_be_unrated=holds_images)


def _cells(
    file: Location, table: parquet.ParquetFile, field: pa.Field, names: list[str] | None
) -> list[Any]:
    rows, kind = table.metadata.num_rows, field.type

    def read(column: str) -> list[Any]:
        return table.read([column], use_threads=False).column(0).to_pylist()

    if _is_image(kind) and kind.get_field_index("path") >= 0:
        paths = [cell and cell["path"] for cell in read(f"{field.name}.path")]
        return _members(file, table, field.name, paths)
    if _is_image(kind) or _is_bytes(kind):
        return _members(file, table, field.name, [None] * rows)
    if hasattr(kind, "value_field") and pa.types.is_floating(kind.value_type):
        # An embedding, which as Python's numbers would fill the memory.
        return [None] * rows
    cells = read(field.name)
    return list(map(dict(enumerate(names)).get, cells)) if names else cells


def _members(
    file: Location, table: parquet.ParquetFile, column: str, paths: list[str | None]
) -> list[Any]:
    cells: list[Any] = []
    for number in range(table.num_row_groups):
        group, container = table.metadata.row_group(number), RowGroup(file, column, number)
        own = paths[len(cells) : len(cells) + group.num_rows]
        if _holds_no_bytes(group, column):
            cells += own
        else:
            numbered = enumerate(own, len(cells) + 1)
            names = [path or f"{file.name}#{row}" for row, path in numbered]
            cells += [Member(container, place, name) for place, name in enumerate(names)]
    return cells


def _holds_no_bytes(group: parquet.RowGroupMetaData, column: str) -> bool:
    """Hugging Face's form may give each image's path alone."""
    chunks = (group.column(number) for number in range(group.num_columns))
    counts = (chunk.statistics for chunk in chunks if chunk.path_in_schema == f"{column}.bytes")
    return any(found is not None and found.null_count == group.num_rows for found in counts)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a label as its place in a list of names, which is no rating."""
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: list(feature["names"])
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_image(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
