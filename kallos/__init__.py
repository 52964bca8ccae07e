"""Image-aesthetics models: what they are, how they learn, and how they score."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kallos.predictor import Predictor


def load(folder: str | PathLike[str], device: str | None = None) -> Predictor:
    """Open a bundle folder, on a GPU if there is one. Needs no network."""
    # Imported here so that processes which only read images never load torch.
    from kallos.predictor import Predictor

    return Predictor(folder, device)
