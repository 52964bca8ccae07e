"""The one table reader: delimited text, a workbook, JSON or Parquet to a sheet."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from cluster.storage import Location
from kallos.errors import Refusal, TooLarge
from pipelines.ingest import headers, label_studio
from pipelines.ingest.cells import is_blank
from pipelines.ingest.parquet_tables import read_parquet
from pipelines.ingest.sheet import Line, Sheet
from pipelines.ingest.workbooks import WORKBOOKS, read_workbook

MAX_TABLE_BYTES = 2 * 2**30
_JSON = (".jsonl", ".ndjson", ".json")
TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", *_JSON, *WORKBOOKS)
_DELIMITERS, _RARE_DELIMITERS = ",;\t", "|= "
_MOST_LINES_OF_A_HEADER = 200


def ending_of(file: Location) -> str:
    return PurePosixPath(file.name.lower().removesuffix(".gz")).suffix


def read_sheet(
    file: Location, is_known: headers.IsKnown, encoding: str | None, sheet_name: str | None
) -> Sheet:
    if (ending := ending_of(file)) == ".parquet":
        sheet = read_parquet(file)
    elif file.info().size > MAX_TABLE_BYTES:
        raise _too_large(file)
    elif ending in WORKBOOKS:
        sheet = read_workbook(file, is_known, sheet_name)
    elif ending in _JSON:
        sheet = _json(file, read_text(file, encoding))
    else:
        sheet = _delimited(file, read_text(file, encoding), is_known)
    sheet.lines = [line for line in sheet.lines if line.fault or not all(map(is_blank, line.cells))]
    if not any(sheet.columns):
        raise Refusal(f"{file} is empty.")
    label_studio.unwrap_answers(sheet)
    return sheet


def read_text(file: Location, encoding: str | None) -> str:
    advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = _content(file).decode(encoding or "utf-8")
    except LookupError:
        raise Refusal(f"--encoding: there is no text encoding named {encoding!r}.") from None
    except UnicodeError as error:
        raise Refusal(f"{file} is not {encoding or 'UTF-8'} text ({error}). {advice}") from None
    if "\0" in text:
        raise Refusal(f"{file} is not {encoding or 'UTF-8'} text. {advice}")
    return text.removeprefix("\ufeff")


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for whatever is not sound JSON."""
    try:
        value = json.loads(text)
        # JSON can spell half a character, which no file could then hold.
        json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _content(file: Location) -> bytes:
    if not file.name.lower().endswith(".gz"):
        return file.read()
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(file.read())).read(MAX_TABLE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Refusal(f"{file} is not a readable gzip file: {error}") from None
    if len(content) > MAX_TABLE_BYTES:
        raise _too_large(file)
    return content


def _too_large(file: Location) -> TooLarge:
    return TooLarge(f"{file} is larger than {MAX_TABLE_BYTES // 2**30} GiB.")


def _delimited(file: Location, text: str, is_known: headers.IsKnown) -> Sheet:
    csv.field_size_limit(MAX_TABLE_BYTES - 1)
    # Padding after a closing quote is harmless, but the strict reader would refuse it.
    physical = [line.rstrip("\r\n").rstrip(" ") + "\n" for line in io.StringIO(text, newline="")]
    tops = {mark: _top_lines(physical, mark) for mark in _DELIMITERS + _RARE_DELIMITERS}
    delimiter = _choose_delimiter(tops, is_known)
    first, has_header = headers.find_header(tops[delimiter], is_known)
    reader, lines, start = _reader(physical[first - 1 :], delimiter), [], first
    try:
        for cells in reader:
            lines.append(Line(start, cells))
            start = first + reader.line_num
    except csv.Error as error:
        raise Refusal(
            f"{file}, line {start}: a quotation mark is not closed or not doubled ({error})."
        ) from None
    return headers.as_sheet(lines, has_header, is_known, delimiter)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _top_lines(physical: list[str], delimiter: str) -> list[Line]:
    """A row from each of the first lines, so that a stray quote in a title swallows no header."""
    top = []
    cells: list[str]
    for at, line in enumerate(physical[: headers.LINES_ABOVE_HEADER]):
        try:
            cells = next(_reader(physical[at : at + _MOST_LINES_OF_A_HEADER], delimiter), [])
        except csv.Error:
            cells = next(_reader([line], delimiter, strict=False), [])
        top.append(Line(at + 1, cells))
    return top


def _choose_delimiter(tops: dict[str, list[Line]], is_known: headers.IsKnown) -> str:
    """A rare one only where no usual one parts the first line, and it parts every line alike."""
    usual = max(_DELIMITERS, key=lambda mark: headers.likeness(tops[mark], is_known))
    if headers.is_a_list_of_images(tops[usual]):
        return usual
    if not headers.likeness(tops[usual], is_known)[0] and any(
        len(line.cells) == 1 for line in tops[usual][:1]
    ):
        for mark in _RARE_DELIMITERS:
            widths = {len(line.cells) for line in tops[mark] if line.cells}
            if len(widths) == 1 and min(widths) > 1:
                return mark
    return usual


def _json(file: Location, text: str) -> Sheet:
    records = _json_array(file, text) if text.lstrip().startswith("[") else _json_lines(file, text)
    return Sheet.of_records(
        (number, flat) for number, record in records for flat in label_studio.flattened(record)
    )


def _json_array(file: Location, text: str) -> Iterable[tuple[int, dict[str, Any]]]:
    try:
        records = parse_json(text)
    except ValueError as error:
        raise Refusal(f"{file} is not valid JSON: {error}") from None
    if not all(isinstance(record, dict) for record in records):
        raise Refusal(f"{file} must be a JSON array with one object for each row.")
    return enumerate(records, 1)


def _json_lines(file: Location, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = parse_json(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise Refusal(
                f"{file}, line {number}: JSON Lines has one valid JSON object a line, and JSON "
                "one array of objects."
            )
        yield number, record
