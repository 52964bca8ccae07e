"""The score job: a line for each image, with its prediction or its error."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

import kallos
from cluster import registry
from cluster.console import progress_bar
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.files import find_images, read_image, relative_name
from pipelines.spreadsheet import to_csv

Line = dict[str, Any]
OUTPUT_ENDINGS = (".csv", ".parquet", ".jsonl")
_BATCH = 16


@dataclass(frozen=True)
class Input:
    # As the user wrote it, with the path within a folder added.
    name: str
    file: Location


def list_inputs(paths: Sequence[str]) -> list[Input]:
    inputs = []
    for path in paths:
        location = Location.of(path)
        if not location.is_folder():
            inputs.append(Input(path, location))
            continue
        if not (files := find_images(location)):
            raise Refusal(f"There are no images in {path}.")
        inputs += [Input(f"{path.rstrip('/')}/{relative_name(f, location)}", f) for f in files]
    return inputs


def score(model: str, paths: Sequence[str], comments: Sequence[str]) -> Iterator[Line]:
    inputs = list_inputs(paths)
    predictor = kallos.load(registry.bundle_of(model))
    predictor.scorer  # noqa: B018  A model that gives no scores is refused once, not for each file.
    with progress_bar("Scoring", len(inputs)) as show:
        for start in range(0, len(inputs), _BATCH):
            lines: list[Line] = []
            rows = {}
            for index, item in enumerate(inputs[start : start + _BATCH]):
                lines.append({"image": item.name})
                try:
                    rows[index] = predictor.prepare(read_image(item.file), comments)
                except Refusal as error:
                    lines[index]["error"] = str(error)
            replies = predictor.score_rows(list(rows.values())) if rows else []
            for index, reply in zip(rows, replies, strict=True):
                lines[index] |= reply
            yield from lines
            show(start + len(lines))


def write_lines(lines: Sequence[Line], out: Location) -> None:
    ending = PurePosixPath(out.name).suffix.lower()
    if ending == ".jsonl":
        out.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        return
    rows = [_flat(line) for line in lines] if ending == ".csv" else lines
    names = [*dict.fromkeys(name for row in rows for name in row if name != "error"), "error"]
    if ending == ".csv":
        out.write(to_csv(names, ([row.get(name) for name in names] for row in rows)))
    else:
        out.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}))


def _flat(fields: Line, prefix: str = "") -> Line:
    """One value a cell, as in `interval_low` or `attributes_brightness`."""
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        if isinstance(value, list):
            labels = range(1, len(value) + 1) if key == "distribution" else ("low", "high")
            value = dict(zip(labels, value, strict=True))
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}_") if nested else {f"{prefix}{key}": value}
    return flat
