"""What surrounds every command: a log for the libraries' chatter, and the exit codes."""

import contextlib
import datetime
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer

from cluster import console, environment, interruption, submitted_job
from kallos.errors import Refusal

FAILED, REFUSED, SOME_FAILED, INTERRUPTED = 1, 2, 3, 130
_LOGS_KEPT = 50
_LINES_SHOWN = 200


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        interruption.stop_as_on_ctrl_c()
        with chatter_to_log(command.__name__) as log:
            try:
                command(**arguments)
            except typer.Exit:
                raise
            except Refusal as refusal:
                console.say(f"Error: {refusal}")
                raise typer.Exit(REFUSED) from None
            except KeyboardInterrupt:
                console.say("Interrupted.")
                raise typer.Exit(INTERRUPTED) from None
            except Exception as error:
                traceback.print_exc()
                # On a cluster the log is on another machine, so show the cause here too.
                cause = "".join(traceback.format_exception_only(error)).strip().splitlines()[-12:]
                console.say("\n".join(cause))
                console.say(f"Kallos failed. The details are {_where_to_read(log)}")
                raise typer.Exit(FAILED) from None

    return run


def _where_to_read(log: Path) -> str:
    """A submitted job's log would die with its node."""
    if not submitted_job.is_submitted():
        return f"in {log}"
    sys.stderr.flush()
    try:
        return f"in {submitted_job.keep_log(log)}"
    except (Refusal, OSError):
        console.say("\n".join(log.read_text(errors="replace").splitlines()[-_LINES_SHOWN:]))
        return "above."


@contextlib.contextmanager
def chatter_to_log(command: str) -> Iterator[Path]:
    """Ray's C++ and child processes write straight to descriptors 1 and 2, so move those."""
    folder = environment.home() / "logs"
    folder.mkdir(exist_ok=True)
    for old in sorted(folder.glob("*.log"))[:-_LOGS_KEPT]:
        old.unlink(missing_ok=True)
    path = folder / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{command}-{os.getpid()}.log"
    with contextlib.ExitStack() as undo:
        log = undo.enter_context(path.open("ab"))
        for number, stream, terminal in (
            (1, sys.stdout, console.results),
            (2, sys.stderr, console.messages),
        ):
            stream.flush()
            real = os.fdopen(os.dup(number), "w", errors="backslashreplace")
            terminal.file = undo.enter_context(real)
            undo.callback(setattr, terminal, "file", None)
            undo.callback(os.dup2, real.fileno(), number)
            undo.callback(stream.flush)
            os.dup2(log.fileno(), number)
        yield path
