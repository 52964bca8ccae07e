from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.local import ingest
from tests.support.models import RANDOM_QUICK
from tests.support.pictures import tinted, write_distinct


@pytest.fixture
def folder(tmp_path):
    """With images/0.png to images/19.png."""
    for number in range(20):
        write_distinct(tmp_path / "images" / f"{number}.png", number)
    return tmp_path


@pytest.fixture
def ingest_text(folder):
    def run(content, name="ratings.csv", **options):
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ingest(folder / name, folder / "set", **options)

    return run


@pytest.fixture
def album(tmp_path, home):
    """Writes a table of the first `count` tinted JPEGs, rated by redness with a little noise."""

    def write(count, name="ratings.csv", **columns):
        lines = []
        for number in range(count):
            picture, redness = tinted(number)
            if not (file := tmp_path / f"{number}.jpg").exists():
                picture.save(file, quality=90)
            score = 2 + 6 * redness + np.random.default_rng([number, 1]).normal(0, 0.4)
            lines.append({"image": file.name, "score": round(score, 2)})
        pd.DataFrame(lines).assign(**columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.fixture
def train(cli):
    def run(table, *options, name="photos"):
        return cli("train", *RANDOM_QUICK, "--data", table, "--name", name, *options, "--json").json

    return run
