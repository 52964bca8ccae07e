"""Following a guide: its fenced commands and Python code run in order, as they are written.

Nothing is changed but the encoder that `train` starts from, which is random and needs no network.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest

import kallos
from tests.support.commands import Background, program
from tests.support.models import RANDOM_ENCODER
from tests.support.pictures import tinted

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
PHOTOS = 30
# What the guides take for granted, once the first is done.
FIRST_TRAINING = "kallos train --data ratings.csv --scale 1 10 --name photos"


def blocks_in(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.M)


def lines_of(script):
    lines = map(str.strip, script.replace("\\\n", "").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


@dataclass
class Reader:
    cli: object
    # Ends what was started with `&`.
    running: contextlib.ExitStack
    settings: dict = field(default_factory=RANDOM_ENCODER.copy)
    # What the Python blocks have defined, and what each command printed.
    names: dict = field(default_factory=dict)
    printed: dict = field(default_factory=dict)

    def follow(self, guide, skip=(), replace=None):
        """Leaves out the commands and Python blocks that hold any of the texts in `skip`.

        `replace` is for what a test cannot share with the machine, such as a port.
        """
        page = GUIDES / f"{guide}.md"
        for language, text in blocks_in(page):
            for written, used in (replace or {}).items():
                text = text.replace(written, used)
            for step in {"sh": lines_of(text), "python": [text]}.get(language, ()):
                if any(unwanted in step for unwanted in skip):
                    continue
                if language == "sh":
                    self.run(step)
                else:
                    exec(compile(step, page.name, "exec"), self.names)
        return self

    def run(self, line):
        """`kallos` runs in this process, and anything else in a shell. It must succeed."""
        program, *arguments = shlex.split(line, comments=True)
        if line.endswith("&"):
            self.running.enter_context(Background("sh", "-c", line[:-1]))
        elif program == "kallos":
            if arguments[0] == "train":
                arguments += [f"--set={key}={value}" for key, value in self.settings.items()]
            done = self.cli(*arguments)
            assert done.code == 0, f"{line}\n{done.err}"
            self.printed[line] = done.out
        else:
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            self.printed[line] = done.stdout
        return self


def write_shoot(folder):
    """shoot/0.jpg onwards, and a table that rates them by redness, which any encoder can learn."""
    (folder / "shoot").mkdir()
    lines = ["image,score"]
    for number in range(PHOTOS):
        picture, redness = tinted(number)
        picture.save(folder / (name := f"shoot/{number}.jpg"))
        lines.append(f"{name},{1 + 9 * redness:.1f}")
    (table := folder / "ratings.csv").write_text("\n".join(lines))
    return table


@pytest.fixture
def reader(cli, home, tmp_path, monkeypatch):
    """In a folder with shoot/, ratings.csv and new.jpg."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(program("kallos").parent), prepend=os.pathsep)
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    write_shoot(tmp_path)
    shutil.copy("shoot/0.jpg", "new.jpg")
    with contextlib.ExitStack() as running:
        reader = Reader(cli, running)
        monkeypatch.setattr(kallos, "train", partial(kallos.train, settings=reader.settings))
        yield reader
