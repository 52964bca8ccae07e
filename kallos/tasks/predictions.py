"""What a model answers, in Python, on the command line and over HTTP. It needs no torch."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field

# pydantic reads these for the OpenAPI page, and before Python 3.12 takes only this TypedDict.
from typing_extensions import TypedDict

from kallos.errors import Refusal

_MOST_RATERS_LISTED = 200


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
    unfamiliar: NotRequired[
        Annotated[Literal[True], Field(description="It is unlike the training images")]
    ]
    text: NotRequired[Literal["given", "generated", "none"]]
    comments_used: NotRequired[
        Annotated[list[str], Field(description="The given comments that cleaning kept")]
    ]
    generated_comment: NotRequired[str]
    rater: NotRequired[Annotated[str, Field(description="Whose score it is, if not the crowd's")]]


class Prediction(Identity, Scores):
    pass


class Failure(TypedDict):
    """In place of a prediction, for one image of many."""

    error: str


class Caption(Identity):
    comment: str


class Description(Identity):
    task: str
    routes: list[str]
    reads_image: bool
    reads_comments: bool
    scale: NotRequired[list[float]]
    attributes: NotRequired[list[str]]
    raters: NotRequired[Annotated[list[str], Field(description="Whom it can score for")]]


def check_rater(model: Description, rater: str | None) -> None:
    known = model.get("raters", [])
    if not rater or rater in known:
        return
    if not known:
        raise Refusal(
            f"{model['model']} knows no raters. The recipe quick learns each person's taste from "
            "a table with a rater column."
        )
    more = len(known) - _MOST_RATERS_LISTED
    raise Refusal(
        f"{model['model']} knows no rater {rater[:100]!r}. Its raters are "
        f"{', '.join(known[:_MOST_RATERS_LISTED])}{f' and {more} more' if more > 0 else ''}."
    )
