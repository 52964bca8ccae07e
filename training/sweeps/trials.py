"""A sweep's trials. Each is a record in storage and a child MLflow run, so a sweep can resume."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cluster.storage import Location
from kallos.evaluation.metrics import Metrics, higher_is_better
from training.record import RunRecord

Status = Literal["unfinished", "finished", "stopped", "failed"]
_MLFLOW_STATUS = {
    "unfinished": "KILLED",
    "finished": "FINISHED",
    "stopped": "KILLED",
    "failed": "FAILED",
}


class Trial(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    number: int
    params: dict[str, Any]
    # The params as Optuna has them, where a choice is its position.
    point: dict[str, Any]
    # `stopped` is by ASHA.
    status: Status = "unfinished"
    # What the trial is judged on: cross-validation where the task has it, else `val`.
    metrics: Metrics = {}
    # By epoch, the best value so far, on which ASHA judged it.
    standings: dict[int, float] = {}
    # The last checkpoint's folder. None for a task that is fitted in closed form.
    checkpoint: str | None = None
    error: str | None = None
    run_id: str | None = None

    def value(self, metric: str) -> float | None:
        value = self.metrics.get(metric)
        return None if value is None or math.isnan(value) else value


@dataclass(frozen=True)
class Ledger:
    model: str
    run: str
    sweep: RunRecord

    def trials(self) -> list[Trial]:
        files = (file for file in self._folder.files() if file.name.endswith(".json"))
        return [Trial.model_validate_json(file.read()) for file in files]

    def record_of(self, trial: Trial) -> RunRecord:
        name = f"{self.run}/trial-{trial.number}"
        return RunRecord.open(self.model, name, trial.params, parent=self.sweep.tracked.id)

    def begin(self, trial: Trial) -> None:
        # Before its run exists, so that no run is left without a record of its settings.
        trial.status, trial.error = "unfinished", None
        self.save(trial)
        tracked = self.record_of(trial).tracked
        tracked.start()
        trial.run_id = tracked.id
        self.save(trial)

    def end(self, trial: Trial, status: Status) -> None:
        trial.status = status
        tracked = self.record_of(trial).tracked
        tracked.set_tags({"trial_status": status} | ({"error": trial.error} if trial.error else {}))
        tracked.end(_MLFLOW_STATUS[status])
        self.save(trial)

    def save(self, trial: Trial) -> None:
        (self._folder / f"{trial.number:05}.json").write(trial.model_dump_json().encode())

    @property
    def _folder(self) -> Location:
        return self.sweep.folder / "trials"


def judged_on(measured: Metrics) -> Metrics:
    return measured.get("cv") or measured.get("val") or measured.get("train", {})


def ranked(trials: list[Trial], metric: str) -> list[Trial]:
    """Finished trials first, and the best of them first."""
    sign = -1 if higher_is_better(metric) else 1

    def standing(trial: Trial) -> tuple[bool, bool, float]:
        value = trial.value(metric)
        return value is None, trial.status != "finished", sign * (value or 0)

    return sorted(trials, key=standing)
