"""Excel and OpenDocument workbooks, read as they look on the screen."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError

from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import headers
from pipelines.ingest.cells import Unreadable
from pipelines.ingest.sheet import Line, Sheet

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SPANS_ROWS = re.compile(rb'number-rows-spanned="(?!1")')
_UNCALCULATED = Unreadable("a formula with no stored value")


def read_workbook(file: Location, is_known: headers.IsKnown, wanted: str | None) -> Sheet:
    content, ending = file.read(), file.name.lower().rpartition(".")[2]
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if wanted in (None, name)]
        grids = {name: _grid(book, name, tells_merges=ending != "ods") for name in names}
    except CalamineError as error:
        raise Refusal(f"{file} is not a readable workbook: {error}") from None
    if not grids:
        raise Refusal(f"{file} has no sheet {wanted!r}. It has {', '.join(book.sheet_names)}.")
    tops = {name: grid[: headers.LINES_ABOVE_HEADER] for name, grid in grids.items()}
    likeness = {name: headers.likeness(top, is_known) for name, top in tops.items()}
    if len(tables := [name for name, (known, _, _) in likeness.items() if known >= 2]) > 1:
        raise Refusal(f"{file} has tables on the sheets {', '.join(tables)}. Choose --sheet.")
    name = max(likeness, key=likeness.__getitem__)
    first, has_header = headers.find_header(tops[name], is_known)
    lines = grids[name][first - 1 :]
    try:
        if ending in ("xlsx", "xlsm") and any(None in line.cells for line in lines):
            _mark_uncalculated(lines, content, name)
        has_unread_merges = ending == "ods" and _has_cells_merged_over_rows(content)
    except Exception as error:  # A second library reads it here, and raises nearly any type.
        raise Refusal(f"{file} is not a readable workbook: {error}") from None
    if has_unread_merges:
        raise Refusal(f"{file} has cells merged over rows. Unmerge them, or save it as .xlsx.")
    return headers.as_sheet(lines, has_header, is_known)


def _grid(book: CalamineWorkbook, name: str, tells_merges: bool) -> list[Line]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=tells_merges)
    rows: list[list[Any]] = [
        [Unreadable(cell.value) if isinstance(cell, CellError) else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    ]
    # Down and never across, or a title that spans the table would look like a header.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if tells_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return [Line(number, cells) for number, cells in enumerate(rows, 1)]


def _mark_uncalculated(lines: list[Line], content: bytes, name: str) -> None:
    """calamine gives such a formula as an empty cell, which would pass for an unrated one."""
    by_number = {line.number: line.cells for line in lines}
    for number, column in _formulas(content, name):
        cells = by_number.get(number, [])
        if column < len(cells) and cells[column] is None:
            cells[column] = _UNCALCULATED


def _formulas(content: bytes, name: str) -> Iterator[tuple[int, int]]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[name]
        sheet.reset_dimensions()
        cells = (cell for row in sheet.iter_rows() for cell in row)
        return iter([(cell.row, cell.column - 1) for cell in cells if cell.data_type == "f"])


def _has_cells_merged_over_rows(content: bytes) -> bool:
    return bool(_SPANS_ROWS.search(zipfile.ZipFile(io.BytesIO(content)).read("content.xml")))
