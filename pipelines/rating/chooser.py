"""Choosing the questions whose answers would cut the scores' total variance over the folder most.

That is Cohn's (1996) criterion, for the Gaussian process behind `quick`. An answer's worth hardly
depends on what earlier ones were, so questions that are still open count as answered.
M images, of which some are candidates. Q questions.
"""

import numpy as np
from scipy import special

# The variance of the scores, in log-odds, that choices between pairs are expected to show.
_CHOICE_VARIANCE = 2.0
_NEWTON_STEPS = 4
# A pair is sought among this many of the images that would teach most alone.
_IMAGES_FOR_PAIRS = 256


def choose_images(
    covariance: np.ndarray, noise: float, asked: np.ndarray, candidates: np.ndarray, count: int
) -> list[int]:
    """`covariance` [M, M] is the prior's. `asked`, `candidates` and the result are positions."""
    observed = covariance[np.ix_(asked, asked)] + noise * np.eye(len(asked))
    posterior = _conditioned(covariance, candidates, covariance[asked], observed)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = np.square(_about_the_mean(posterior)).sum(axis=0) / (posterior.diagonal() + noise)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        posterior -= np.outer(posterior[best], posterior[best] / (posterior[best, best] + noise))
    return candidates[chosen].tolist()


def choose_pairs(
    covariance: np.ndarray,
    asked: np.ndarray,
    outcomes: np.ndarray,
    candidates: np.ndarray,
    count: int,
) -> list[tuple[int, int]]:
    """`asked` is [Q, 2], and `outcomes` [Q] is NaN for a question that is still open.

    By Laplace's approximation, a choice is a noisy look at the difference of two scores, and the
    surer its outcome the noisier.
    """
    prior = covariance * (
        _CHOICE_VARIANCE / max(_about_the_mean(covariance).diagonal().mean(), 1e-9)
    )
    with_leads = prior[asked[:, 0]] - prior[asked[:, 1]]
    among_leads = with_leads[:, asked[:, 0]] - with_leads[:, asked[:, 1]]
    is_known = ~np.isnan(outcomes)
    scores = (
        _duals(among_leads[np.ix_(is_known, is_known)], outcomes[is_known]) @ with_leads[is_known]
    )
    noise = _choice_noise(scores[asked[:, 0]] - scores[asked[:, 1]])
    posterior = _conditioned(prior, candidates, with_leads, among_leads + np.diag(noise))

    posterior = _about_the_mean(_about_the_mean(posterior).T)
    kept = np.argsort(-np.square(posterior).sum(axis=0))[:_IMAGES_FOR_PAIRS]
    images, columns = candidates[kept], posterior[:, kept]
    noises = _choice_noise(scores[images, None] - scores[images])
    was_asked = np.eye(len(covariance), dtype=bool)
    was_asked[asked[:, 0], asked[:, 1]] = was_asked[asked[:, 1], asked[:, 0]] = True
    is_open, chosen = ~was_asked[np.ix_(images, images)], list[tuple[int, int]]()
    while len(chosen) < count and is_open.any():
        doubts = _of_differences(columns[kept]) + noises
        gains = np.where(is_open, _of_differences(columns.T @ columns) / doubts, -1)
        a, b = np.unravel_index(gains.argmax(), gains.shape)
        chosen.append((int(images[a]), int(images[b])))
        lead = columns[:, a] - columns[:, b]
        columns = columns - np.outer(lead, lead[kept] / doubts[a, b])
        # The same image several times running would tire the rater.
        is_open[[a, b]] = is_open[:, [a, b]] = False
    return chosen


def _conditioned(
    prior: np.ndarray, kept: np.ndarray, with_answers: np.ndarray, among_answers: np.ndarray
) -> np.ndarray:
    """The covariance among `kept`, given answers with those covariances [Q, M] and [Q, Q]."""
    with_kept = with_answers[:, kept]
    return prior[np.ix_(kept, kept)] - with_kept.T @ np.linalg.solve(among_answers, with_kept)


def _about_the_mean(covariance: np.ndarray) -> np.ndarray:
    """Doubt about the level of all the scores together changes no ranking."""
    return covariance - covariance.mean(axis=0)


def _of_differences(products: np.ndarray) -> np.ndarray:
    """From the inner products of vectors, the squared length of each difference of two."""
    return products.diagonal()[:, None] + products.diagonal() - 2 * products


def _choice_noise(leads: np.ndarray) -> np.ndarray:
    """1 / p(1 − p), for the chance p that the first is chosen."""
    return 2 + 2 * np.cosh(leads.clip(-10, 10))


def _duals(among_leads: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Each choice's weight in the most probable scores, by Newton's method."""
    duals = np.zeros(len(outcomes))
    for _ in range(_NEWTON_STEPS):
        noise = _choice_noise(leads := among_leads @ duals)
        working = leads + noise * (outcomes - special.expit(leads))
        duals = np.linalg.solve(among_leads + np.diag(noise), working)
    return duals
