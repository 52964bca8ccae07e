"""The shapes of requests and replies, for OpenAPI."""

from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field

from kallos.tasks.predictions import Description
from serving.uploads import MAX_COMMENT_CHARACTERS, MAX_COMMENTS


class ServedModel(Description):
    rollout_error: NotRequired[Annotated[str, Field(description="Why a newer version is not up")]]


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
