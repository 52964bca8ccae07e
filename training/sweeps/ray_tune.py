"""A sweep on Ray Tune: Optuna proposes, ASHA stops, and each trial drives a Ray Train run."""

import json
import math
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.search import Searcher

from cluster import environment
from cluster.capacity import Workers
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos.errors import Refusal
from kallos.evaluation.metrics import higher_is_better
from training.parts import Parts
from training.preparation import prepare
from training.run import Run
from training.sweeps.asha import LedgerAsha
from training.sweeps.search_space import Range, Sweep
from training.sweeps.trials import Ledger, Status, Trial, judged_on

_MOST_ERROR_CHARACTERS = 500
# Optuna's default of ten would leave a small sweep wholly random.
_RANDOM_TRIALS = 5


def run_trials(
    sweep: Sweep,
    dataset: DataSet,
    parts: Parts,
    ledger: Ledger,
    metric: str,
    workers: Workers,
    at_once: int,
) -> None:
    """Run the trials that the ledger does not show as finished or stopped."""
    searcher = _LedgerSearcher(sweep, ledger, metric)
    if not searcher.remaining:
        return
    os.environ.update(
        # Tune would answer Ctrl-C by returning as though the sweep had finished.
        TUNE_DISABLE_SIGINT_HANDLER="1",
        # Only the reports at which a trial may be stopped hold ASHA's metric.
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    )
    scheduler = sweep.asha and LedgerAsha(sweep.asha, ledger, metric, searcher.trial_of)
    folder, trainable = ledger.sweep.folder, _trial_function(sweep, dataset, parts, ledger, workers)
    if sweep.trains_in_trial(workers.count):
        resources = {"CPU": workers.cpus, "GPU": _share(sweep.trials_per_gpu) * workers.gpus}
        trainable = tune.with_resources(trainable, resources)
    try:
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=searcher.remaining,
                max_concurrent_trials=at_once,
                # A trial on Ray Train stops only with its process.
                reuse_actors=workers.count == 1,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=folder.path,
                storage_filesystem=folder.filesystem_for_trees,
                # For a trial whose own node is lost. It goes on from its checkpoint.
                failure_config=tune.FailureConfig(max_failures=sweep.recipe.train.retries),
                verbose=0,
            ),
        ).fit()
    finally:
        # An interrupted trial's process is killed, so only this one can end its MLflow run.
        for trial in ledger.trials():
            if trial.status == "unfinished":
                ledger.end(trial, "unfinished")


def _share(trials_per_gpu: int) -> float:
    """Rounded down, so that the shares fit."""
    return math.floor(1000 / trials_per_gpu) / 1000


