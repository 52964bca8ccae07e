"""A run's steps and seeds, on which the loop and its feed must agree."""

import math

from kallos.data.rows import stable_number
from kallos.settings import TrainSettings


def total_steps(settings: TrainSettings, train_rows: int, workers: int) -> int:
    steps = settings.epochs * steps_an_epoch(settings, train_rows, workers)
    return min(steps, settings.max_steps or steps)


def steps_an_epoch(settings: TrainSettings, train_rows: int, workers: int) -> int:
    return math.ceil((train_rows // workers) / (settings.batch_size // workers))


def epoch_seed(settings: TrainSettings, epoch: int) -> int:
    return stable_number(settings.seed, epoch) % 2**32
