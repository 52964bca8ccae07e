"""Messages and progress for the person waiting, on standard error."""

import contextlib
import datetime
import functools
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

# Paths, comments and column names are users' text, so nothing is read as markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    messages.print(message)


@functools.cache
def say_why_on_the_cpu(reason: str) -> None:
    """Once, however many of a command's jobs find it out."""
    say(f"Running on the CPU, because torch cannot use the GPU: {reason}")


@contextlib.contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. A log gets a line now and then instead."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        "left",
    )
    bar = progress.Progress(
        *columns,
        console=messages,
        transient=True,
        disable=not messages.is_terminal,
        speed_estimate_period=300,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(label, total=total)
    (task,) = bar.tasks
    last_line = time.monotonic()

    def show(done: int) -> None:
        nonlocal last_line
        bar.update(task.id, completed=done)
        due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
        if due and bar.disable and task.time_remaining:
            say(f"{label}: {done}/{total}, {datetime.timedelta(seconds=task.time_remaining)} left")
            last_line = time.monotonic()

    with bar:
        yield show
