"""What a model answers, in Python, on the command line and over HTTP. It needs no torch."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field

# pydantic reads these for the OpenAPI page, and before Python 3.12 takes only this TypedDict.
from typing_extensions import TypedDict


class Identity(TypedDict):
    model: str
    version: NotRequired[Annotated[str, Field(description="Absent if it was never registered")]]


class Scores(TypedDict):
    score: Annotated[float, Field(description="For attributes, their mean")]
    scale: list[float]
    percentile: Annotated[float, Field(description="Among the training set's ratings")]
    interval: NotRequired[Annotated[list[float], Field(description="90%, for the mean rating")]]
    distribution: NotRequired[list[float]]
    attributes: NotRequired[dict[str, float]]
    attribute_percentiles: NotRequired[dict[str, float]]
    attribute_intervals: NotRequired[dict[str, list[float]]]
    text: NotRequired[Literal["given", "generated", "none"]]
    generated_comment: NotRequired[str]


class Prediction(Identity, Scores):
    pass


class Caption(Identity):
    comment: str


class Description(Identity):
    task: str
    routes: list[str]
    reads_image: bool
    reads_comments: bool
    scale: NotRequired[list[float]]
    attributes: NotRequired[list[str]]
