"""What a table's cell holds: nothing, text, a number, or an image's name."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from kallos.data.image_endings import IMAGE_ENDINGS

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# Also inside a web address, or in the brackets that survey tools put around it.
IMAGE_NAME = re.compile(rf"[^\s.]({'|'.join(map(re.escape, IMAGE_ENDINGS))})(\]?$|[?#]\S)", re.I)
# How R, pandas, JavaScript and databases write that there is no value.
_MISSING = ("", "na", "n/a", "nan", "null", "none")
_LARGEST = 1e12


@dataclass(frozen=True)
class Unreadable:
    """A workbook's cell that holds an error, or a formula that was never calculated."""

    what: str

    def __str__(self) -> str:
        return self.what


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Any) -> bool:
    """For a column in which `NA` cannot be meant as text."""
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _MISSING)


def as_text(cell: Any) -> str:
    if is_blank(cell):
        return ""
    # Excel keeps the id 7 as 7.0.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def as_name(cell: Any) -> str:
    """A column's name or a label, whatever its letter case and spacing."""
    return " ".join(as_text(cell).replace("\ufeff", "").split()).lower()


def as_number(cell: Any) -> float | None:
    """NaN for a missing value, and None for anything else that is not a number."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, str) and NUMBER.fullmatch(text := cell.strip().replace("−", "-")):
        cell = float(text.replace(",", "."))
    return float(cell) if type(cell) in (int, float, Decimal) and abs(cell) <= _LARGEST else None


def is_number(cell: Any) -> bool:
    return not is_missing(cell) and as_number(cell) is not None


def is_image_name(cell: Any) -> bool:
    return isinstance(cell, str) and bool(IMAGE_NAME.search(cell.strip()))
