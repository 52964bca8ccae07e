"""Scores in files: the journal that lets a job resume, and the table that it ends in."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from cluster import settings
from cluster.storage import Location
from pipelines.files import Input
from pipelines.spreadsheet import write_csv

Line = dict[str, Any]
Chunks = Callable[[], Iterable[list[Line]]]
OUTPUT_ENDINGS = (".csv", ".parquet", ".jsonl")
_MOST_LINES_A_PART = 2048
_MOST_SECONDS_A_PART = 20


@dataclass(frozen=True)
class Journal:
    """Lines in storage, each under its file's address, size and time."""

    folder: Location

    @classmethod
    def open(cls, out: Location, model_digest: str, comments: Sequence[str]) -> "Journal":
        name = hashlib.sha256(repr((out.uri, model_digest, list(comments))).encode()).hexdigest()
        (folder := settings.storage() / "scores" / name[:24]).check_writable()
        return cls(folder)

    def lacks(self, inputs: Sequence[Input]) -> list[Input]:
        """A file that failed is tried again."""
        done = {key for part in self._parts() for key, line in part if "error" not in line}
        return [item for item in inputs if _key(item) not in done]

    def record(self, inputs: Sequence[Input], lines: Iterable[Line]) -> None:
        held: list[tuple[str, Line]] = []
        last_written = time.monotonic()
        try:
            for item, line in zip(inputs, lines, strict=True):
                held.append((_key(item), line))
                overdue = time.monotonic() - last_written > _MOST_SECONDS_A_PART
                if overdue or len(held) == _MOST_LINES_A_PART:
                    self._write(held)
                    held, last_written = [], time.monotonic()
        finally:
            if held:
                self._write(held)

    def chunks(self, inputs: Sequence[Input]) -> Iterator[list[Line]]:
        """Each input's latest line, in the order in which they were scored."""
        latest = dict.fromkeys(map(_key, inputs), -1)
        for index, part in enumerate(self._parts()):
            latest.update((key, index) for key, _ in part if key in latest)
        for index, part in enumerate(self._parts()):
            if lines := [line for key, line in part if latest.get(key) == index]:
                yield lines

    def _parts(self) -> Iterator[list[tuple[str, Line]]]:
        return (json.loads(f.read()) for f in self.folder.files() if f.name.endswith(".json"))

    def _write(self, held: list[tuple[str, Line]]) -> None:
        (self.folder / f"{time.time_ns()}.json").write(json.dumps(held).encode())


def write_lines(chunks: Chunks, out: Location) -> None:
    """A chunk at a time, so that memory does not grow with the lines."""
    write = {".csv": _as_csv, ".parquet": _as_parquet, ".jsonl": _as_json_lines}
    with out.draft() as draft:
        write[PurePosixPath(out.name).suffix.lower()](chunks, draft)


def _key(item: Input) -> str:
    return hashlib.sha256(repr((item.name, item.file.uri, item.stamp)).encode()).hexdigest()[:24]


def _as_json_lines(chunks: Chunks, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for chunk in chunks() for line in chunk)


def _as_csv(chunks: Chunks, path: Path) -> None:
    def rows() -> Iterator[Line]:
        return (_flat(line) for chunk in chunks() for line in chunk)

    names = _columns(rows())
    write_csv(path, names, ([row.get(name) for name in names] for row in rows()))


def _as_parquet(chunks: Chunks, path: Path) -> None:
    names = _columns(line for chunk in chunks() for line in chunk)

    def as_table(chunk: list[Line], schema: pa.Schema | None = None) -> pa.Table:
        return pa.table({name: [line.get(name) for line in chunk] for name in names}, schema)

    schema = pa.unify_schemas([as_table(chunk).schema for chunk in chunks()])
    schema = schema.set(len(names) - 1, pa.field("error", pa.string()))
    with parquet.ParquetWriter(path, schema) as writer:
        for chunk in chunks():
            writer.write_table(as_table(chunk, schema))


def _columns(rows: Iterable[Line]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row if name != "error"), "error"]


def _flat(fields: Line, prefix: str = "") -> Line:
    """One value a cell, as in `interval_low` or `attributes_brightness`."""
    flat: Line = {}
    for key, value in fields.items():
        if isinstance(value, list):
            is_span = prefix or key != "distribution"
            value = dict(
                zip(("low", "high") if is_span else range(1, len(value) + 1), value, strict=True)
            )
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}_") if nested else {f"{prefix}{key}": value}
    return flat
