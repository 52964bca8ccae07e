"""Resume state: where a run stands, its latest weights, and its best so far."""

import copy
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from kallos.data.rows import Rows
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics
from kallos.tasks.precomputed import weights_digest
from kallos.tasks.task import Task

PROGRESS = "progress.json"


@dataclass
class Progress:
    epoch: int = 0
    step: int = 0
    step_in_epoch: int = 0
    loss_in_epoch: float = 0
    epochs_without_gain: int = 0
    plateaus: int = 0
    finished: bool = False
    best_value: float | None = None
    best_epoch: int = 0
    best_metrics: Metrics = field(default_factory=dict)
    # A checkpoint leaves out the frozen weights, and fits only a task that has the same.
    frozen_digest: str | None = None


@dataclass
class Best:
    weights: dict[str, Tensor]
    # That epoch's evaluation of `val`. Empty where there is no `val`.
    evaluated: Rows


def changing_weights(task: Task) -> dict[str, Tensor]:
    """A copy of all that training can change. Frozen encoders would only swell a checkpoint."""
    frozen = _frozen_weights(task)
    return {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in task.state_dict().items()
        if name not in frozen
    }


def frozen_digest(task: Task) -> str:
    return weights_digest(_frozen_weights(task).values())


@dataclass(frozen=True)
class Snapshot:
    """A checkpoint's contents, which later steps leave as they are."""

    progress: Progress
    best: Best | None
    # The weights and the optimiser's state. A finished run needs neither.
    latest: tuple[dict[str, Tensor], dict[str, Any]] | None

    @classmethod
    def of(
        cls, task: Task, optimiser: torch.optim.Optimizer, progress: Progress, best: Best | None
    ) -> Self:
        progress = copy.deepcopy(progress)
        if progress.finished:
            return cls(progress, best, None)
        is_at_best = progress.epoch == progress.best_epoch and not progress.step_in_epoch
        weights = best.weights if best and is_at_best else changing_weights(task)
        state = optimiser.state_dict()
        state["state"] = {
            number: {name: value.to("cpu", copy=True) for name, value in moments.items()}
            for number, moments in state["state"].items()
        }
        return cls(progress, best, (weights, state))

    def write(self, folder: Path) -> None:
        (folder / PROGRESS).write_text(json.dumps(asdict(self.progress)))
        if self.latest:
            weights, optimiser_state = self.latest
            save_file(weights, folder / "latest.safetensors")
            torch.save(optimiser_state, folder / "optimiser.pt")
        if self.best:
            save_file(self.best.weights, folder / "best.safetensors")
            columns = self.best.evaluated.items()
            plain = {k: v.astype(str) if v.dtype == object else v for k, v in columns}
            np.savez(folder / "best_assessed.npz", allow_pickle=False, **plain)


def restore(folder: Path, task: Task, optimiser: torch.optim.Optimizer) -> None:
    _load_weights(folder, task, load_file(folder / "latest.safetensors"))
    state = torch.load(folder / "optimiser.pt", map_location="cpu", weights_only=True)
    optimiser.load_state_dict(state)


def read_progress(folder: Path) -> Progress:
    return parse_progress((folder / PROGRESS).read_bytes())


def parse_progress(text: bytes) -> Progress:
    return Progress(**json.loads(text))


def read_best(folder: Path) -> Best | None:
    if not (folder / "best.safetensors").exists():
        return None
    weights = {key: value.clone() for key, value in load_file(folder / "best.safetensors").items()}
    with np.load(folder / "best_assessed.npz") as evaluated:
        return Best(weights, dict(evaluated))


def adopt_best(folder: Path, task: Task) -> Rows:
    """Give the task its best weights, calibrated on their evaluation of `val`, and return that."""
    best = read_best(folder)
    assert best is not None, "a finished run has a best epoch"
    _load_weights(folder, task, best.weights)
    task.eval()
    if best.evaluated:
        task.calibrate(best.evaluated)
    return best.evaluated


def _frozen_weights(task: Task) -> dict[str, Tensor]:
    return {name: value for name, value in task.named_parameters() if not value.requires_grad}


def _load_weights(folder: Path, task: Task, changing: dict[str, Tensor]) -> None:
    if read_progress(folder).frozen_digest not in (None, frozen_digest(task)):
        raise Refusal(
            "The checkpoint was trained on other frozen weights than the model's parts now have. "
            "Choose another --run."
        )
    task.load_state_dict(_frozen_weights(task) | changing)
