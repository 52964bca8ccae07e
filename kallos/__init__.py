"""Image-aesthetics models: what they are, how they learn, and how they score.

Everything is imported when it is asked for, so that processes which only read images never load
torch. What needs the registry comes from `pipelines`, the one exception to the layers.
"""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kallos.predictor import Predictor
    from pipelines.python_api import evaluate, tracking_uri, train

__all__ = ["evaluate", "load", "tracking_uri", "train"]


def load(folder: str | PathLike[str], device: str | None = None) -> Predictor:
    """Open a bundle folder, NAME, NAME@alias or NAME/3, on a GPU if there is one.

    A folder needs no registry and no network.
    """
    from kallos import bundle, pyfunc
    from kallos.predictor import Predictor

    if isinstance(folder, str) and not bundle.is_bundle(Path(folder)):
        from pipelines.python_api import bundle_of

        folder = bundle_of(folder)
    kind = pyfunc.StoredPredictor if pyfunc.is_stored_with_a_pyfunc(Path(folder)) else Predictor
    return kind(folder, device)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kallos' has no attribute {name!r}")
    from pipelines import python_api

    return getattr(python_api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
