"""The side of each call that runs in the job's own process, which alone imports the jobs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kallos.errors import Refusal

if TYPE_CHECKING:
    from pipelines.jobs.evaluate import Evaluated
    from pipelines.jobs.train import Trained
    from pipelines.python_api.sources import Given


def train(
    data: Given,
    name: str,
    recipe: str,
    settings: Mapping[str, Any] | None,
    workers: int | None,
    run: str | None,
) -> Trained:
    from pipelines.cli.guard import chatter_to_log

    if workers is not None and workers < 1:
        raise Refusal(f"workers is at least 1, and not {workers}.")
    with chatter_to_log("train"):
        from pipelines.ingest.job import Source
        from pipelines.jobs import train as job
        from training.recipe import load_recipe

        return job.train(load_recipe(recipe, settings), Source(*data), name, workers, run)


def evaluate(
    model: str, data: Given, split: str, missing_rate: float, report: str | None
) -> Evaluated:
    from pipelines.cli.guard import chatter_to_log
    from pipelines.cli.options import output_file

    if split not in ("train", "val", "test", "all"):
        raise Refusal(f"split is train, val, test or all, and not {split!r}.")
    if not 0 <= missing_rate <= 1:
        raise Refusal(f"missing_rate is a share from 0 to 1, and not {missing_rate}.")
    with chatter_to_log("evaluate"):
        from pipelines.ingest.job import Source
        from pipelines.jobs import evaluate as job
        from pipelines.output.report import check_report_file, write_report

        if destination := output_file(report, "report", ".html", ".htm") if report else None:
            check_report_file(destination)
        evaluation = job.evaluate(model, Source(*data), split, missing_rate)
        if destination:
            write_report(evaluation, destination)
        return evaluation.summary


def bundle_of(model: str) -> Path:
    from cluster import registry

    return registry.bundle_of(model)
