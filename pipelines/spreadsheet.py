"""CSV that a spreadsheet opens as it was meant: UTF-8, with text that never runs as a formula."""

import csv
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_as_cell, row) for row in itertools.chain([header], rows))


def _as_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    is_risky = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value
