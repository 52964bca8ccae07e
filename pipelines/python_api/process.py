"""Calling a function in a new process, which shows its progress here and ends when we do."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cluster import environment
from kallos.errors import or_raise

T = TypeVar("T")
_PROJECT = Path(__file__).parents[2]


def call(function: Callable[..., T], *arguments: Any, gpus: int | None = None) -> T:
    path = filter(None, (str(_PROJECT), os.environ.get("PYTHONPATH")))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(path), "PYTHONIOENCODING": "utf-8"}
    variables |= {} if gpus is None else {environment.GPUS: str(gpus)}
    with tempfile.TemporaryDirectory(prefix="kallos-") as scratch:
        asked, answered = Path(scratch, "asked"), Path(scratch, "answered")
        asked.write_bytes(pickle.dumps((function, arguments)))
        # -P keeps a user's `training.py` in the current folder from hiding our package.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __package__, asked, answered],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Otherwise Ctrl-C would reach it twice, and the second would cut its cleaning short.
            start_new_session=True,
        ) as child:
            _relay_until_it_ends(child)
        if not answered.exists():
            raise RuntimeError(f"Kallos's process ended with code {child.returncode}.")
        return or_raise(pickle.loads(answered.read_bytes()))


def _relay_until_it_ends(child: subprocess.Popen[bytes]) -> None:
    """A notebook shows only what goes through its own `sys.stderr`."""
    assert child.stdout
    try:
        for line in child.stdout:
            print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
    except BaseException:
        child.terminate()
        child.stdout.read()
        raise
    finally:
        child.wait()
