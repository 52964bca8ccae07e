"""What people rated: a vote histogram, a single score, or named attributes."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from kallos.data.rows import Rows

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

    kind: Literal["votes", "score", "attributes"]
    names: tuple[str, ...] = ("score",)
    bins: tuple[float, ...] = ()
    # Declared by the user or implied by the bins. Never the range that was merely seen.
    scale: tuple[float, float] | None = None
    # A mean above it counts as good. Without one, the training median does.
    threshold: float | None = None

    @classmethod
    def votes(cls, low: float, high: float, bins: int, threshold: float | None = None) -> "Target":
        values = tuple(np.linspace(low, high, bins).tolist())
        return cls(kind="votes", bins=values, scale=(low, high), threshold=threshold)

    @property
    def width(self) -> int:
        """How many numbers a rating is stored and predicted as."""
        return len(self.bins or self.names)

    def columns(self, values: np.ndarray) -> Rows:
        """Stored or predicted values [B, width] as `scores` and, for votes, `distribution`."""
        if self.kind != "votes":
            return {"scores": values}
        distribution = values / values.sum(axis=1, keepdims=True)
        return {"scores": (distribution @ self.bins)[:, None], "distribution": distribution}

    def align(self, rows: Rows, source: "Target") -> Rows:
        """Rows rated under another target, with their ratings in this one's columns."""
        unrated = np.full(len(rows["scores"]), np.nan)
        by_name = dict(zip(source.names, rows["scores"].T, strict=True))
        aligned = rows | {"scores": np.stack([by_name.get(n, unrated) for n in self.names], axis=1)}
        if source.bins != self.bins:
            aligned.pop("distribution", None)
        return aligned

    def describe(self) -> str:
        kind = {
            "votes": f"votes in {len(self.bins)} bins",
            "score": "a single score",
            "attributes": f"the attributes {', '.join(self.names)}",
        }[self.kind]
        return f"{kind} on {self.scale[0]:g} to {self.scale[1]:g}" if self.scale else kind
