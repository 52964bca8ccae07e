"""The shapes of requests and replies, for OpenAPI."""

from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from kallos.tasks.predictions import Description
from serving.uploads import MAX_COMMENT_CHARACTERS, MAX_COMMENTS, MAX_IMAGES


class ServedModel(Description):
    rollout_error: NotRequired[Annotated[str, Field(description="Why a newer version is not up")]]


class Failure(TypedDict):
    error: Annotated[str, Field(description="Why this image has no prediction")]


class Error(BaseModel):
    detail: str


ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        400: "Bad input",
        401: "The API key is missing or wrong",
        403: "Another site's page, or another host name, on a server that has no key",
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
    # Otherwise the form at /docs starts with a made-up comment.
    "default": [],
}


def _form(**properties: Any) -> dict[str, Any]:
    # Without `explode`, the form at /docs joins the comments into one, with commas.
    apart = {name: {"style": "form", "explode": True} for name in properties.keys() & {"comment"}}
    schema = {"type": "object", "properties": properties}
    return {"multipart/form-data": {"schema": schema, "encoding": apart}}


def _body(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}


_RAW = {"application/octet-stream": {"schema": _FILE}}
_FILES = {"type": "array", "items": _FILE, "minItems": 1, "maxItems": MAX_IMAGES}
IMAGE = _body(_form(image=_FILE) | _RAW)
IMAGE_AND_COMMENTS = _body(_form(image=_FILE, comment=_COMMENTS) | _RAW)
IMAGES_AND_COMMENTS = _body(_form(image=_FILES, comment=_COMMENTS))
