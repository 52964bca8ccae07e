"""Figures of agreement between predictions and ratings, each computed once over all rows."""

import math
from typing import Any, NamedTuple

import numpy as np

# Numbers by name. A value may itself be a table of numbers, as `attributes` is.
Metrics = dict[str, Any]


class Metric(NamedTuple):
    label: str
    higher_is_better: bool


METRICS = {
    "accuracy": Metric("Accuracy", higher_is_better=True),
    "auc": Metric("AUC", higher_is_better=True),
    "pair_accuracy": Metric("Pair accuracy", higher_is_better=True),
    "srcc": Metric("SRCC", higher_is_better=True),
    "plcc": Metric("PLCC", higher_is_better=True),
    "top_tenth": Metric("Top tenth found", higher_is_better=True),
    "mae": Metric("MAE", higher_is_better=False),
    "rmse": Metric("RMSE", higher_is_better=False),
    "mse": Metric("MSE", higher_is_better=False),
    "mse_unit": Metric("MSE on 0 to 1", higher_is_better=False),
    "emd": Metric("EMD", higher_is_better=False),
    "bleu4": Metric("BLEU-4", higher_is_better=True),
    "distinct": Metric("Distinct", higher_is_better=True),
    "loss": Metric("Loss", higher_is_better=False),
    "pixel_mse": Metric("Pixel MSE", higher_is_better=False),
}
# The figures that mean the same on any scale of scores.
FREE_OF_SCALE = ("pair_accuracy", "srcc", "plcc", "top_tenth")


def higher_is_better(metric: str) -> bool:
    if metric not in METRICS:
        raise ValueError(f"{metric} is not declared in METRICS, so its direction is unknown")
    return METRICS[metric].higher_is_better


def improves(metric: str, new: float, old: float | None) -> bool:
    """An undefined figure, such as the SRCC of a constant, never beats a defined one."""
    sign = 1 if higher_is_better(metric) else -1
    if old is None or math.isnan(old):
        return old is None or not math.isnan(new)
    return sign * new > sign * old


def plcc(predicted: np.ndarray, true: np.ndarray) -> float:
    if len(true) < 2 or np.ptp(predicted) == 0 or np.ptp(true) == 0:
        return math.nan
    return float(np.corrcoef(predicted, true)[0, 1])


def srcc(predicted: np.ndarray, true: np.ndarray) -> float:
    return plcc(_ranks(predicted), _ranks(true))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    _, position, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - (ties - 1) / 2)[position]


def auc(predicted: np.ndarray, true: np.ndarray, threshold: float) -> float:
    """The chance that a good row scores above one that is not, with a tie counted as half."""
    rated = ~np.isnan(true)
    ranks, good = _ranks(predicted[rated]), is_good(true[rated], threshold)
    if good.all() or not good.any():
        return math.nan
    return float((ranks[good].mean() - (good.sum() + 1) / 2) / (~good).sum())


def top_tenth(predicted: np.ndarray, true: np.ndarray) -> float:
    """Of the tenth of rows that the model ranks highest, the share in people's own top tenth.

    Rows that people rated level with the last of that tenth belong to it. Rows that the model
    ties for the last places share them.
    """
    places = math.ceil(len(true) / 10)
    is_top, last = true >= np.sort(true)[-places], np.sort(predicted)[-places]
    sure, tied = predicted > last, predicted == last
    return float((is_top[sure].sum() + (places - sure.sum()) * is_top[tied].mean()) / places)


def majority_accuracy(true: np.ndarray, threshold: float) -> float:
    """The accuracy of calling every row good, or none, whichever is right more often."""
    good = is_good(true[~np.isnan(true)], threshold)
    return float(max(good.mean(), 1 - good.mean())) if len(good) else math.nan


def emd(predicted: np.ndarray, true: np.ndarray) -> float:
    """MMMB equation 18 with r = 1, per image over distributions [N, K], then averaged."""
    return float(np.abs(np.cumsum(predicted - true, axis=1)).mean())


def score_metrics(predicted: np.ndarray, true: np.ndarray, threshold: float) -> Metrics:
    """MMMB equations 19 to 23 for one column of scores. Unrated rows (NaN) are left out."""
    rated = ~np.isnan(true)
    predicted, true = predicted[rated].astype(float), true[rated].astype(float)
    if not rated.any():
        return dict.fromkeys(
            ("accuracy", "srcc", "plcc", "top_tenth", "mae", "rmse", "mse"), math.nan
        )
    mse = float(np.mean((predicted - true) ** 2))
    return {
        "accuracy": float(np.mean(is_good(predicted, threshold) == is_good(true, threshold))),
        "srcc": srcc(predicted, true),
        "plcc": plcc(predicted, true),
        "top_tenth": top_tenth(predicted, true),
        "mae": float(np.mean(np.abs(predicted - true))),
        "rmse": math.sqrt(mse),
        "mse": mse,
    }


def is_good(scores: np.ndarray, threshold: float) -> np.ndarray:
    # Votes that average exactly 5 can come out a rounding error above it.
    return scores > threshold + 1e-9


def mean_of(tables: list[Metrics]) -> Metrics:
    """Each figure's mean over the tables in which it is defined."""
    means = {}
    for name in tables[0]:
        defined = [table[name] for table in tables if not math.isnan(table[name])]
        means[name] = sum(defined) / len(defined) if defined else math.nan
    return means


def flatten(metrics: Metrics, prefix: str = "") -> dict[str, float]:
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{name}/") if nested else {f"{prefix}{name}": value}
    return flat


def rater_agreement(sizes: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> float:
    """ICC(1,k) of Shrout and Fleiss: how reliable the mean of an image's ratings is.

    For each image: how many ratings it has, their sum, and the sum of their squares.
    """
    sizes, sums, squares = (values[sizes > 1] for values in (sizes, sums, squares))
    if len(sizes) < 2:
        return math.nan
    means = sums / sizes
    between = np.sum(sizes * (means - np.average(means, weights=sizes)) ** 2) / (len(sizes) - 1)
    within = np.sum(squares - sums * means) / np.sum(sizes - 1)
    return float(1 - within / between) if between > 0 else math.nan
