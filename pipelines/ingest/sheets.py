"""The one table reader: CSV, TSV, Excel, JSON Lines or Parquet to a header and numbered rows."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from cluster.storage import Location
from kallos.errors import Refusal, TooLarge

MAX_TABLE_BYTES = 2 * 2**30
_LINES_ABOVE_HEADER = 50
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Line = tuple[int, list[Any]]


@dataclass
class Sheet:
    columns: list[str]
    lines: list[Line]
    delimiter: str | None = None


def read_sheet(
    file: Location, is_known: Callable[[str], bool], encoding: str | None, sheet_name: str | None
) -> Sheet:
    """`is_known` recognises column names, which is how the header is told from a title."""
    if file.info().size > MAX_TABLE_BYTES:
        raise TooLarge(f"{file} is larger than {MAX_TABLE_BYTES // 2**30} GiB.")
    ending = PurePosixPath(file.name).suffix.lower()
    if ending == ".parquet":
        sheet = _parquet(file)
    elif ending in _WORKBOOKS:
        sheet = _workbook(file, is_known, sheet_name)
    elif ending in (".jsonl", ".ndjson", ".json"):
        sheet = _json_lines(file, read_text(file, encoding))
    else:
        sheet = _delimited(file, read_text(file, encoding), is_known)
    sheet.lines = [(n, cells) for n, cells in sheet.lines if not all(map(is_blank, cells))]
    if not sheet.columns:
        raise Refusal(f"{file} is empty.")
    return sheet


def read_text(file: Location, encoding: str | None) -> str:
    advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = file.read().decode(encoding or "utf-8")
    except LookupError:
        raise Refusal(f"--encoding: there is no text encoding named {encoding!r}.") from None
    except UnicodeError as error:
        raise Refusal(f"{file} is not {encoding or 'UTF-8'} text ({error}). {advice}") from None
    if "\0" in text:
        raise Refusal(f"{file} is not {encoding or 'UTF-8'} text. {advice}")
    return text.removeprefix("\ufeff")


def column_name(cell: Any) -> str:
    return " ".join(as_text(cell).split()).lower()


def as_text(cell: Any) -> str:
    if is_blank(cell):
        return ""
    # Excel keeps the id 7 as 7.0.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _header(lines: Iterable[Line], is_known: Callable[[str], bool]) -> tuple[tuple[int, int], Line]:
    """The line most like a header, and how like: by known names, then by width."""

    def likeness(line: Line) -> tuple[int, int]:
        names = {column_name(cell) for cell in line[1]} - {""}
        known = sum(map(is_known, names))
        return known, len(names) if not known else min(len(names), 2)

    best: Line = max(itertools.islice(lines, _LINES_ABOVE_HEADER), key=likeness, default=(0, []))
    return likeness(best), best


def _delimited(file: Location, text: str, is_known: Callable[[str], bool]) -> Sheet:
    csv.field_size_limit(MAX_TABLE_BYTES - 1)
    physical = io.StringIO(text, newline="").readlines()

    def singly(delimiter: str) -> Iterator[Line]:
        # A stray quote in a title must not swallow the header below it.
        for number, line in enumerate(physical, 1):
            yield number, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])

    headers = {delimiter: _header(singly(delimiter), is_known) for delimiter in ",;\t"}
    delimiter = max(headers, key=lambda candidate: headers[candidate][0])
    above = max(headers[delimiter][1][0] - 1, 0)
    # Padding after a closing quote is harmless, but the strict reader would refuse it.
    rest = (line.rstrip("\r\n").rstrip(" ") + "\n" for line in physical[above:])
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    lines: list[Line] = []
    start = above + 1
    try:
        for cells in reader:
            lines.append((start, list(cells)))
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise Refusal(
            f"{file}, line {start}: a quotation mark is not closed or not doubled ({error})."
        ) from None
    columns = [column_name(cell) for cell in lines[0][1]] if lines else []
    return Sheet(columns, lines[1:], delimiter)


def _workbook(file: Location, is_known: Callable[[str], bool], wanted: str | None) -> Sheet:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        grids = {
            name: list(enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1))
            for name in book.sheet_names
            if wanted in (None, name)
        }
    except CalamineError as error:
        raise Refusal(f"{file} is not a readable workbook: {error}") from None
    if not grids:
        raise Refusal(f"{file} has no sheet {wanted!r}. It has {', '.join(book.sheet_names)}.")
    headers = {name: _header(grid, is_known) for name, grid in grids.items()}
    candidates = [name for name, ((known, _), _) in headers.items() if known >= 2]
    if len(candidates) > 1:
        raise Refusal(f"{file} has tables on the sheets {', '.join(candidates)}. Choose --sheet.")
    name = max(headers, key=lambda candidate: headers[candidate][0])
    number, cells = headers[name][1]
    return Sheet([column_name(cell) for cell in cells], grids[name][number:])


def _json_lines(file: Location, text: str) -> Sheet:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            # JSON can spell half a character, which no file could then hold.
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise Refusal(f"{file}, line {number}: JSON Lines has one valid JSON object a line.")
        records.append((number, {column_name(key): value for key, value in record.items()}))
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    return Sheet(columns, [(n, [record.get(key) for key in columns]) for n, record in records])


def _parquet(file: Location) -> Sheet:
    try:
        table = file.read_table()
    except (pa.ArrowException, OSError) as error:
        raise Refusal(f"{file} is not a readable Parquet file: {error}") from None
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    lines = [(number, list(cells)) for number, cells in enumerate(rows, 1)]
    return Sheet([column_name(name) for name in table.column_names], lines)
