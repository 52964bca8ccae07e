from pathlib import Path

import pytest

from tests.support.local import ingest
from tests.support.pictures import write_distinct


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
