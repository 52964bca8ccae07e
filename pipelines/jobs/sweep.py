"""The sweep job: search settings, register the best trial, and put it to the champion gate."""

from collections.abc import Callable
from typing import Any

from PIL import Image
from ray import train as ray_train

from cluster import capacity, environment, registry
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.ray_session import ray_session
from kallos.errors import Refusal
from kallos.visuals import plots
from pipelines.jobs.train import check_start, put_to_gate
from training.precompute import reader_for
from training.preparation import prepare
from training.run import RunRecord, Training, check_watch, check_workers, identity_of, new_run_name
from training.sweeps import ray_tune
from training.sweeps.search_space import Sweep
from training.sweeps.trials import Ledger, Trial, ranked


def sweep(
    plan: Sweep,
    open_data: Callable[[], DataSet],
    name: str,
    workers: int | None = None,
    run: str | None = None,
) -> dict[str, Any]:
    run, workers = run or new_run_name(), workers or 1
    check_start(name, run)
    with ray_session(cpus=capacity.cpus_for_a_sweep(workers), dashboard=True):
        at_once = min(plan.trials, capacity.trials_at_once(workers))
        # Each trial also holds one CPU for the process that drives it.
        each = capacity.plan_workers(workers, "The sweep", copies=at_once, reserved=at_once)
        dataset = open_data()
        capacity.require_shared(dataset.location, "the data set")
        say(f"Preparing {plan.recipe.name}")
        prepared = prepare(plan.recipe, dataset)
        check_workers(plan.recipe, workers, len(prepared.splits["train"]))
        metric = plan.recipe.train.watch or prepared.task.selection_metric
        identity = identity_of(plan.recipe, dataset, prepared) | plan.identity()
        ledger = Ledger(name, run, RunRecord.open(name, run, identity))
        tracked = ledger.sweep.tracked
        with tracked.running():
            tracked.log_params({"sweep": plan.name} | plan.identity())
            # Frozen features are computed here once, not by every trial at the same time.
            reader = reader_for(prepared.task, list(prepared.splits.values()))
            check_watch(plan.recipe, prepared, reader)
            say(f"Running {plan.trials} trials, {at_once} at a time. To resume, add --run {run}")
            if not any(registry.version_from(name, t.run_id or "") for t in ledger.trials()):
                ray_tune.run_trials(plan, dataset, ledger, metric, each, at_once)
            trials = ranked(ledger.trials(), metric)
            version = _register(_best(trials, metric), plan, dataset, ledger)
            listed = [trial.model_dump(exclude={"point", "checkpoint"}) for trial in trials]
            tracked.log_document("trials.json", {"metric": metric, "trials": listed})
            plot = _plot(plan, trials, metric)
            tracked.log_pictures({"trials": plot})
            with (plot_file := ledger.sweep.folder / "trials.png").draft() as draft:
                plot.save(draft, "PNG")
            result = {"run_id": tracked.id, "metric": metric, "plot": plot_file.uri}
            return put_to_gate(version, dataset) | result | {"trials": listed}


def _best(trials: list[Trial], metric: str) -> Trial:
    for trial in trials:
        if trial.status == "finished" and trial.value(metric) is not None:
            return trial
    cause = next((f" Trial {t.number} failed: {t.error}" for t in trials if t.error), "")
    raise Refusal(f"No trial finished with a defined {metric}.{cause}")


def _register(best: Trial, plan: Sweep, dataset: DataSet, ledger: Ledger) -> registry.Version:
    record = ledger.record_of(best)
    if version := registry.version_from(ledger.model, record.tracked.id):
        return version
    say(f"Registering trial {best.number}")
    recipe = plan.recipe.with_values(best.params)
    training = Training(ledger.model, recipe, dataset, prepare(recipe, dataset), record)
    training.fit_task()
    return training.register(
        ray_train.Checkpoint(best.checkpoint, environment.storage().filesystem)
    )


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
