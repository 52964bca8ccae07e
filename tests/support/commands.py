"""The command line: in this process where it needs no Ray, else as a process of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from pipelines.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Outcome(stopped.value.code, *capfd.readouterr())

    return run


def _heed_signals():
    """A shell's background job ignores Ctrl-C, and nohup a hang-up. Children would inherit that."""
    for ignored in (signal.SIGINT, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_DFL)


class Background:
    """A process in a group of its own, which the end of the block stops."""

    def __init__(self, *command, environment=None, cwd=None):
        self._files = [tempfile.NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=environment,
            cwd=cwd,
            stdout=self._files[0],
            stderr=self._files[1],
            process_group=0,
            preexec_fn=_heed_signals,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def out(self):
        return Path(self._files[0].name).read_text(errors="replace")

    @property
    def err(self):
        return Path(self._files[1].name).read_text(errors="replace")

    def wait_for(self, text, seconds=300):
        def has_said_it():
            alive = self.process.poll() is None
            said = self.out + self.err
            assert alive or text in said, f"it ended without {text!r}:\n{said}"
            return text in said

        eventually(has_said_it, seconds, lambda: self.out + self.err)

    def finish(self, seconds=800):
        return Outcome(self.process.wait(seconds), self.out, self.err)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish(120)

    def descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def titled(self, title):
        found = []
        for process in self.descendants():
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    found.append(process)
        return found

    def stop(self, how=signal.SIGTERM):
        descendants = self.descendants()
        if self.process.poll() is None:
            self.process.send_signal(how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def assert_all_end(processes):
    def still_running():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        return processes

    eventually(lambda: not still_running(), 30, lambda: str(still_running()))


def program(name):
    return Path(sys.executable).with_name(name)


def start_kallos(*arguments, **options):
    return Background(program("kallos"), *arguments, **options)


def run_kallos(*arguments, **options):
    with start_kallos(*arguments, **options) as command:
        return command.finish()


def eventually(condition, seconds=120, explain=str):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"it did not happen in {seconds} s. {explain()}"
        time.sleep(0.2)
    return found
