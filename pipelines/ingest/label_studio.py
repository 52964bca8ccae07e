"""Label Studio's exports: JSON with its annotations nested, and the flat CSV and JSON-MIN."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from pipelines.ingest.cells import is_blank
from pipelines.ingest.sheet import Sheet

Record = dict[str, Any]
# Where each kind of control keeps its answer.
_ANSWERS = ("rating", "number", "choices", "selected", "text")


def flattened(record: Record) -> Iterator[Record]:
    """A task of the full export as a record for each annotation. Any other record as it is."""
    data, annotations = record.get("data"), record.get("annotations")
    if not isinstance(data, dict) or not isinstance(annotations, list):
        yield record
        return
    for annotation in _objects(annotations) or [{}]:
        who = annotation.get("completed_by")
        results = [] if annotation.get("was_cancelled") else _objects(annotation.get("result"))
        yield data | {
            "id": record.get("id"),
            "annotation_id": annotation.get("id"),
            "annotator": who.get("email", who.get("id")) if isinstance(who, dict) else who,
            **{str(result.get("from_name")): [result.get("value")] for result in results},
        }


def unwrap_answers(sheet: Sheet) -> None:
    """If the sheet is such an export, leave each answer bare, and say which column is whose."""
    if not {"annotation_id", "annotator"} <= set(sheet.columns):
        return
    kinds: dict[str, set[str]] = {kind: set() for kind in _ANSWERS}
    for line in sheet.lines:
        for position, cell in enumerate(line.cells[: len(sheet.header)]):
            if found := _answer(cell):
                kinds[found[0]].add(sheet.header[position])
                line.cells[position] = found[1]
    sheet.defaults["rater"] = "annotator"
    if len(rated := kinds["rating"] | kinds["number"] or kinds["choices"]) == 1:
        sheet.defaults["score"] = rated.pop()
    if len(kinds["selected"]) == 1:
        sheet.defaults["winner"] = kinds["selected"].pop()


def _answer(cell: Any) -> tuple[str, Any] | None:
    if isinstance(cell, str) and cell.startswith('[{"'):
        with contextlib.suppress(ValueError, RecursionError):
            json.dumps(parsed := json.loads(cell), ensure_ascii=False).encode()
            cell = parsed
    if not isinstance(cell, list) or len(cell) != 1 or not isinstance(cell[0], dict):
        return None
    for kind in _ANSWERS:
        if not is_blank(value := cell[0].get(kind)):
            if kind == "choices" and isinstance(value, list) and len(value) == 1:
                return kind, value[0]
            return kind, value
    return None


def _objects(listed: Any) -> list[Record]:
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
