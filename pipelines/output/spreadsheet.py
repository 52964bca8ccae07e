"""CSV that a spreadsheet opens as it was meant: UTF-8, with text that never runs as a formula."""

import csv
import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_as_cell, row) for row in itertools.chain([header], rows))


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_csv(file := Path(folder, "table.csv"), header, rows)
        return file.read_bytes()


def as_written(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and _could_run(cell[1:]) else cell


def _as_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _could_run(value) else value


def _could_run(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
