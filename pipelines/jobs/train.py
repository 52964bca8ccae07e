"""The train job."""

from collections.abc import Callable
from typing import Any

from cluster import capacity, environment, registry, tracking
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.ray_session import ray_session
from kallos import bundle
from pipelines.jobs import gate
from training import in_driver
from training.preparation import prepare
from training.recipe import Recipe
from training.run import (
    RunRecord,
    Training,
    check_workers,
    default_workers,
    identity_of,
    new_run_name,
)


def train(
    recipe: Recipe,
    open_data: Callable[[], DataSet],
    name: str,
    workers: int | None = None,
    run: str | None = None,
) -> dict[str, Any]:
    run = run or new_run_name()
    check_start(name, run)
    with ray_session(cpus=(workers or 1) + 1):
        plan = capacity.plan_workers(workers or default_workers(recipe), "Training")
        dataset = open_data()
        capacity.require_shared(dataset.location, "the data set")
        say(f"Preparing {recipe.name}")
        prepared = prepare(recipe, dataset)
        check_workers(recipe, plan.count, len(prepared.splits["train"]))
        record = RunRecord.open(name, run, identity_of(recipe, dataset, prepared))
        with record.tracked.running():
            if version := registry.version_from(name, record.tracked.id):
                say(f"The run {run} has already finished")
                registry.write_version_number(version, bundle.read_card(version.bundle()))
            else:
                training = Training(name, recipe, dataset, prepared, record)
                training.fit_task()
                if not in_driver.is_enough(recipe.train, training.reader, plan.count):
                    device = "GPU" if plan.gpus else "CPU"
                    say(f"Training on {plan.count} {device} worker(s). To resume, add --run {run}")
                version = training.register(training.run_loop(plan))
            return put_to_gate(version, dataset)


def check_start(name: str, run: str) -> None:
    """What would otherwise fail only once the work is done."""
    registry.check_name(name)
    registry.check_name(run, "A run's name")
    environment.storage().check_writable()
    tracking.client()


def put_to_gate(version: registry.Version, dataset: DataSet) -> dict[str, Any]:
    verdict = gate.judge(version, dataset)
    measured = bundle.read_card(version.bundle()).provenance["metrics"]
    return {
        "name": version.name,
        "version": version.number,
        "run_id": version.run_id,
        "champion": registry.champion_of(version.name) == version,
        "gate": verdict,
        "metrics": measured.get("val") or measured.get("cv") or measured["train"],
    }
