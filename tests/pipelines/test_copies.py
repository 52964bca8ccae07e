"""Tagged, re-saved and resized copies count as the same picture."""

import io

import numpy as np
import pytest
from PIL import Image

from kallos.data import copies
from tests.support.local import ingest, rows_of
from tests.support.pictures import saved, tagged, tinted, write_distinct

COPIES = {
    "tagged": tagged,
    "re-saved": lambda data: saved(Image.open(io.BytesIO(data)), "JPEG", quality=60),
    "resized": lambda data: saved(Image.open(io.BytesIO(data)).resize((60, 45)), "PNG"),
}


def alter_every_image(folder, alter):
    for file in folder.glob("*.jpg"):
        file.write_bytes(alter(file.read_bytes()))


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_training_images_count_as_seen(album, train, cli, tmp_path, kind):
    trained = train(table := album(60))["cross_validated"]["rows"]
    alter_every_image(tmp_path, COPIES[kind])
    summary = cli("evaluate", "photos", "--data", table, "--split", "all", "--json").json
    assert (summary["seen_in_training"], summary["rows"]) == (trained, 60 - trained)


def test_tagging_changes_neither_the_split_nor_the_stored_features(album, train, cli, tmp_path):
    first = train(table := album(60))
    alter_every_image(tmp_path, tagged)
    again = cli("evaluate", "photos", "--data", table, "--split", "val", "--json")
    assert "Computing features" not in again.err
    assert again.json["metrics"]["mae"] == pytest.approx(first["metrics"]["mae"])
    assert again.json["seen_in_training"] == 0


def test_copies_share_a_split_and_keep_their_own_ratings(album, tmp_path):
    lines = (table := album(30)).read_text()
    for number in range(30):
        for kind, alter in COPIES.items():
            (tmp_path / f"{number}.{kind}").write_bytes(
                alter((tmp_path / f"{number}.jpg").read_bytes())
            )
            lines += f"{number}.{kind},{len(kind)}\n"
    table.write_text(lines)
    rows = rows_of(ingest(table, tmp_path / "set"))
    sides = {(name.partition(".")[0], row["split"], row["family"]) for name, row in rows.items()}
    assert len(sides) == len({family for _, _, family in sides}) == 30
    assert {split for _, split, _ in sides} == {"train", "val", "test"}
    assert [rows[f"0.{kind}"]["target"] for kind in COPIES] == [[6], [8], [7]]


def test_a_near_copy_across_given_splits_is_kept_and_never_measured_on(album, train, cli, tmp_path):
    table = album(40, split=["train"] * 20 + ["val"] * 10 + ["test"] * 10)
    for copy, original, kind in (25, 1, "re-saved"), (35, 0, "resized"):
        data = (tmp_path / f"{original}.jpg").read_bytes()
        (tmp_path / f"{copy}.jpg").write_bytes(COPIES[kind](data))
    assert train(table)["metrics"]["rows"] == 9
    evaluated = cli("evaluate", "photos", "--data", table, "--json")
    assert (evaluated.json["rows"], evaluated.json["seen_in_training"]) == (9, 1)
    assert "2 rows of val or test" in evaluated.err


def test_a_bundle_remembers_its_groups_without_their_names(album, train, cli, home):
    train(
        album(30, group=lambda table: "wedding of " + (table.index // 3).astype(str), split="train")
    )
    later = album(
        45, group=lambda table: "wedding of " + (table.index % 15).astype(str), split="test"
    )
    summary = cli("evaluate", "photos", "--data", later, "--json").json
    # Of the 15 new images, ten are from weddings that it trained on.
    assert (summary["seen_in_training"], summary["rows"]) == (40, 5)
    ungrouped = cli("evaluate", "photos", "--data", later, "--column", "group=", "--json").json
    assert ungrouped["rows"] == 15
    assert all("wedding" not in file.read_text() for file in home.rglob("seen.json"))


def test_blank_pictures_are_not_copies_of_one_another(tmp_path):
    blanks = (write_distinct(tmp_path / f"{n}.png", 50 * n).read_bytes() for n in range(2))
    first, second = map(copies.identify, blanks)
    assert (first.picture != second.picture, first.perceptual_hash) == (True, None)
    assert copies.identify(saved(tinted(0)[0], "PNG")) == copies.identify(
        saved(tinted(0)[0], "BMP")
    )


def test_near_pairs_are_found_among_many_without_comparing_all(monkeypatch):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(20_000, 256), dtype=np.uint8)
    near = bits[:500] ^ np.array([rng.permutation(256) < 14 for _ in range(500)])
    known, queries = ([np.packbits(row).tobytes().hex() for row in rows] for rows in (bits, near))
    compared, bitwise_count = [], np.bitwise_count
    monkeypatch.setattr(np, "bitwise_count", lambda x: compared.append(len(x)) or bitwise_count(x))
    assert copies.near_pairs(queries, known) == set(zip(queries, known, strict=False))
    assert sum(compared) < len(queries) * len(known) / 100
