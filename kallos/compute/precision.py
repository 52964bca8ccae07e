"""When encoders may run in fp16. Heads and statistics never do."""

from typing import Literal

Precision = Literal["fp16", "fp32"]
PRECISIONS: tuple[Precision, ...] = ("fp16", "fp32")
# A CPU gains nothing from it.
FP16_DEVICES = ("cuda",)
# Scores must stay within 1% of the ratings' spread. The worst of a large collection moves about
# twice as far as the worst of the few rows that are checked.
MOST_FP16_ERROR = 0.005


def fp16_holds(error: float | None) -> bool:
    """None is for a model that was never checked."""
    return error is not None and error <= MOST_FP16_ERROR
