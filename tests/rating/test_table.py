import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.table import read_table
from pipelines.rating.folder import Folder
from pipelines.rating.table import RatingsTable
from tests.support.local import read_csv


@pytest.fixture
def out(tmp_path):
    return tmp_path / "ratings.csv"


@pytest.fixture
def images(photos):
    folder = photos(12)
    return [(str(folder / f"{number}.jpg"),) for number in range(12)]


def as_ingested(out):
    listing = read_table(Location.of(out), IngestOptions())
    assert [rejection for rejection in listing.rejected if not rejection.is_expected] == []
    return {
        entry.image.name: [values for _, (values,) in entry.by_rater or [(None, entry.target)]]
        for entry in listing.entries
    }


def test_any_name_is_text_to_a_spreadsheet_and_the_same_file_to_ingest(photos):
    names = ["=1+1.jpg", "@a.jpg", "-2.jpg", " a.jpg", 'b,"c".jpg', "d;=e.jpg", "007", "żółw.jpg"]
    folder = photos(1)
    for name in [*names, "back\\slash.jpg", "two\nlines.jpg", os.fsdecode(b"\xff.jpg")]:
        (folder / name).write_bytes((folder / "0.jpg").read_bytes())
    files = Folder(Location.of(folder)).files
    table = RatingsTable(Location.of(out := folder / "ratings.csv"), None, False, None)
    for file in files:
        table.add((file,), 3, True)

    assert as_ingested(out).keys() == {*names, "0.jpg"}
    assert all(row["image"].startswith(("./", "0.", "b,", "d;", "ż")) for row in read_csv(out))
    assert '"d;=e.jpg"' in out.read_text()


@pytest.mark.parametrize(
    "before",
    [
        "\ufeffScore;Notes;Image\r\n4,5;fine;photos\\0.jpg\r\n;;\r\n",
        "My shoot\n\nimage\tscore\n0.JPG\t4.5",
        "file,score,split\rphotos/0.jpg,4.5,test\r",
        # As a kill in the middle of a write leaves it.
        "image,score\nphotos/0.jpg,4.5\nphotos/7.j",
    ],
)
def test_a_table_is_added_to_in_its_own_layout(before, images, open_table, out):
    out.write_bytes(before.encode())
    table = open_table()
    assert table.answers == 1 and table.has_answered(images[0])
    table.add(images[1], 2, True)
    table.take_back(table.add(images[2], 5, False))
    table.add(images[3], 1, False)

    assert out.read_bytes().startswith(before.encode())
    assert as_ingested(out) == {"0.jpg": [4.5], "1.jpg": [2], "3.jpg": [1]}
    assert table.answers == open_table().answers == 3


def test_undo_takes_only_its_own_row_whatever_happened_since(images, open_table, out):
    ann, bo = open_table("ann"), open_table("bo")
    first, second = (ann.add(images[number], 4, True) for number in (0, 1))
    bo.add(images[1], 4, True)
    out.chmod(0o664)
    lines = out.read_bytes().splitlines(keepends=True)
    ann.take_back(second)
    assert out.read_bytes() == b"".join(lines[:2] + lines[3:])
    assert out.stat().st_mode & 0o777 == 0o664

    out.write_text(
        'rater;image;score;note\nbo;photos/1.jpg;4;\nann;photos/0.jpg;4;"two\nlines"\nbo;2.jpg;1;\n'
    )
    ann.take_back(first)
    bo.add(images[3], 5, True)
    assert out.read_text() == (
        "rater;image;score;note\nbo;photos/1.jpg;4;\nbo;2.jpg;1;\nbo;photos/3.jpg;5;\n"
    )
    assert (ann.answers, bo.answers) == (0, 3)
    with pytest.raises(Refusal, match="has been changed since"):
        ann.take_back(second)


def test_raters_who_write_and_undo_at_once_lose_nothing(images, open_table, out):
    def rate(name):
        table = open_table(name)
        for image in images:
            table.take_back(table.add(image, 1, True))
            table.add(image, len(name), True)

    with ThreadPoolExecutor() as threads:
        list(threads.map(rate, ["bo", "ann", "cleo"]))
    assert [sorted(given) for given in as_ingested(out).values()] == [[2, 3, 4]] * len(images)


def test_without_a_rater_column_a_second_rating_is_refused(images, open_table, out):
    out.write_text("image,score\n")
    one, other = open_table(), open_table()
    one.add(images[0], 1, True)
    with pytest.raises(Refusal, match="has been given a rating"):
        other.add(images[0], 5, True)
    assert as_ingested(out) == {"0.jpg": [1]}


def test_a_write_that_fails_halfway_leaves_the_table_whole(images, open_table, out):
    (table := open_table()).add(images[0], 1, True)
    before, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(Refusal, match="cannot be written to"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 9, limits[1]))
        try:
            table.add(images[1], 2, True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == before and table.answers == 1


def test_the_scale_is_remembered(images, open_table):
    open_table(scale=(0, 10)).add(images[0], 3, True)
    assert open_table().scale == (0, 10)
    with pytest.raises(Refusal, match="on 0 to 10, not 1 to 5"):
        open_table(scale=(1, 5))


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("name,price\nmilk,2\n", [], "no image column"),
        ("image,score\nphotos/0.jpg,9\n", [], "--scale LOW HIGH"),
        ("image,score\n", ["--pairs"], "Leave out --pairs"),
        ("image_a,image_b,winner\n", [], "Add --pairs"),
        ("image,score\n", ["--rater", "ann"], "no rater column"),
        ("image,votes_1,votes_2\n", [], "image and score"),
        ("image,score\n0.jpg,1\nscore,image\n2,1.jpg\n", [], "one header"),
        ("image,score\ncafé.jpg,1\n", [], "UTF-8"),
        ('image,score\n"photos/0.j', [], "line 2"),
        ("", ["--rater", "=ann"], "starts with a letter"),
        ("", ["--scale", "5", "1"], "the lowest rating"),
        ("", ["--host", "0.0.0.0"], "needs KALLOS_API_KEY"),
    ],
)
def test_what_cannot_be_added_to_is_refused_untouched(content, options, cause, photos, cli, out):
    out.write_bytes(content.encode("cp1252"))
    done = cli("rate", photos(2), "--out", out, *options)
    assert done.code == 2 and cause in done.err
    assert out.read_bytes() == content.encode("cp1252")
