"""The train job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import BaseModel

from cluster import environment, registry, tracking
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos import bundle
from kallos.evaluation.evidence import CrossValidated, Estimate, Evidence
from kallos.evaluation.metrics import Metrics
from pipelines.ingest.job import Data, open_data
from pipelines.jobs import gate
from training.parts import Parts, pin_parts
from training.preparation import Prepared, prepare
from training.recipe import Recipe
from training.record import RunRecord, new_run_name
from training.run import Run, check_workers

if TYPE_CHECKING:
    from cluster.capacity import Workers


class Trained(BaseModel):
    name: str
    version: str
    run_id: str
    champion: bool
    # What the gate decided, and why.
    gate: str
    # On `val`, where there is one.
    metrics: Metrics
    # The best-founded figure.
    headline: Estimate | None
    cross_validated: CrossValidated | None


def train(
    recipe: Recipe,
    data: Data,
    name: str,
    workers: int | None = None,
    run: str | None = None,
    parts: Parts | None = None,
) -> Trained:
    """`parts` is for a caller that has pinned the recipe's parts already."""
    run = run or new_run_name()
    check_start(name, run)
    with Executor(cpus=(workers or 1) + 1) as executor:
        dataset = open_data(data, executor)
        say(f"Preparing {recipe.name}")
        meanwhile = executor.start_ray if recipe.has_loop else None
        prepared = prepare(recipe, dataset, parts or pin_parts([recipe]), meanwhile)
        plan = _plan_workers(prepared, workers) if recipe.has_loop else None
        record = RunRecord.open(name, run, prepared.identity())
        with record.tracked.running():
            if version := registry.version_from(name, record.tracked.id):
                say(f"The run {run} has already finished")
                registry.write_version_number(version, bundle.read_card(version.bundle()))
            else:
                fitted = Run.fit(record, prepared, executor)
                if plan:
                    device = "GPU" if plan.gpus else "CPU"
                    say(f"Training on {plan.count} {device} worker(s). To resume, add --run {run}")
                version = fitted.register(name, fitted.run_loop(plan) if plan else None)
            return put_to_gate(version, dataset, executor)


def check_start(name: str, run: str) -> None:
    """Refuse now what would otherwise fail only once the work is done."""
    registry.check_name(name)
    registry.check_name(run, "A run's name")
    environment.decoded_cache_bytes()
    environment.storage().check_writable()
    tracking.client()


def put_to_gate(version: registry.Version, dataset: DataSet, executor: Executor) -> Trained:
    verdict = gate.judge(version, dataset, executor)
    provenance = bundle.read_card(version.bundle()).provenance
    measured, evidence = provenance["metrics"], Evidence.of(provenance)
    return Trained(
        name=version.name,
        version=version.number,
        run_id=version.run_id,
        champion=registry.champion_of(version.name) == version,
        gate=verdict,
        metrics=measured.get("val") or measured.get("cv") or measured.get("train", {}),
        headline=evidence.headline if evidence else None,
        cross_validated=evidence.cross_validated if evidence else None,
    )


def _plan_workers(prepared: Prepared, workers: int | None) -> Workers:
    from cluster import capacity

    count = workers or capacity.default_workers(prepared.recipe.train.batch_size)
    check_workers(prepared, count)
    return capacity.plan_workers(count, "Training")
