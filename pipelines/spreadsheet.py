"""CSV that a spreadsheet opens as it was meant: UTF-8, with text that never runs as a formula."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_as_cell(value) for value in row] for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _as_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    is_risky = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value
