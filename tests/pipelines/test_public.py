import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import public
from pipelines.ingest.listing import IngestOptions
from tests.support.local import ingest, rows_of, set_aside
from tests.support.pictures import write_distinct


def lay_out(folder, ids, files):
    for number in ids:
        write_distinct(folder / "images" / f"{number}.jpg", number)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_ava(tmp_path):
    votes = "".join(f"{n} {n} 0 1 2 3 4 5 6 7 8 {n} 1 22 1396\n" for n in range(1, 1001))
    files = {
        "AVA.txt": votes,
        "aesthetics_image_lists/generic_test.jpgl": "1\r\n2\r\n999\r\n",
        "AVA-Comments/1.txt": "Nice light\r\n\r\ncafé scene\n",
        "AVA-Comments/2.txt": "",
        "AVA-Comments/3.txt": "café".encode("latin-1"),
        "images/4.jpg": "corrupt",
    }
    dataset = ingest(lay_out(tmp_path, range(1, 301), files), tmp_path / "set", format="ava")
    rows, reasons = rows_of(dataset), set_aside(dataset)
    assert (rows["1"]["comments"], rows["2"]["comments"]) == (["Nice light", "café scene"], [])
    assert (rows["7"]["target"], rows["7"]["dpchallenge_id"]) == ([*range(9), 7], "7")
    assert dataset.manifest.splits["test"] == 2
    assert dataset.manifest.splits["val"] == pytest.approx(30, abs=12)
    assert dataset.manifest.target.threshold == 5
    # A partial download is no mistake, so its 700 missing photos do not count towards the fifth.
    assert len(rows) + len(reasons) == 1000
    assert ["--encoding" in reasons[3], "readable" in reasons[4], "missing" in reasons[999]] == [
        True
    ] * 3
    latin = ingest(tmp_path, tmp_path / "set", format="ava", encoding="latin-1")
    assert rows_of(latin)["3"]["comments"] == ["café"]


def test_ava_without_its_test_list_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"generic_test\.jpgl is missing"):
        ingest(lay_out(tmp_path, [1], {"AVA.txt": ""}), tmp_path / "set", format="ava")


def test_photonet(tmp_path, capfd):
    lines = [
        "1 11 18 5.17 0.58 0 0 0 4 7 7 0",
        "2 12 99 5.36 1.32 0 0 1 1 4 3 2",
        "3 13 10 5.00 1.00 -1 -1 -1 -1 -1 -1 -1",
    ]
    files = {"photonet_dataset.txt": "\r\n".join(lines), "comments/12.txt": "one\ntwo"}
    dataset = ingest(lay_out(tmp_path, (11, 12, 13), files), tmp_path / "set", format="photonet")
    row = rows_of(dataset)["12"]
    assert (row["target"], row["comments"]) == ([0, 0, 1, 1, 4, 3, 2], ["one", "two"])
    assert (dataset.manifest.target.scale, row["dpchallenge_id"]) == ((1, 7), None)
    assert set_aside(dataset) == {3: "Photo.net gives no votes for it"}
    assert "In 1 rows the counts do not sum to n" in capfd.readouterr().err


def test_dpc_joins_a_photos_aspects(tmp_path):
    files = {
        "colour.json": json.dumps({"1.jpg": ["warm", "both"], "2.jpg": [], "9.jpg": ["gone"]}),
        "focus.json": json.dumps({"1.jpg": ["both", "sharp"]}),
    }
    dataset = ingest(lay_out(tmp_path, (1, 2), files), tmp_path / "set", format="dpc")
    ((name, row),) = rows_of(dataset).items()
    assert (name, row["comments"], row["dpchallenge_id"]) == ("1", ["warm", "both", "sharp"], "1")
    assert (dataset.manifest.rejected, dataset.manifest.target) == (2, None)


FIELD = st.one_of(st.integers(-1, 3).map(str), st.integers(-1, 3).map(str), st.text(max_size=3))


@pytest.mark.parametrize(
    ("read", "name", "fields"),
    [(public.read_ava, "AVA.txt", 15), (public.read_photonet, "photonet_dataset.txt", 12)],
)
@given(data=st.data())
def test_every_line_of_any_vote_file_is_accounted_for(tmp_path, read, name, fields, data):
    sound = st.lists(st.integers(0, 3).map(str), min_size=fields, max_size=fields)
    lines = data.draw(
        st.lists(
            st.one_of(sound, st.lists(FIELD, min_size=fields - 1, max_size=fields)), max_size=5
        )
    )
    content = "\n".join(map(" ".join, lines)).encode()
    lay_out(tmp_path, (1, 2), {name: content, "aesthetics_image_lists/generic_test.jpgl": "1"})
    with contextlib.suppress(Refusal):
        listing = read(Location.of(tmp_path), IngestOptions())
        written = [line for line in content.splitlines() if line.decode().strip()]
        assert len(listing.entries) + len(listing.rejected) == len(written)
        assert all(min(entry.target) >= 0 < sum(entry.target) for entry in listing.entries)


VALUES = st.recursive(
    st.one_of(st.none(), st.floats(), st.text(max_size=5)),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["1.jpg", "../x", ""]), inner),
    max_leaves=8,
)


@given(st.one_of(VALUES.map(lambda value: json.dumps(value).encode()), st.binary()))
def test_any_dpc_file_gives_a_result_or_a_refusal(tmp_path, content):
    with contextlib.suppress(Refusal):
        folder = Location.of(lay_out(tmp_path, [1], {"aspect.json": content}))
        listing = public.read_dpc(folder, IngestOptions())
        assert all(entry.id == "1" and all(entry.comments) for entry in listing.entries)
