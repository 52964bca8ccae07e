"""An evaluation's figures as tables of text, for the terminal and the report."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kallos.evaluation.evidence import CROSS_VALIDATION
from kallos.evaluation.metrics import METRICS, Metrics

if TYPE_CHECKING:
    from pipelines.jobs.evaluate import Evaluated
    from pipelines.jobs.spoiled_copies import SpoiledWins
    from pipelines.jobs.sweep import TrialSummary

_ATTRIBUTE_METRICS = ("srcc", "plcc", "mae", "mse", "mse_unit")


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]


def of_evaluation(summary: Evaluated) -> list[TextTable]:
    metrics, intervals = summary.metrics, summary.intervals
    found = [
        _overall(f"On {summary.rows} rows of {summary.split}", metrics, intervals, summary.baseline)
    ]
    if hidden := metrics.get("without_comments"):
        title = "With every comment hidden"
        found.append(_overall(title, hidden, intervals["without_comments"], summary.baseline))
    if "attributes" in metrics:
        found.append(_by_attribute(summary))
    if cross := summary.cross_validated:
        title = f"Cross-validated on {cross.rows} training rows"
        table = _overall(title, cross.metrics, cross.intervals, {})
        table = TextTable(title, table.header[:-1], [row[:-1] for row in table.rows])
        leads = summary.headline is not None and summary.headline.source == CROSS_VALIDATION
        found.insert(0 if leads else len(found), table)
    return found


def of_raters(summary: Evaluated, most: int | None = None) -> list[TextTable]:
    """Those who agree least come first."""
    ranked = sorted(summary.raters, key=lambda r: math.inf if r.agreement is None else r.agreement)
    if len({rater.rater for rater in ranked}) < 2:
        return []
    title = "Each rater's agreement with the rest"
    if most and len(ranked) > most:
        title += f": the lowest {most} of {len(ranked)}"
    if summary.choices is not None:
        header = ["Rater", "Choices", "Share that the others predict"]
        rows = [[r.rater, str(r.count), number(r.agreement)] for r in ranked[:most]]
    else:
        header = ["Rater", "Of", "Images", "Leniency", "SRCC with the others' mean"]
        rows = [
            [r.rater, r.attribute, str(r.count), f"{r.offset:+.2f}", number(r.agreement)]
            for r in ranked[:most]
        ]
    return [TextTable(title, header, rows)]


def of_spoiled_copies(wins: SpoiledWins) -> TextTable:
    title = f"How often a spoiled copy outscores its original, of {wins.images} images"
    rows = [
        [flaw.capitalize(), *(f"{share:.0%}" for share in own.values())]
        for flaw, own in wins.shares.items()
    ]
    return TextTable(title, ["Flaw", *next(iter(wins.shares.values()))], rows)


def of_trials(trials: list[TrialSummary], metric: str) -> TextTable:
    keys = list(trials[0].params)
    rows = [
        [
            str(trial.number),
            trial.status,
            number(trial.metrics.get(metric)),
            *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in trial.params.values()),
        ]
        for trial in trials
    ]
    return TextTable("Trials, best first", ["Trial", "Status", label(metric), *keys], rows)


def number(value: float | None) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:.4f}"


def label(name: str) -> str:
    return METRICS[name].label if name in METRICS else name


def _span(interval: list[float]) -> str:
    return "–" if number(interval[0]) == "–" else f"{interval[0]:.3f} to {interval[1]:.3f}"


def _overall(title: str, metrics: Metrics, intervals: Metrics, baseline: Metrics) -> TextTable:
    rows = [
        [label(name), number(value), _span(intervals[name]), number(baseline.get(name))]
        for name, value in metrics.items()
        if not isinstance(value, dict)
    ]
    return TextTable(title, ["Metric", "Model", "95% interval", "Baseline"], rows)


def _by_attribute(summary: Evaluated) -> TextTable:
    agreement = summary.rater_agreement
    shown = [*_ATTRIBUTE_METRICS, *(["auc"] if "auc" in summary.metrics else [])]
    header = ["Attribute", *map(label, shown), "SRCC interval", "Good above"]
    rows = [
        [
            name,
            *(number(measured.get(metric)) for metric in shown),
            _span(summary.intervals["attributes"][name]["srcc"]),
            f"{summary.thresholds[name]:.3g}",
            *([number(agreement.get(name))] if agreement else []),
        ]
        for name, measured in summary.metrics["attributes"].items()
    ]
    return TextTable("By attribute", header + (["Raters' ICC(1,k)"] if agreement else []), rows)
