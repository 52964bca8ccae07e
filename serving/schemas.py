"""The shapes of requests and replies, for OpenAPI."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from serving.uploads import MAX_COMMENT_CHARACTERS, MAX_COMMENTS


class Reply(BaseModel):
    model: str
    version: str | None = Field(None, description="Absent for a bundle that was never registered")


class Prediction(Reply):
    score: float = Field(description="For attributes, their mean")
    scale: list[float]
    percentile: float = Field(description="Among the training set's ratings")
    interval: list[float] | None = Field(None, description="90% interval for the mean rating")
    distribution: list[float] | None = None
    attributes: dict[str, float] | None = None
    attribute_percentiles: dict[str, float] | None = None
    attribute_intervals: dict[str, list[float]] | None = None
    text: Literal["given", "generated", "none"] | None = None
    generated_comment: str | None = None


class Caption(Reply):
    comment: str


class ServedModel(Reply):
    task: str
    routes: list[str]
    reads_image: bool
    reads_comments: bool
    scale: list[float] | None = None
    attributes: list[str] | None = None
    rollout_error: str | None = Field(None, description="Why a newer version is not in service")


class Error(BaseModel):
    detail: str


ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        400: "Bad input",
        401: "The API key is missing or wrong",
        404: "No such model",
        413: "Past a limit",
        429: "Busy; see Retry-After",
        503: "The model's replica is restarting; see Retry-After",
    }.items()
}

_FILE = {"type": "string", "format": "binary"}
_COMMENTS = {
    "type": "array",
    "items": {"type": "string", "maxLength": MAX_COMMENT_CHARACTERS},
    "maxItems": MAX_COMMENTS,
}
_FORM = {"type": "object", "properties": {"image": _FILE, "comment": _COMMENTS}}
UPLOAD_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM},
            "application/octet-stream": {"schema": _FILE},
        },
    }
}
