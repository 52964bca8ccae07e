"""The errors that a user can mend, and those of a single row."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Refusal(ValueError):
    """A mistake in the input. The message names the cause and is shown without a traceback."""


class TooLarge(Refusal):
    """Input past a stated limit."""


class ModelFailure(RuntimeError):
    """The model broke on one row. The others in its batch have their results."""


def attempt(work: Callable[..., T], *arguments: Any) -> T | Refusal:
    """For one input of many, whose refusal must not stop the others."""
    try:
        return work(*arguments)
    except Refusal as refusal:
        # Its traceback would keep the input's bytes alive.
        return type(refusal)(str(refusal))


def or_raise(outcome: T | Exception) -> T:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def check_format_version(what: str, found: object, supported: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise Refusal(f"{what} has no valid format_version.")
    if found > supported:
        raise Refusal(
            f"{what} has format version {found}, and this Kallos reads up to version {supported}. "
            "Upgrade Kallos to open it."
        )
