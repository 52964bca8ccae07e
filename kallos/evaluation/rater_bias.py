"""How harsh or lenient each rater is, apart from how good the images that they saw were.

rating = mean + image's quality + rater's offset + noise, with a normal prior on the qualities and
on the offsets. The three variances are estimated from the ratings by MacKay's updates.
"""

import numpy as np

_ROUNDS = 10
# The noise's variance over a prior's: how many average ratings the prior is worth.
_SHRINKAGE_RANGE = (0.01, 100.0)
# So many people are not harsh on average. If they alone saw some images, those images differ.
_FEWEST_RATERS_OF_A_FAIR_PANEL = 10


def rater_offsets(image: np.ndarray, rater: np.ndarray, value: np.ndarray) -> np.ndarray:
    """From one rating for each image and rater, both numbered from 0 without gaps."""
    centred, offsets = value - value.mean(), np.zeros(rater.max() + 1)
    counts, shrinkage = (np.bincount(image), np.bincount(rater)), np.ones(2)
    for _ in range(_ROUNDS if len(offsets) > 1 and np.ptp(value) else 0):
        quality, offsets = _solve(image, rater, centred, shrinkage, offsets)
        free = np.array([np.sum(n / (n + k)) for n, k in zip(counts, shrinkage, strict=True)])
        noise = np.sum((centred - quality[image] - offsets[rater]) ** 2)
        noise /= max(len(value) - free.sum(), 1)
        variances = np.array([quality @ quality, offsets @ offsets]) / free
        shrinkage = np.clip(noise / variances.clip(min=1e-12), *_SHRINKAGE_RANGE)
    offsets -= np.average(offsets, weights=counts[1])
    panel = _panels(image, rater)
    level = np.bincount(panel, offsets * counts[1]) / np.bincount(panel, counts[1])
    return offsets - (level * (np.bincount(panel) >= _FEWEST_RATERS_OF_A_FAIR_PANEL))[panel]


def _solve(
    image: np.ndarray,
    rater: np.ndarray,
    centred: np.ndarray,
    shrinkage: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The most probable qualities and offsets, with the qualities eliminated from the system."""
    from scipy.sparse import linalg  # Slow to import, and scoring never needs it.

    weight = np.bincount(image) + shrinkage[0]

    def quality(ratings: np.ndarray) -> np.ndarray:
        return np.bincount(image, ratings) / weight

    def unexplained(ratings: np.ndarray) -> np.ndarray:
        return np.bincount(rater, ratings - quality(ratings)[image])

    system = linalg.LinearOperator(
        (len(start),) * 2, lambda b: unexplained(b[rater]) + shrinkage[1] * b, dtype=float
    )
    offsets, _ = linalg.cg(system, unexplained(centred), start, rtol=1e-9, maxiter=500)
    return quality(centred - offsets[rater]), offsets


def _panels(image: np.ndarray, rater: np.ndarray) -> np.ndarray:
    """A number for each rater, shared by those who are linked by images that they both rated."""
    from scipy import sparse

    raters = rater.max() + 1
    size = raters + image.max() + 1
    links = sparse.coo_array((np.ones(len(rater)), (rater, raters + image)), shape=(size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1][:raters]
