"""An evaluation as one HTML file that needs nothing else."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cluster.data.selection import Selection
from cluster.storage import Location
from kallos.data.rows import Rows
from kallos.tasks.scorer import ScoringTask
from pipelines.jobs.evaluate import Evaluation
from pipelines.jobs.spoiled_copies import spoiled_wins
from pipelines.output import overwriting, tables, wording
from pipelines.output.embedding import embedded, thumbnail
from pipelines.output.predictions import predictions_csv

_EXAMPLES = 8
_THUMBNAIL = 220
# Each is scored six times more.
_SPOILED = 40
_SIGNATURE = re.compile(rb"<!doctype html>.*: evaluation</title>", re.DOTALL)


def check_report_file(file: Location) -> None:
    overwriting.check_is_ours(file, _SIGNATURE, "a report")


def write_report(evaluation: Evaluation, file: Location) -> None:
    check_report_file(file)
    file.write(render_report(evaluation))


def render_report(evaluation: Evaluation) -> bytes:
    from kallos.visuals import plots  # Matplotlib is slow to import.

    task, evaluated = evaluation.task, evaluation.evaluated
    charts, galleries, predictions, flaws = {}, {}, None, None
    if isinstance(task, ScoringTask):
        charts = plots.of_scores(evaluated, task.target.attributes)
        if cross_validated := evaluation.summary.cross_validated:
            curve, metric = cross_validated.learning_curve, tables.label(task.selection_metric)
            charts["learning_curve"] = plots.of_learning_curve(curve, metric)
        predictions = base64.b64encode(predictions_csv(evaluation)).decode()
        galleries = _galleries(evaluated, evaluation.selection)
        if task.preprocessing.image_sizes:
            rows = evaluation.selection
            first = rows.where(np.isin(np.arange(len(rows)), evaluated["position"][:_SPOILED]))
            flaws = tables.of_spoiled_copies(spoiled_wins(evaluation.predictor, first))
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        summary=evaluation.summary,
        verdict=wording.verdict(evaluation.summary),
        introduction=wording.introduction(evaluation.summary),
        predictions=predictions,
        tables=tables.of_evaluation(evaluation.summary),
        rater_tables=tables.of_raters(evaluation.summary),
        charts={name.replace("_", " "): embedded(chart, "png") for name, chart in charts.items()},
        galleries=galleries,
        flaws=flaws,
    )
    return page.encode()


def _galleries(evaluated: Rows, selection: Selection) -> dict[str, list[dict[str, Any]]]:
    """With several attributes, a row stands for the mean of those that it is rated on."""
    true = np.ma.masked_invalid(evaluated["scores"])
    predicted = np.ma.masked_array(evaluated["predicted_scores"], true.mask)
    score, miss = predicted.mean(axis=1), np.abs(predicted - true).mean(axis=1)
    ranked, misses = score.argsort()[: score.count()], (-miss).argsort()[: miss.count()]
    # Half at most, so that no picture is among both the best and the worst.
    each = min(_EXAMPLES, len(ranked) // 2)
    chosen = {
        "Scored best": ranked[::-1][:each],
        "Scored worst": ranked[:each],
        "Largest misses": misses[:_EXAMPLES],
    }
    at = evaluated["position"]
    shown = _look_up(selection, set(at[np.concatenate(list(chosen.values()))].tolist()))
    return {
        title: [shown[at[i]] | {"predicted": score[i], "true": true[i].mean()} for i in rows]
        for title, rows in chosen.items()
    }


def _look_up(selection: Selection, positions: set[int]) -> dict[int, dict[str, Any]]:
    """The id, thumbnail and comments of the rows at those positions in the selection."""
    wanted = np.isin(np.arange(len(selection)), list(positions))
    ids, files, comments = map(selection.where(wanted).values, ("id", "image", "comments"))
    return {
        position: {"id": name, "image": file and _thumbnail(file), "comments": said}
        for position, name, file, said in zip(sorted(positions), ids, files, comments, strict=True)
    }


def _thumbnail(data: bytes) -> str:
    return embedded(thumbnail(data, _THUMBNAIL), "jpeg")
