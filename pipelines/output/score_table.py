"""The table that `score --out` adds to, as CSV, Parquet or JSON Lines."""

import csv
import hashlib
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from cluster import environment
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.jobs.inputs import Input
from pipelines.output import overwriting
from pipelines.output.spreadsheet import as_written, write_csv

Line = dict[str, Any]
# Called once for each pass over the lines, so that they are never all in memory.
Lines = Callable[[], Iterable[Line]]
OUTPUT_ENDINGS = (".csv", ".parquet", ".jsonl")
_LINES_A_ROW_GROUP = 2048
_TEXT_COLUMNS = (
    *("image", "id", "model", "version", "rater"),
    *("text", "comments_used", "generated_comment", "error"),
)
_NUMBER_COLUMN = re.compile(
    r"score|percentile|unfamiliar|(scale|interval)(_low|_high)?|distribution(_\d+)?"
    r"|(attributes|attribute_percentiles|attribute_intervals)(_.+)?"
)


@dataclass(frozen=True)
class ScoreTable:
    """One row for each image file that has been scored into it."""

    file: Location

    @classmethod
    def open(cls, file: Location) -> "ScoreTable":
        """Known by its content, so a table stays Kallos's when it moves or the caches go."""
        if not file.name.lower().endswith(OUTPUT_ENDINGS):
            raise Refusal(f"{file} must end in {' or '.join(OUTPUT_ENDINGS)}.")
        table = cls(file)
        try:
            is_ours = all(map(_is_score_line, table.lines()))
        except (ValueError, csv.Error):
            is_ours = False
        if not is_ours:
            raise overwriting.not_ours(file, "a table of scores")
        return table

    def lines(self) -> Iterator[Line]:
        if overwriting.holds_something(self.file):
            with self.file.filesystem.open_input_file(self.file.path) as stream:
                yield from _READERS[self._ending](stream)

    def add(self, inputs: Sequence[Input], lines: Lines) -> int:
        """A line for each input takes the place of that file's earlier one.

        Returns how many other lines were kept.
        """
        address_of = {item.name: item.address for item in inputs}
        addresses = set(address_of.values())
        recorded, kept_addresses = self._read_addresses(), defaultdict(list)
        is_kept = []
        for line in self.lines():
            name = line["image"]
            address = recorded[name].pop(0) if recorded.get(name) else None
            is_kept.append(address not in addresses if address else name not in address_of)
            if is_kept[-1]:
                kept_addresses[name].append(address)
        for item in inputs:
            kept_addresses[item.name].append(item.address)

        def all_lines() -> Iterator[Line]:
            return itertools.chain(itertools.compress(self.lines(), is_kept), lines())

        with self.file.draft() as draft:
            _WRITERS[self._ending](all_lines, draft)
        self._address_file.write(json.dumps(kept_addresses).encode())
        return sum(is_kept)

    @property
    def _ending(self) -> str:
        return PurePosixPath(self.file.name).suffix.lower()

    @property
    def _address_file(self) -> Location:
        """Which file each row stands for. From two working folders, one name is two files."""
        name = hashlib.sha256(repr(self.file.uri).encode()).hexdigest()[:24]
        return environment.storage() / "scores" / f"{name}.addresses.json"

    def _read_addresses(self) -> dict[str, list[str | None]]:
        return json.loads(self._address_file.read()) if self._address_file.is_file() else {}


def _is_score_line(line: Any) -> bool:
    if not isinstance(line, dict) or not isinstance(line.get("image"), str):
        return False
    filled = {name for name, value in line.items() if value is not None}
    return all(name in _TEXT_COLUMNS or _NUMBER_COLUMN.fullmatch(name) for name in line) and (
        filled - {"id"} == {"image", "error"} or {"model", "score", "percentile"} <= filled
    )


def _read_json_lines(stream: pa.NativeFile) -> Iterator[Line]:
    return map(json.loads, io.TextIOWrapper(stream, encoding="utf-8"))


def _read_csv(stream: pa.NativeFile) -> Iterator[Line]:
    rows = csv.reader(io.TextIOWrapper(stream, encoding="utf-8-sig", newline=""))
    names = next(rows, [])
    if (first := next(rows, None)) is None:
        raise ValueError("Kallos writes no table without rows")
    for cells in itertools.chain([first], rows):
        yield {
            name: _from_cell(name, cell) if cell else None
            for name, cell in zip(names, cells, strict=True)
        }


def _from_cell(name: str, cell: str) -> Any:
    if name == "unfamiliar":
        return cell.lower() == "true"
    return as_written(cell) if name in _TEXT_COLUMNS else float(cell)


def _read_parquet(stream: pa.NativeFile) -> Iterator[Line]:
    for batch in parquet.ParquetFile(stream).iter_batches(_LINES_A_ROW_GROUP):
        yield from batch.to_pylist()


def _write_json_lines(lines: Lines, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines())


def _write_csv(lines: Lines, path: Path) -> None:
    names = _columns(map(_flat, lines()))
    write_csv(path, names, ([row.get(name) for name in names] for row in map(_flat, lines())))


def _write_parquet(lines: Lines, path: Path) -> None:
    names = _columns(lines())

    def tables(schema: pa.Schema | None = None) -> Iterator[pa.Table]:
        rest = iter(lines())
        while chunk := list(itertools.islice(rest, _LINES_A_ROW_GROUP)):
            yield pa.table({name: [line.get(name) for line in chunk] for name in names}, schema)

    schema = pa.unify_schemas([table.schema for table in tables()], promote_options="permissive")
    schema = schema.set(len(names) - 1, pa.field("error", pa.string()))
    with parquet.ParquetWriter(path, schema) as writer:
        for table in tables(schema):
            writer.write_table(table)


_READERS = {".csv": _read_csv, ".parquet": _read_parquet, ".jsonl": _read_json_lines}
_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_json_lines}


def _columns(rows: Iterable[Line]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row if name != "error"), "error"]


def _flat(fields: Line, prefix: str = "") -> Line:
    """One value a cell, as in `interval_low` or `attributes_brightness`."""
    flat: Line = {}
    for key, value in fields.items():
        name = prefix + key
        if isinstance(value, dict):
            flat |= _flat(value, f"{name}_")
        elif not isinstance(value, list):
            flat[name] = value
        elif name == "comments_used":
            flat[name] = "\n".join(value)
        elif name == "distribution":
            flat |= {f"{name}_{number}": share for number, share in enumerate(value, 1)}
        else:
            flat[f"{name}_low"], flat[f"{name}_high"] = value
    return flat
