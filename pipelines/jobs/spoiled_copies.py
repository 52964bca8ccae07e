"""How often a model prefers a spoiled copy to its original."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from cluster.console import progress_bar
from cluster.data.selection import Selection
from kallos.data.flaws import FLAWS, spoiled_file
from kallos.predictor import Predictor


class SpoiledWins(BaseModel):
    images: int
    # By flaw, and within it by attribute, the share of copies that scored higher.
    shares: dict[str, dict[str, float]]


def spoiled_wins(predictor: Predictor, rows: Selection) -> SpoiledWins:
    """A copy has its original's comments. An image on which the model fails is left out."""
    kinds, names = [None, *FLAWS], predictor.scorer.target.attributes
    files = (spoiled_file(image, flaw) for image in rows.values("image") for flaw in kinds)
    comments = (own for own in rows.values("comments") for _ in kinds)
    scores = np.full((len(rows) * len(kinds), len(names)), np.nan)
    with progress_bar("Scoring spoiled copies", len(scores)) as show:
        for done, reply in enumerate(predictor.score_many(files, comments)):
            scores[done] = _scores(reply)
            show(done + 1)
    by_image = scores.reshape(len(rows), len(kinds), -1)
    scored = by_image[~np.isnan(by_image).any(axis=(1, 2))]
    wins = np.sum(scored[:, 1:] > scored[:, :1], axis=0) / max(len(scored), 1)
    shares = {
        flaw: dict(zip(names, own, strict=True)) for flaw, own in zip(FLAWS, wins, strict=True)
    }
    return SpoiledWins(images=len(scored), shares=shares)


def _scores(reply: Mapping[str, Any]) -> list[float]:
    return list(reply.get("attributes", {}).values()) or [reply.get("score", np.nan)]
