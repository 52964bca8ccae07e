"""Measuring, and what a case reports."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    case: str
    baseline: str
    kallos: str
    ratio: float
    # A figure with neither is for information.
    at_least: float | None = None
    at_most: float | None = None

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}: {'reached' if self.ratio >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}: {'reached' if self.ratio <= self.at_most else 'MISSED'}"
        return "–"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians_in_turn(rounds: int, *works: Callable[[], object]) -> list[float]:
    """In turn, so that a busy moment on the machine falls on every side alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def ms(time_taken: float) -> str:
    return f"{1000 * time_taken:,.0f} ms"
