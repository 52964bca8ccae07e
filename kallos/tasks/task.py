"""The interface between a model family and the one training loop."""

import hashlib
import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kallos.compute.devices import upload
from kallos.data import preprocessing
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, stack
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics
from kallos.settings import Settings, TrainSettings
from kallos.tasks.context import BuildContext

_FAMILIES = "kallos.models"

# Larger batches' activations are too big for the allocator to reuse, and run a tenth slower.
_CPU_BATCH = 8


class Precomputed(ABC):
    """A column that frozen weights compute from the image alone, so it can be kept and reused."""

    def __init__(self, name: str, network: nn.Module, image_size: int, variant: object) -> None:
        self.name = name
        self.network = network.requires_grad_(False).eval()
        self.image_size = image_size
        # Whatever else, beside the weights and the pixels, decides the values.
        self.variant = variant

    @property
    def input_name(self) -> str:
        return f"{self.name}_pixels"

    @abstractmethod
    def compute(self, pixels: Tensor) -> np.ndarray:
        """One value a row, from uint8 [B, S, S, 3]."""

    def for_callers(self, rows: Rows) -> np.ndarray:
        """The column for rows that no cache holds."""
        return self(rows[self.input_name])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        device = next(self.network.parameters()).device
        self.network.eval()
        parts = upload(pixels, device).split(_CPU_BATCH if device.type == "cpu" else len(pixels))
        with torch.no_grad():
            return np.concatenate(list(map(self.compute, parts)))

    def cache_key(self) -> str:
        recipe = (type(self).__name__, self.variant, self.image_size, preprocessing.VERSION, "fp32")
        digest = hashlib.sha256(repr(recipe).encode())
        for weights in self.network.state_dict().values():
            digest.update(weights.cpu().contiguous().flatten().numpy())
        return digest.hexdigest()[:32]


class Task(nn.Module, ABC):
    """A model with its loss and its evaluation. A family's module names its task `TASK`."""

    settings_type: ClassVar[type[Settings]]
    selection_metric: ClassVar[str]
    needs_validation: ClassVar[bool] = True
    # True where a row without comments cannot be judged.
    needs_comments: ClassVar[bool] = False
    # Learning from a row's ratings or comments spoils it for testing. Pixels alone do not.
    learns_from_people: ClassVar[bool] = True

    preprocessing: Preprocessing

    def __init__(self, settings: Any, context: BuildContext) -> None:
        super().__init__()
        self.settings = settings
        self.documents = context.documents
        self.precomputed: list[Precomputed] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel between processes as a bundle does. transformers' modules cannot be pickled."""
        weights = {key: value.cpu().numpy() for key, value in self.state_dict().items()}
        settings = self.settings.model_dump(mode="json")
        return rebuild_task, (self.family, settings, self.documents, weights)

    @property
    def family(self) -> str:
        return type(self).__module__.removeprefix(f"{_FAMILIES}.").partition(".")[0]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, values: np.ndarray) -> Tensor:
        return upload(values, self.device)

    def collate(self, prepared: Sequence[dict[str, Any]]) -> Rows:
        """A caller's rows as a batch, with the precomputed columns."""
        rows = stack(prepared)
        for column in self.precomputed:
            rows[column.name] = column.for_callers(rows)
        return rows

    @abstractmethod
    def forward(self, rows: Rows) -> Tensor:
        """Each row's loss [B]."""

    @abstractmethod
    def evaluate_batch(self, rows: Rows) -> Rows:
        """A few numbers a row, which `metrics` turns into metrics once all rows are in."""

    @abstractmethod
    def metrics(self, evaluated: Rows) -> Metrics: ...

    @property
    def objective(self) -> str:
        """What the metrics measure. Two models can be compared only if theirs are the same."""
        return f"a {self.family} model"

    def baseline(self, evaluated: Rows) -> Metrics:
        """The metrics of a method that learns nothing."""
        return {}

    def fit(self, batches: Callable[[], Iterable[Rows]]) -> Metrics:
        """Solve what needs no gradients, on `train`, once the precomputed columns exist."""
        return {}

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        """Vary training rows. Chance comes from `rows["seed"]`, so any worker draws the same."""
        return rows

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        """Those that learn at `train.encoder_rate_factor`."""
        return ()

    def fixed_shape_parts(self) -> Iterable[nn.Module]:
        """Those that `train.compile` compiles. Text would be compiled again for each length."""
        return [part for name, part in self.named_children() if name == "encoder"]

    def calibrate(self, evaluated: Rows) -> None:
        """Learn from the best epoch's assessment of `val` what the bundle needs."""

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        """What to show of a finished run, from a few rows and the assessment of `val`."""
        return {}


def task_type(family: str) -> type[Task]:
    modules = pkgutil.iter_modules(importlib.import_module(_FAMILIES).__path__)
    families = sorted(module.name for module in modules if module.ispkg)
    if family not in families:
        raise Refusal(f"There is no task {family!r}. The tasks are {', '.join(families)}.")
    return importlib.import_module(f"{_FAMILIES}.{family}").TASK


def rebuild_task(
    family: str, settings: dict[str, Any], documents: dict[str, Any], weights: dict[str, Any] | None
) -> Task:
    """On the CPU, ready to predict. Without weights, for a task that is part of another."""
    kind = task_type(family)
    # The first, random weights must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        task = kind(kind.settings_type.model_validate(settings), BuildContext(documents))
    if weights is not None:
        task.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    return task.eval()
