"""What the session and the learner tell each other. An image is known by its absolute path."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from cluster.storage import Location

# One image to rate, or two to choose between.
Images = tuple[str, ...]


@dataclass(frozen=True)
class Assignment:
    folder: Location
    # Its images, shuffled.
    files: list[str]
    table: Location
    rater: str | None
    # None for choices between pairs.
    scale: tuple[int, int] | None
    recipe: str
    values: Mapping[str, Any]


class Judgement(NamedTuple):
    images: Images
    # A rating. For a pair, 1 if the first was chosen, 0 if the second was, and a half for a tie.
    value: float
    rater: str | None
    # The model had no part in asking for it, so it is a fair test of the model.
    is_random: bool
    # The table puts it in `val` or `test`.
    is_held_out: bool = False


@dataclass(frozen=True)
class Situation:
    judgements: list[Judgement]
    # Asked already, and either still to be answered or skipped.
    pending: list[Images]
    # Images not to ask about.
    avoided: frozenset[str]


class Figures(BaseModel):
    """How well the model predicts the rater's random share, each from a fit that lacked it."""

    metric: Literal["srcc", "accuracy"]
    # How many random answers it rests on, and how many it needs before it is shown.
    tested: int
    needed: int
    value: float | None = None
    interval: tuple[float, float] | None = None
    # The figure with fewer answers to learn from: their number, and its value.
    curve: list[tuple[int, float]] = []
    trend: Literal["rising", "level", "unclear"] = "unclear"


@dataclass(frozen=True)
class Advice:
    # What to ask next, the most informative first.
    plan: list[Images] = field(default_factory=list)
    figures: Figures | None = None
    # How many of the folder's images have features, or have turned out to be unusable.
    images_read: int = 0
    # Found since the last advice: why an image cannot be used, and the picture that each shows.
    unusable: dict[str, str] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)
    has_more_to_do: bool = False


class Registered(BaseModel):
    name: str
    version: str
    champion: bool
    gate: str
