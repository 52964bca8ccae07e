"""What people rated: a vote histogram, a single score, named attributes, or pairs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from kallos.data.rows import Rows

UNNAMED = "score"
# Ratings that reach this many times as far as others are on another scale, as 10 is beside 5.
_MOST_STRETCH = 1.75
# As a share of a scale's length. The ends of bins that raters made may still grow by a step.
_MOST_OVERSHOOT = 0.2
PAINTING_ATTRIBUTES = (
    "brightness",
    "excitement",
    "roughness",
    "singleness",
    "chaos",
    "emptiness",
    "simplicity",
    "regularity",
)


class Target(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # No data set has `prompts`. It is the target of a model that learned from no ratings.
    kind: Literal["votes", "score", "attributes", "choices", "prompts"]
    names: tuple[str, ...] = ("score",)
    # What a single score or histogram rates: its column's name in the user's table.
    name: str = UNNAMED
    bins: tuple[float, ...] = ()
    # Declared by the user, or the ends of the bins. Never the range of means that was merely seen.
    scale: tuple[float, float] | None = None
    # True where the bins are only the whole numbers that raters happened to use.
    scale_is_inferred: bool = False
    # A mean above it counts as good. Without one, the training median does.
    threshold: float | None = None
    # True where every rating is one of two values, such as keep and reject.
    is_two_valued: bool = False

    @classmethod
    def votes(cls, low: float, high: float, bins: int, threshold: float | None = None) -> "Target":
        values = tuple(np.linspace(low, high, bins).tolist())
        return cls(kind="votes", bins=values, scale=(low, high), threshold=threshold)

    @property
    def attributes(self) -> tuple[str, ...]:
        """What each column of `scores` rates."""
        return self.names if self.kind == "attributes" else (self.name,)

    @property
    def is_only_an_order(self) -> bool:
        """Then there is no scale on which an error could be measured."""
        return self.kind in ("choices", "prompts")

    @property
    def declared_scale(self) -> tuple[float, float] | None:
        return None if self.scale_is_inferred else self.scale

    @property
    def width(self) -> int:
        """How many numbers a rating is stored and predicted as."""
        return len(self.bins or self.names)

    def columns(self, values: np.ndarray) -> Rows:
        """Stored or predicted values [B, width] as `scores` and, for votes, `distribution`."""
        if self.kind != "votes":
            return {"scores": values}
        distribution = values / values.sum(axis=1, keepdims=True)
        # Rounded, or floating-point error would put images with equal means in an order.
        means = (distribution @ self.bins).round(10)
        return {"scores": means[:, None], "distribution": distribution}

    def columns_in(self, source: "Target") -> list[int | None]:
        """For each of its attributes, the column of the source's `scores` that rates it, if any.

        Two single scores are taken to match, whatever they are called.
        """
        if "attributes" not in (self.kind, source.kind):
            return [0]
        theirs = source.attributes
        return [theirs.index(name) if name in theirs else None for name in self.attributes]

    def align(self, rows: Rows, source: "Target") -> Rows:
        """Rows rated under another target, with their ratings in this one's columns."""
        scores, unrated = rows["scores"], np.full(len(rows["scores"]), np.nan)
        columns = [unrated if at is None else scores[:, at] for at in self.columns_in(source)]
        aligned = rows | {"scores": np.stack(columns, axis=1)}
        if source.bins != self.bins:
            aligned.pop("distribution", None)
        return aligned

    def describe(self) -> str:
        kind = {
            "votes": f"votes in {len(self.bins)} bins",
            "score": "a single score",
            "attributes": f"the attributes {', '.join(self.names)}",
            "choices": "choices between pairs",
            "prompts": "an order from pairs of prompts",
        }[self.kind]
        kind = kind if self.name == UNNAMED else f"{self.name}, as {kind}"
        return f"{kind} on {self.scale[0]:g} to {self.scale[1]:g}" if self.scale else kind


@dataclass(frozen=True)
class Question:
    """What raters were asked, as far as their ratings show it."""

    target: Target
    # The lowest and the highest mean rating.
    seen: tuple[float, float]

    @classmethod
    def of(cls, target: Target, scores: np.ndarray) -> "Question":
        return cls(target, (float(np.nanmin(scores)), float(np.nanmax(scores))))

    def is_about_the_same(self, other: "Question") -> bool:
        return sorted(self.target.attributes) == sorted(other.target.attributes)

    def is_on_the_scale_of(self, other: "Question") -> bool:
        """Where a scale was not declared, the ratings themselves must show that it differs."""
        if self.target.is_only_an_order or other.target.is_only_an_order:
            return self.target.kind == other.target.kind
        ours, theirs = self.target.declared_scale, other.target.declared_scale
        if ours and theirs:
            return ours == theirs
        if self._lies_outside(theirs) or other._lies_outside(ours):
            return False
        (low, high), (other_low, other_high) = self.seen, other.seen
        smaller, larger = sorted((max(-low, high), max(-other_low, other_high)))
        return low <= other_high and other_low <= high and larger <= _MOST_STRETCH * smaller

    def describe(self) -> str:
        if self.target.is_only_an_order:
            return self.target.describe()
        seen = "" if self.target.scale else f" from {self.seen[0]:.3g} to {self.seen[1]:.3g}"
        return self.target.describe() + seen

    def _lies_outside(self, scale: tuple[float, float] | None) -> bool:
        if scale is None:
            return False
        slack = _MOST_OVERSHOOT * (scale[1] - scale[0])
        return self.seen[0] < scale[0] - slack or self.seen[1] > scale[1] + slack
