import pytest

from cluster.storage import Location
from pipelines.jobs import rate
from pipelines.rating.folder import Folder
from tests.support.pictures import tinted


@pytest.fixture
def photos(tmp_path):
    """Writes photos/0.jpg onwards, and returns the folder. `tinted` says how red each is."""

    def write(count):
        (folder := tmp_path / "photos").mkdir(exist_ok=True)
        for number in range(count):
            tinted(number)[0].save(folder / f"{number}.jpg", quality=90)
        return folder

    return write


@pytest.fixture
def open_table(tmp_path):
    """ratings.csv, beside the photos."""

    def open_it(rater=None, pairs=False, scale=None):
        folder, out = Folder(Location.of(tmp_path / "photos")), tmp_path / "ratings.csv"
        return rate.open_table(folder, Location.of(out), rater, pairs, scale)

    return open_it
