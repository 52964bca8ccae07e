"""The interface between a model family and everything that trains or runs it."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kallos.compute.devices import upload
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows
from kallos.errors import Refusal
from kallos.evaluation.evidence import CurvePoint
from kallos.evaluation.metrics import Metrics
from kallos.settings import ModelSettings, TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed

_FAMILIES = "kallos.models"
# Reads the training rows, in the same order each time.
Batches = Callable[[], Iterable[Rows]]


@dataclass(frozen=True)
class SpoiledCopies:
    """The precomputed columns of spoiled copies of training rows, and of each one's original."""

    copies: Rows
    originals: Rows


@dataclass(frozen=True)
class CrossValidation:
    """What a fit in closed form has learned of its own quality."""

    # As `Task.evaluate` gives them: each training row, predicted by a fit that never saw it.
    held_out: Rows
    learning_curve: list[CurvePoint]
    # What the fit chose, to be logged.
    settings: dict[str, float]


class Task(nn.Module, ABC):
    """A model with its loss and its evaluation. A family's module names its task `TASK`."""

    settings_type: ClassVar[type[ModelSettings]]
    # The metric that chooses between epochs, trials and versions.
    selection_metric: str
    # False where `fit` solves the whole model in closed form, and no loop follows it.
    learns_by_gradient: ClassVar[bool] = True
    needs_validation: ClassVar[bool] = True
    # True where a row without comments cannot be judged.
    needs_comments: ClassVar[bool] = False
    # Learning from a row's ratings or comments spoils it for testing. Pixels alone do not.
    learns_from_people: ClassVar[bool] = True

    preprocessing: Preprocessing
    # The people whose own scores it can give.
    raters: tuple[str, ...] = ()
    # True where `fit` needs spoiled copies.
    learns_flaws = False

    def __init__(self, settings: Any, context: BuildContext) -> None:
        super().__init__()
        self.settings = settings
        self.documents = context.documents
        self.precomputed: list[Precomputed] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel between processes as a bundle does. transformers' modules cannot be pickled."""
        weights = {key: value.cpu().numpy() for key, value in self.state_dict().items()}
        settings = self.settings.model_dump(mode="json")
        return _from_arrays, (self.family, settings, self.documents, weights)

    @property
    def family(self) -> str:
        return type(self).__module__.removeprefix(f"{_FAMILIES}.").partition(".")[0]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def loop_columns(self) -> list[Precomputed]:
        """The columns that the training loop reads, where `fit` and callers read `precomputed`."""
        return self.precomputed

    def tensor(self, values: np.ndarray) -> Tensor:
        return upload(values, self.device)

    def collate(self, rows: Rows) -> Rows:
        """The batch with any precomputed column that it lacks."""
        lacking = (column for column in self.precomputed if column.name not in rows)
        return rows | {column.name: column.for_callers(rows) for column in lacking}

    def forward(self, rows: Rows) -> Tensor:
        """Each row's loss [B], for a task that learns by gradient."""
        raise NotImplementedError

    def evaluate(self, rows: Rows) -> Rows:
        """`evaluate_batch` without gradients, and with the columns that tell the rows apart."""
        with torch.no_grad():
            return self.evaluate_batch(rows) | {"key": rows["key"], "group": rows["group"]}

    @abstractmethod
    def evaluate_batch(self, rows: Rows) -> Rows:
        """A few numbers a row, which `metrics` turns into metrics once all rows are in."""

    @abstractmethod
    def metrics(self, evaluated: Rows) -> Metrics: ...

    def main_metric(self, evaluated: Rows) -> str:
        """What `selection_value` measures on these rows, which may be of another data set."""
        return self.selection_metric

    def selection_value(self, evaluated: Rows) -> float:
        return self.metrics(evaluated)[self.selection_metric]

    def baseline(self, evaluated: Rows) -> Metrics:
        """The metrics of a method that learns nothing."""
        return {}

    def chance(self, evaluated: Rows) -> float:
        """The selection metric of a model that has learned nothing."""
        return self.baseline(evaluated)[self.selection_metric]

    @property
    def objective(self) -> str:
        """What the metrics measure, in words."""
        return f"a {self.family} model"

    def is_comparable_with(self, other: "Task") -> bool:
        """Whether both answer the same question, so that one could take the other's place."""
        return self.objective == other.objective

    def fit(
        self, labels: Rows, batches: Batches, spoiled: SpoiledCopies | None = None
    ) -> CrossValidation | None:
        """Solve what needs no gradients, once the precomputed columns exist.

        `labels` has every training row's key, group and ratings, and `by_rater` for a task that
        has `raters`. `batches` reads the whole rows, in the same order.
        """
        return None

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        """Vary training rows. Draws come from `rows["seed"]`, so any worker makes the same."""
        return rows

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        """The parameters that learn at `train.encoder_rate_factor`."""
        return ()

    def fixed_shape_parts(self) -> Iterable[nn.Module]:
        """The modules that `train.compile` compiles. Text would recompile for each length."""
        return [part for name, part in self.named_children() if name == "encoder"]

    def calibrate(self, evaluated: Rows) -> None:
        """Set the intervals from the best epoch's evaluation of `val`."""

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        """What to show of a finished run, from a few rows and the evaluation of `val`."""
        return {}


def task_type(family: str) -> type[Task]:
    modules = pkgutil.iter_modules(importlib.import_module(_FAMILIES).__path__)
    families = sorted(module.name for module in modules if module.ispkg)
    if family not in families:
        raise Refusal(f"There is no task {family!r}. The tasks are {', '.join(families)}.")
    return importlib.import_module(f"{_FAMILIES}.{family}").TASK


def rebuild_task(
    family: str,
    settings: dict[str, Any],
    documents: dict[str, Any],
    weights: dict[str, Tensor] | None,
) -> Task:
    """The stored task on the CPU. A submodel passes no weights: its owner loads them."""
    kind = task_type(family)
    # Building the task must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]), _ZerosForRandomWeights():
        task = kind(kind.settings_type.model_validate(settings), BuildContext(documents))
    if weights is not None:
        task.load_state_dict(weights)
    return task.eval()


def _from_arrays(
    family: str, settings: dict[str, Any], documents: dict[str, Any], arrays: dict[str, np.ndarray]
) -> Task:
    """Ray shares arrays between a node's processes, where it would copy tensors."""
    weights = {key: torch.tensor(values) for key, values in arrays.items()}
    return rebuild_task(family, settings, documents, weights)


class _ZerosForRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced takes most of the time to load a model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in ("uniform_", "normal_", "kaiming_uniform_"):
            return func(*args, **kwargs)
        weights = args[0] if args else kwargs["tensor"]
        weights.detach().zero_()
        return weights
