"""Cells to ratings. What is not clearly a rating is an error, and never becomes zero."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kallos.data.targets import Target
from kallos.errors import Refusal
from pipelines.ingest.cells import NUMBER, as_name, as_number
from pipelines.ingest.records import Expected
from pipelines.ingest.sheet import Line

# 1,234 or 1.234: a fraction in one country and over a thousand in another.
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def check_decimal_marks(lines: Sequence[Line], positions: list[int], delimiter: str | None) -> None:
    """Refuse a table in which a mark may separate thousands and nothing shows that it does not."""
    shown = set()
    unclear: dict[str, tuple[int, str]] = {}
    for number, cells, _ in lines:
        for cell in (cells[position] for position in positions if position < len(cells)):
            if isinstance(cell, str) and NUMBER.fullmatch(text := cell.strip()):
                for mark in {".", ","} & set(text):
                    if _COULD_BE_THOUSANDS.fullmatch(text):
                        unclear.setdefault(mark, (number, text))
                    else:
                        shown.add(mark)
    usual = "," if delimiter == ";" and "," in unclear else "."
    for mark, (number, text) in unclear.items():
        if mark not in (shown or {usual}):
            raise Refusal(
                f"Line {number}: {text!r} may be a fraction or over a thousand. Save the table "
                "with one decimal mark, and without thousands separators."
            )


class NotANumber(Refusal):
    def __init__(self, cell: Any) -> None:
        super().__init__(f"the rating is not a number: {str(cell)[:40]!r}")
        # A spreadsheet's error, such as #DIV/0!, is no label.
        is_word = isinstance(cell, str | bool) and not as_name(cell).startswith("#")
        self.word = as_name(cell) if is_word else None


def read_ratings(cells: Sequence[Any], target: Target, labels: Mapping[str, float]) -> list[float]:
    """Raises a Refusal that is the row's reason. An attribute's blank cell gives NaN."""
    values = [_number(cell, labels) for cell in cells]
    if all(map(math.isnan, values)):
        raise Expected("the rating is blank")
    if target.kind == "votes":
        values = [0 if math.isnan(value) else value for value in values]
        check_votes(values)
    elif target.scale:
        low, high = target.scale
        if outside := [value for value in values if value < low or value > high]:
            raise Refusal(f"the rating is outside the scale {low:g} to {high:g}: {outside[0]:g}")
    return values


def check_votes(votes: Sequence[float]) -> None:
    if min(votes) < 0:
        raise Refusal(f"the votes are negative: {min(votes):g}")
    if (total := sum(votes)) == 0:
        raise Refusal("the votes sum to zero")
    are_shares = any(math.isclose(total, whole, rel_tol=0.06) for whole in (1, 100))
    if not are_shares and not all(float(vote).is_integer() for vote in votes):
        raise Refusal("the votes are neither whole counts nor shares that sum to 1 or 100")


def _number(cell: Any, labels: Mapping[str, float]) -> float:
    if labels and (label := as_name(cell)) in labels:
        return labels[label]
    if (value := as_number(cell)) is None:
        raise NotANumber(cell)
    return value
