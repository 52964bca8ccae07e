"""The sweep job: search settings, register the best trial, and put it to the champion gate."""

from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import BaseModel

from cluster import capacity, registry
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics
from kallos.visuals import plots
from kallos.visuals.overlays import as_png
from pipelines.ingest.job import Data, open_data
from pipelines.jobs.train import Trained, check_start, put_to_gate
from training.parts import Parts, revisions
from training.preparation import prepare
from training.record import RunRecord, new_run_name
from training.run import Run, check_workers
from training.stages import precompute
from training.sweeps import ray_tune
from training.sweeps.search_space import Sweep
from training.sweeps.trials import Ledger, Status, Trial, ranked


class TrialSummary(BaseModel):
    number: int
    params: dict[str, Any]
    status: Status
    metrics: Metrics
    error: str | None
    run_id: str | None


class Swept(Trained):
    """`run_id` is the sweep's own, and the other fields of `Trained` are the best trial's."""

    metric: str
    plot: str
    # The best first.
    trials: list[TrialSummary]


def sweep(
    plan: Sweep,
    data: Data,
    name: str,
    workers: int | None = None,
    run: str | None = None,
    parts: Parts | None = None,
) -> Swept:
    """`parts` is for a caller that has pinned the sweep's parts already."""
    run, workers = run or new_run_name(), workers or 1
    check_start(name, run)
    plan.check_sharing(workers)
    # Ray Train needs the dashboard to give back the CPUs of a trial that is stopped.
    with Executor(capacity.cpus_for_a_sweep(workers), dashboard=workers > 1) as executor:
        dataset = open_data(data, executor)
        say(f"Preparing {plan.recipe.name}")
        parts = parts or plan.pin_parts()
        prepared = prepare(plan.recipe, dataset, parts, meanwhile=executor.start_ray)
        if plan.recipe.has_loop:
            check_workers(prepared, workers)
        at_once, each = capacity.plan_sweep(
            plan.trials, workers, plan.trains_in_trial(workers), plan.trials_per_gpu
        )
        identity = prepared.identity() | plan.identity() | {"revision of": revisions(parts)}
        ledger = Ledger(name, run, RunRecord.open(name, run, identity))
        tracked, metric = ledger.sweep.tracked, prepared.watch
        with tracked.running():
            tracked.log_params({"sweep": plan.name} | plan.identity())
            tracked.set_tags({"data": dataset.location})
            # Frozen features are computed here once, not by every trial at the same time.
            precompute(prepared, executor)
            say(f"Running {plan.trials} trials, {at_once} at a time. To resume, add --run {run}")
            if not any(registry.version_from(name, t.run_id or "") for t in ledger.trials()):
                ray_tune.run_trials(plan, dataset, parts, ledger, metric, each, at_once)
            trials = ranked(ledger.trials(), metric)
            version = _register(_best(trials, metric), plan, dataset, parts, ledger, executor)
            listed = [trial.model_dump(include=set(TrialSummary.model_fields)) for trial in trials]
            tracked.log_document("trials.json", {"metric": metric, "trials": listed})
            plot = _plot(plan, trials, metric)
            tracked.log_pictures({"trials": plot})
            (plot_file := ledger.sweep.folder / "trials.png").write(as_png(plot))
            own = {"run_id": tracked.id, "metric": metric, "plot": plot_file.uri, "trials": listed}
            return Swept(**dict(put_to_gate(version, dataset, executor)) | own)


def _best(trials: list[Trial], metric: str) -> Trial:
    for trial in trials:
        if trial.status == "finished" and trial.value(metric) is not None:
            return trial
    cause = next((f" Trial {t.number} failed: {t.error}" for t in trials if t.error), "")
    raise Refusal(f"No trial finished with a defined {metric}.{cause}")


def _register(
    best: Trial, plan: Sweep, dataset: DataSet, parts: Parts, ledger: Ledger, executor: Executor
) -> registry.Version:
    record = ledger.record_of(best)
    if version := registry.version_from(ledger.model, record.tracked.id):
        return version
    say(f"Registering trial {best.number}")
    prepared = prepare(plan.recipe.with_values(best.params), dataset, parts)
    last = record.folder / "checkpoints" / Path(best.checkpoint).name if best.checkpoint else None
    return Run.fit(record, prepared, executor).register(ledger.model, last)


def _plot(plan: Sweep, trials: list[Trial], metric: str) -> Image.Image:
    """The metric against each key."""
    figure, panels = plots.panels(len(plan.space), inches=4)
    for (key, span), panel in zip(plan.space.items(), panels, strict=True):
        for status, colour in ("finished", plots.PREDICTED_COLOUR), ("stopped", plots.TRUE_COLOUR):
            shown = [t for t in trials if t.status == status and t.value(metric) is not None]
            values = [trial.value(metric) or 0 for trial in shown]
            panel.scatter([trial.point[key] for trial in shown], values, color=colour, label=status)
        if span.options:
            labels = [str(option)[-24:] for option in span.options]
            panel.set_xticks(range(len(labels)), labels, rotation=20, parse_math=False)
        elif span.loguniform:
            panel.set_xscale("log")
        panel.set(xlabel=key, ylabel=metric)
    panels[0].legend()
    return plots.render(figure)
