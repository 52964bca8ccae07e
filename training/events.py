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
    # What a sweep may stop the run on. Empty once the run has ended, or without `val`.
    standing: Metrics


Event = Resumed | MicroBatchFitted | StepEnded | EpochEnded