def _trial_function(
    sweep: Sweep, dataset: DataSet, parts: Parts, ledger: Ledger, workers: Workers
) -> Callable[[dict[str, Any]], None]:
    variables, folder = environment.for_workers(), Path.cwd()
    variables[environment.GPUS] = str(workers.count * workers.gpus)
    # How long Tune waits for a stopped trial's last checkpoint, before it starts the next trial.
    variables["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "600"
    in_trial, address = sweep.trains_in_trial(workers.count), environment.ray_address()

    def trial(config: dict[str, Any]) -> None:
        os.environ.update(variables)
        if in_trial:
            # It computes any frozen features itself. Ray's actors would wait for what it holds.
            os.environ.pop("RAY_ADDRESS", None)
        elif address:
            os.environ["RAY_ADDRESS"] = address
        if folder.is_dir():
            # The recipe's paths are the user's.
            os.chdir(folder)
        own = Trial.model_validate_json(config["trial"])
        try:
            prepared = prepare(sweep.recipe.with_values(own.params), dataset, parts)
            with Executor() as executor:
                run = Run.fit(ledger.record_of(own), prepared, executor)
            last = None
            if in_trial:
                last = run.run_loop_in_trial(workers, tune.report)
            elif prepared.task.learns_by_gradient:
                last = run.run_loop(workers, [TuneReportCallback()])
            measured = json.dumps(run.measured(last))
            outcome = {"measured": measured, "checkpoint": last and last.uri, "finished": True}
        except Exception as error:
            traceback.print_exc()
            cause = error if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
            outcome = {"failure": str(cause).strip()[-_MOST_ERROR_CHARACTERS:]}
            if in_trial and not isinstance(error, Refusal):
                # Tune tries again in a new process, as this one's GPU may be left unusable.
                # Any other trial's workers have had their retries from Ray Train.
                tune.report(outcome)
                raise
        tune.report(outcome)

    return trial


class _LedgerSearcher(Searcher):
    """Hands out what an earlier run left undone, then new points from Optuna."""

    def __init__(self, sweep: Sweep, ledger: Ledger, metric: str) -> None:
        super().__init__()
        self.sweep, self.ledger, self.judged_by = sweep, ledger, metric
        earlier = ledger.trials()
        self.undone = [trial for trial in earlier if trial.status in ("unfinished", "failed")]
        self.next_number = len(earlier)
        self.remaining = len(self.undone) + sweep.trials - len(earlier)
        self.running: dict[str, tuple[Trial, Any]] = {}
        self.distributions = {key: _distribution(span) for key, span in sweep.space.items()}
        sampler = optuna.samplers.TPESampler(
            # With the same seed, a resumed sweep would draw its first points again.
            seed=(sweep.recipe.train.seed + len(earlier)) % 2**32,
            n_startup_trials=_RANDOM_TRIALS,
            constant_liar=True,
        )
        direction = "maximize" if higher_is_better(metric) else "minimize"
        self.study = optuna.create_study(sampler=sampler, direction=direction)
        for trial in earlier:
            if trial not in self.undone:
                self._tell(self._ask(trial.point), trial)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        if self.undone:
            trial = self.undone.pop(0)
            asked = self._ask(trial.point)
        else:
            asked = self._ask(self.sweep.grid_cell(self.next_number))
            self.next_number += 1
            params = {
                key: options[value] if (options := self.sweep.space[key].options) else value
                for key, value in asked.params.items()
            }
            trial = Trial(number=self.next_number, params=params, point=asked.params)
        self.ledger.begin(trial)
        self.running[trial_id] = trial, asked
        say(f"Trial {trial.number}/{self.sweep.trials}: {describe_params(trial.params)}")
        return {"trial": trial.model_dump_json()}

    def trial_of(self, trial_id: str) -> Trial:
        return self.running[trial_id][0]

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.trial_of(trial_id).error = result.get("failure")

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, asked = self.running.pop(trial_id)
        result = result or {}
        trial.error = (trial.error or "its process kept dying") if error else result.get("failure")
        trial.metrics = {} if trial.error else judged_on(json.loads(result.get("measured", "{}")))
        trial.checkpoint = result.get("checkpoint")
        status: Status = "finished" if result.get("finished") else "stopped"
        status = "failed" if trial.error else status
        self.ledger.end(trial, status)
        self._tell(asked, trial)
        value = trial.value(self.judged_by)
        outcome = (
            trial.error or f"{self.judged_by} {'undefined' if value is None else f'{value:.4f}'}"
        )
        say(f"Trial {trial.number} {status}: {outcome}")

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the state."""
        Path(checkpoint_path).touch()

    def _ask(self, fixed: dict[str, Any]) -> Any:
        self.study.enqueue_trial(fixed)
        return self.study.ask(self.distributions)

    def _tell(self, asked: Any, trial: Trial) -> None:
        value = trial.value(self.judged_by)
        self.study.tell(asked, value, optuna.trial.TrialState.FAIL if value is None else None)


def describe_params(params: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in params.items()
    )


def _distribution(span: Range) -> Any:
    if span.options:
        return optuna.distributions.CategoricalDistribution(range(len(span.options)))
    if span.integer:
        return optuna.distributions.IntDistribution(*span.integer)
    return optuna.distributions.FloatDistribution(*span.ends or (), log=bool(span.loguniform))
