"""What the training loop tells whoever watches it."""

from dataclasses import dataclass

from kallos.evaluation.metrics import Metrics


@dataclass(frozen=True)
class Resumed:
    step: int


@dataclass(frozen=True)
class MicroBatchFitted:
    rows: int


@dataclass(frozen=True)
class StepEnded:
    step: int
    loss: float
    lr: float


@dataclass(frozen=True)
class EpochEnded:
    epoch: int
    # By stage: `train`, and `val` where there is one.
    metrics: Metrics


Event = Resumed | MicroBatchFitted | StepEnded | EpochEnded
