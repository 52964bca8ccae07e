"""What a model does behind MLflow's `predict`. It needs no MLflow.

Registered versions call this by name, so `predict` keeps its arguments.
"""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kallos.data.rows import Row
from kallos.errors import Refusal, attempt
from kallos.predictor import Predictor
from kallos.tasks.predictions import Prediction, check_rater

# pandas's name for the one column of a bare list.
UNNAMED = 0
IMAGE_COLUMNS = (UNNAMED, "image", "image_base64")
_ROWS_DECODED_AT_ONCE = 64
_DATA_URL = re.compile(r"^data:[^,]{0,100};base64,")


def is_serving() -> bool:
    """MLflow's server says so in a variable, once it has loaded the model."""
    return os.environ.get("_MLFLOW_IS_IN_SERVING_ENVIRONMENT") == "true"


def predict(predictor: Predictor, table: Any) -> list[Mapping[str, Any]]:
    """For each row of a DataFrame, its prediction or its `error`."""
    if not {*IMAGE_COLUMNS, "comments"} & set(table.columns):
        raise Refusal("The input has none of the columns image, image_base64 and comments.")
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    requests = [request for record in records for request in _requests_in(record)]
    answers = []
    for start in range(0, len(requests), _ROWS_DECODED_AT_ONCE):
        batch = requests[start : start + _ROWS_DECODED_AT_ONCE]
        answers += predictor.score_rows([attempt(_prepare, predictor, one) for one in batch])
    return [{"error": str(one)} if isinstance(one, Exception) else one for one in answers]


def _requests_in(record: dict[Any, Any]) -> Iterator[dict[Any, Any]]:
    """MLflow makes a single row of a mapping whose columns are all lists of text."""
    if not any(isinstance(record.get(name), list) for name in IMAGE_COLUMNS):
        yield record
        return
    columns = {name: cells for name, cells in record.items() if isinstance(cells, list)}
    if len(set(map(len, columns.values()))) > 1:
        raise Refusal(f"The columns {', '.join(map(str, columns))} differ in length.")
    for cells in zip(*columns.values(), strict=True):
        yield record | dict(zip(columns, cells, strict=True))


def _prepare(predictor: Predictor, request: dict[Any, Any]) -> Row:
    check_rater(predictor.describe(), rater := str(request.get("rater") or ""))
    return predictor.prepare(_image(request), _comments(request.get("comments"))) | {"rater": rater}


def _image(request: dict[Any, Any]) -> Any:
    if encoded := request.get("image_base64"):
        return _decoded(encoded, "image_base64 is not base64")
    image = request.get("image", request.get(UNNAMED))
    if image is None or isinstance(image, bytes):
        return image
    if is_serving():
        return _decoded(image, "the image is not base64, and a server opens no path")
    # Unlike pathlib, this takes base64 that is too long for a path.
    if not isinstance(image, str) or os.path.isfile(image):  # noqa: PTH113
        return image
    return _decoded(image, f"{image[:200]} is neither a file nor base64")


def _decoded(text: Any, complaint: str) -> bytes:
    try:
        text = text.decode() if isinstance(text, bytes) else text
        return base64.b64decode("".join(_DATA_URL.sub("", text).split()), validate=True)
    except (TypeError, ValueError):
        raise Refusal(complaint) from None


def _comments(cell: Any) -> list[str]:
    """A list, or as in CSV, one text with a comment on each line."""
    if cell is None:
        return []
    if isinstance(cell, str | int | float):
        return str(cell).splitlines()
    return [str(comment) for comment in cell if comment is not None]


class StoredPredictor(Predictor):
    """The pyfuncs of earlier versions hand `score` whatever a server's caller sent."""

    def score(self, image: Any = None, *arguments: Any, **options: Any) -> Prediction:
        if is_serving() and not isinstance(image, bytes | None):
            raise Refusal("A server opens no path. Send the image as image_base64.")
        return super().score(image, *arguments, **options)


def is_stored_with_a_pyfunc(bundle: Path) -> bool:
    return (bundle.absolute().parent.parent / "pyfunc_model.py").is_file()
