"""Telling the frames of a burst: one scene, shifted, cropped or exposed a little differently.

A perceptual hash changes by half of its bits under such a shift. So small grey copies of two
pictures are slid over each other, and their detail is compared where it fits best.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from kallos.data.images import decode

# Raise this when the same file would give another outline: stored ones are keyed by it.
VERSION = 1
# The correlation of two frames' detail, from which they count as one burst.
LEAST_LIKENESS = 0.7
SIDE, _MARGIN = 32, 4
_ZOOMS = np.geomspace(1 / 1.2, 1.2, 7)
# In the outline's pixels, so up to an eighth of the picture each way.
_SHIFTS = np.linspace(-_MARGIN, _MARGIN, 13)
# In grey levels. Fainter detail, such as a clear sky's noise, counts for little.
_FAINT = 3
_CANDIDATES_AT_ONCE = 256
_COARSE_SIDE = 4


def outline(data: bytes) -> np.ndarray:
    """Of a file, as uint8 [32, 32]."""
    grey = decode(data, at_least=2 * SIDE).convert("L")
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def bursts(outlines: np.ndarray) -> Iterator[list[int]]:
    """From outlines [N, 32, 32], best first: each burst's rows, and the best burst first.

    Every row is like its burst's first, so a slow pan is never chained into one.
    """
    coarse, is_free = _coarse(outlines), np.ones(len(outlines), dtype=bool)
    for first in (row for row in range(len(outlines)) if is_free[row]):
        is_free[first], members = False, [first]
        nearness, windows = coarse @ coarse[first], _windows(outlines[first])
        # Only those nearest in their coarse layout are compared, for as long as any matches.
        while len(free := np.flatnonzero(is_free)):
            most = min(len(free), _CANDIDATES_AT_ONCE)
            near = free[np.argpartition(-nearness[free], most - 1)[:most]]
            # Blank pictures have no detail to compare.
            is_same = (outlines[near] == outlines[first]).all(axis=(1, 2))
            alike = near[is_same | (_likeness(windows, outlines[near]) >= LEAST_LIKENESS)]
            if not len(alike):
                break
            is_free[alike] = False
            members += alike.tolist()
        yield sorted(members)


def _sampler(positions: np.ndarray) -> np.ndarray:
    """The matrix [P, 32] that interpolates a line of pixels at those positions."""
    distances = positions.clip(0, SIDE - 1)[:, None] - np.arange(SIDE)
    return (1 - np.abs(distances)).clip(min=0).astype(np.float32)


def _blurred(pictures: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-((np.arange(SIDE)[:, None] - np.arange(SIDE)) ** 2) / (2 * sigma**2))
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights @ pictures @ weights.T


def _detail(outlines: np.ndarray) -> np.ndarray:
    """Evened out, so that one strong horizon does not make two seascapes alike."""
    grey = outlines.astype(np.float32)
    detail = grey - _blurred(grey, 1.5)
    return detail / (np.sqrt(_blurred(detail**2, 2)) + _FAINT)


def _windows(outline: np.ndarray) -> np.ndarray:
    """Its detail under every zoom and shift, each as a unit vector."""
    detail, centre = _detail(outline), (SIDE - 1) / 2
    inner, windows = np.arange(_MARGIN, SIDE - _MARGIN) - centre, []
    for zoom in _ZOOMS:
        sampler = _sampler((centre + zoom * inner + _SHIFTS[:, None]).flatten())
        every = (sampler @ detail @ sampler.T).reshape(len(_SHIFTS), len(inner), len(_SHIFTS), -1)
        windows.append(every.swapaxes(1, 2).reshape(len(_SHIFTS) ** 2, -1))
    return _unit(np.vstack(windows))


def _likeness(windows: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    middles = _detail(outlines)[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return (_unit(middles.reshape(len(outlines), -1)) @ windows.T).max(axis=1)


def _coarse(outlines: np.ndarray) -> np.ndarray:
    cell = SIDE // _COARSE_SIDE
    cells = outlines.reshape(-1, _COARSE_SIDE, cell, _COARSE_SIDE, cell)
    return _unit(cells.mean(axis=(2, 4), dtype=np.float32).reshape(len(outlines), -1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-2)
