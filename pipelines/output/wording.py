"""Figures in plain words, for the terminal and the report."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kallos.evaluation.evidence import CROSS_VALIDATION, CurvePoint, Estimate
from pipelines.output.tables import label

if TYPE_CHECKING:
    from pipelines.jobs.compare import Compared
    from pipelines.jobs.evaluate import Evaluated

# The least SRCC for each word.
_AGREEMENT = ((0.85, "very well"), (0.7, "well"), (0.45, "moderately well"), (-1, "only loosely"))
# An interval wider than this spans more than one of those words.
_WIDE = 0.3
# What doubling the rows must have added to SRCC for more to be worth rating.
_WORTHWHILE_GAIN = 0.01


def describe_estimate(estimate: Estimate) -> str:
    low, high = estimate.interval
    basis = f"on {estimate.rows} rows of {estimate.source}"
    if estimate.source == CROSS_VALIDATION:
        basis = f"cross-validated on {estimate.rows} training rows"
    figure = f"{label(estimate.metric)} {estimate.value:.3f}"
    return f"{figure} (95% interval {low:.3f} to {high:.3f}), {basis}"


def describe_comparison(compared: Compared) -> str:
    (first, second), (low, high) = compared.models, compared.interval
    folds = f" ({compared.out_of_fold_rows} out of fold)" if compared.out_of_fold_rows else ""
    interval = "too few rows for an interval"
    if math.isfinite(low):
        interval = f"95% interval {low:+.3f} to {high:+.3f}"
    return (
        f"On {compared.rows} rows{folds}, {label(compared.metric)} is {compared.second:.3f} for "
        f"{second} and {compared.first:.3f} for {first}: a difference of "
        f"{compared.difference:+.3f} ({interval})."
    )


def verdict(summary: Evaluated) -> list[str]:
    """The best-founded figure, and what it means, a sentence each."""
    if (headline := summary.headline) is None:
        return ["The model's main figure is undefined on these rows."]
    sentences = [f"{describe_estimate(headline)}.", _quality(headline)]
    if headline.metric == "pair_accuracy" and summary.ceiling is not None:
        sentences.append(
            f"The raters' own agreement allows about {summary.ceiling:.3f}: so often is a choice "
            "predicted by the other raters' choices of those same images."
        )
    if headline.metric != "srcc":
        return sentences
    if headline.interval[1] - headline.interval[0] > _WIDE:
        sentences.append("The interval is wide, and only more rated images will narrow it.")
    if summary.ceiling is not None:
        sentences.append(
            f"Given how the raters disagree, a perfect model would get about {summary.ceiling:.2f}."
        )
    cross_validated = summary.cross_validated
    leads = cross_validated and headline.source == CROSS_VALIDATION
    found = (cross_validated.metrics if cross_validated and leads else summary.metrics)["top_tenth"]
    sentences.append(f"Of the tenth that it ranks highest, {found:.0%} are in people's top tenth.")
    if cross_validated and headline.beats_chance:
        sentences += _more_ratings(cross_validated.learning_curve)
    return sentences


def introduction(summary: Evaluated) -> str:
    """Which rows the tables are of."""
    model = "/".join(filter(None, (summary.model, summary.version)))
    text = f"{model} on {summary.rows} rows of {summary.split}."
    if summary.choices is not None:
        text += f" There are {summary.choices} choices between them. Ties do not count in accuracy."
    if summary.seen_in_training:
        text += (
            f" {summary.seen_in_training} were left out, because it trained on them, on copies "
            "of them or on their group."
        )
    if failed := summary.failed:
        text += f" {len(failed)} failed, such as {failed[0].id}: {failed[0].error}."
    if summary.seen_in_pretraining:
        text += f" {summary.seen_in_pretraining} were seen, unrated, in pre-training."
    if len(summary.thresholds) == 1 and "accuracy" in summary.metrics:
        (threshold,) = summary.thresholds.values()
        text += f" For accuracy, a rating above {threshold:.3g} counts as good."
    return " ".join([text, *summary.notes])


def _quality(headline: Estimate) -> str:
    if not headline.beats_chance:
        return "These rows do not show that the model is better than chance."
    if headline.metric != "srcc":
        return f"That is clearly better than the baseline's {headline.chance:.3f}."
    word = next(word for least, word in _AGREEMENT if headline.value >= least)
    return f"The model's ranking follows people's {word}."


def _more_ratings(curve: list[CurvePoint]) -> list[str]:
    most = curve[-1]
    fewer = min(curve, key=lambda point: abs(point.rows - most.rows / 2))
    if fewer is most or most.value is None or fewer.value is None:
        return []
    gain = most.value - fewer.value
    outlook = "ratings should help" if gain >= _WORTHWHILE_GAIN else "ratings may add little"
    return [f"From {fewer.rows} to {most.rows} images, SRCC moved by {gain:+.3f}: more {outlook}."]
