"""The champion gate: a new version takes the alias only by beating its holder on fair rows."""

import numpy as np

from cluster import registry, tracking
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos import bundle
from kallos.data.rows import count, take
from kallos.errors import Refusal
from kallos.evaluation.metrics import improves
from kallos.predictor import Predictor
from pipelines.jobs.evaluate import assess_bundle
from pipelines.output.tables import number
from training.preparation import check_inputs

FEWEST_ROWS = 20
# Rounding differs a little between batches and devices.
_TIE = 1e-6
_VERDICT = "gate"


def judge(version: registry.Version, dataset: DataSet, executor: Executor) -> str:
    """Returns what was decided, and why."""
    run = tracking.Run(version.run_id)
    # A run is judged once, or running it again could undo a roll-back.
    if (verdict := run.tags().get(_VERDICT)) is None:
        wins, verdict = _compare(version, dataset, run, executor)
        if wins:
            registry.crown(version)
        run.set_tags({_VERDICT: verdict})
    say(verdict)
    return verdict


def promote(name: str, version_number: int) -> str:
    registry.check_name(name)
    version = registry.resolve(f"{name}/{version_number}")
    bundle.read_card(version.bundle())
    before = registry.champion_of(name)
    registry.crown(version)
    return f"{version} is the champion" + (f", in place of {before}." if before else ".")


def _compare(
    version: registry.Version, dataset: DataSet, run: tracking.Run, executor: Executor
) -> tuple[bool, str]:
    champion = registry.champion_of(version.name)
    if champion in (None, version):
        return True, f"{version} is the champion, as there was none."
    assert champion is not None
    try:
        metric, rows, old, new = _measure_both(champion, version, dataset, executor)
    except Refusal as reason:
        override = f"kallos promote {version.name} {version.number}"
        return False, f"{champion} stays champion. {reason} To override: {override}"
    run.log_metrics({_VERDICT: {"rows": rows, f"champion_{metric}": old, f"new_{metric}": new}})
    figures = (
        f"On {rows} val rows that neither trained on, {metric} is {number(new)} for {version} "
        f"and {number(old)} for {champion}."
    )
    if abs(new - old) <= _TIE:
        return False, f"{champion} stays champion on a tie. {figures}"
    if improves(metric, new, old):
        return True, f"{version} is the new champion. {figures}"
    return False, f"{champion} stays champion. {figures}"


def _measure_both(
    champion: registry.Version, challenger: registry.Version, dataset: DataSet, executor: Executor
) -> tuple[str, int, float, float]:
    folders = [champion.bundle(), challenger.bundle()]
    predictors = [Predictor(folder, "cpu") for folder in folders]
    old, new = (predictor.task for predictor in predictors)
    if old.objective != new.objective:
        raise Refusal(f"It is for {old.objective}, and {challenger} is for {new.objective}.")
    check_inputs(old, dataset, "It")
    seen = bundle.read_seen(folders[0]) | bundle.read_seen(folders[1])
    rows = dataset.select("val", without=seen.trained_on(new.learns_from_people))
    if len(rows) < FEWEST_ROWS:
        raise Refusal(
            f"Only {len(rows)} val rows are new to both, and a comparison needs {FEWEST_ROWS}."
        )
    assessments = [assess_bundle(predictor, rows, executor) for predictor in predictors]
    failed = [position for assessment in assessments for position in assessment.failures]
    shared = [take(one.rows, ~np.isin(one.rows["position"], failed)) for one in assessments]
    metric = new.selection_metric
    return metric, count(shared[0]), old.metrics(shared[0])[metric], new.metrics(shared[1])[metric]
