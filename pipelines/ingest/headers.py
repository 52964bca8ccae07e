"""Finding the header in a grid of cells: below a title, missing, or repeated further down."""

import itertools
from collections.abc import Callable, Sequence

from kallos.errors import Refusal
from pipelines.ingest.cells import as_name, as_number, as_text, is_blank, is_image_name, is_number
from pipelines.ingest.sheet import Line, Sheet, join

LINES_ABOVE_HEADER = 50
# Recognises column names, which is how the header is told from a title.
IsKnown = Callable[[str], bool]


def likeness(top: Sequence[Line], is_known: IsKnown) -> tuple[int, bool, int]:
    """How much like a table's the first lines are, to choose a delimiter or a workbook's sheet."""
    known, width = max((_likeness(line, is_known) for line in top), default=(0, 0))
    return known, any(map(_names_an_image, top)), width


def is_a_list_of_images(top: Sequence[Line]) -> bool:
    return all(
        len(names) == 1 and is_image_name(*names) for names in filter(None, map(_names, top))
    )


def find_header(top: Sequence[Line], is_known: IsKnown) -> tuple[int, bool]:
    """The number of the table's first line, and whether that is a header."""
    top = [line for line in top if _names(line)]
    if not top:
        return 1, True
    if is_a_list_of_images(top):
        return top[0].number, False
    first_row = next((line for line in top if _is_row(line, top)), None)
    best = max(top, key=lambda line: _likeness(line, is_known))
    if not _likeness(best, is_known)[0]:
        above = [line for line in top if first_row is None or line.number < first_row.number]
        best = max(above, key=lambda line: len(_names(line)), default=best)
        if first_row and (len(_names(best)) < 2 or not above):
            return first_row.number, False
    # Where two batches were joined, the later header may be the better one.
    best = next((line for line in top if len(_names(line) & _names(best)) >= 2), best)
    rows_above = [line for line in top if line.number < best.number and _names_an_image(line)]
    if len(rows_above) > 1 or any(any(map(is_number, line.cells)) for line in rows_above):
        raise Refusal(
            f"Line {rows_above[0].number} is a row of data, and lies above the header on line "
            f"{best.number}. Give the table one header, above all of its rows."
        )
    return best.number, True


def as_sheet(
    lines: list[Line], has_header: bool, is_known: IsKnown, delimiter: str | None = None
) -> Sheet:
    """From the table's first line on. The rows under a second header are read by that one."""
    if not lines:
        return Sheet([], [])
    if not has_header:
        return _with_numbered_columns(lines, delimiter)
    names, batches = _names(lines[0]), [[lines[0]]]
    for line in lines[1:]:
        if _repeats_header(line, names, is_known):
            batches.append([])
        batches[-1].append(line)
    sheet = join([_under(header, rows, delimiter) for header, *rows in batches])
    if len(batches) > 1:
        sheet.notes.append(
            f"Line {batches[1][0].number} is another header. Each row was read by the one above it."
        )
    return sheet


def _under(header: Line, rows: list[Line], delimiter: str | None) -> Sheet:
    names = [as_text(cell).replace("\ufeff", "") for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    # In a text file, a value under no name means that a stray delimiter has shifted the row.
    fault = "the row has more cells than the header"
    for at, line in enumerate(rows if delimiter else ()):
        if not all(map(is_blank, line.cells[len(names) :])):
            rows[at] = line._replace(fault=fault)
    return Sheet(names, rows, delimiter)


def _with_numbered_columns(lines: list[Line], delimiter: str | None) -> Sheet:
    first = lines[0].cells
    width = max(at for at, cell in enumerate(first, 1) if not is_blank(cell))
    names = [f"column {number}" for number in range(1, width + 1)]
    sheet = _under(Line(0, names), lines, delimiter)
    if width <= 2 and is_image_name(first[0]) and all(map(is_number, first[1:width])):
        sheet.header = ["image", "score"][:width]
    sheet.notes.append(f"The table has no header. Its columns are: {', '.join(sheet.header)}.")
    return sheet


def _repeats_header(line: Line, names: set[str], is_known: IsKnown) -> bool:
    texts = (cell.strip("\ufeff ").lower() for cell in line.cells if isinstance(cell, str))
    if not (shared := names.intersection(texts)) or any(map(is_number, line.cells)):
        return False
    if any(is_image_name(cell) and as_name(cell) not in names for cell in line.cells):
        return False
    return len(shared) >= 2 or _likeness(line, is_known)[0] >= 2


def _names(line: Line) -> set[str]:
    return set(map(as_name, line.cells)) - {""}


def _likeness(line: Line, is_known: IsKnown) -> tuple[int, int]:
    """How like a header it is: by known names, then by width."""
    known = sum(map(is_known, names := _names(line)))
    return known, min(len(names), 2) if known else len(names)


def _names_an_image(line: Line) -> bool:
    return sum(not is_blank(cell) for cell in line.cells) > 1 and any(
        map(is_image_name, line.cells)
    )


def _is_row(line: Line, top: Sequence[Line]) -> bool:
    filled = [cell for cell in line.cells if not is_blank(cell)]
    numbers = [number for number in map(as_number, filter(is_number, filled)) if number is not None]
    # A header may number its bins, but holds no other numbers. A title may, above a header.
    counts_up = len(numbers) > 1 and all(b - a == 1 for a, b in itertools.pairwise(numbers))
    if len(filled) > 1 and numbers and (len(numbers) == len(filled) or not counts_up):
        below = (other for other in top if other.number > line.number and len(_names(other)) > 1)
        if all(any(map(is_number, other.cells)) or _names_an_image(other) for other in below):
            return True
    # A survey's header names images too, but then no other line does.
    is_survey = sum(map(is_image_name, filled)) > 1 and sum(map(_names_an_image, top)) == 1
    return _names_an_image(line) and not is_survey
