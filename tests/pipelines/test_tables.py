"""The same ratings give the same fingerprint, however they were saved."""

import contextlib
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.storage import Location
from kallos.data.targets import PAINTING_ATTRIBUTES
from kallos.errors import Refusal
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.table import read_table
from tests.support.local import rows_of, set_aside
from tests.support.pictures import write_distinct

HEADER = ["image", "score", "comments"]
ROWS = [
    ["images/0.png", 4.5, "très beau, très net"],
    ["images/1.png", 7.25, 'a "bold" crop; good'],
    ["images/2.png", 3, "NA"],
    ["images/3.png", 6.125, "null"],
    ["images/4.png", 5, ""],
]
TEN_GOOD_LINES = "".join(f"images/{n}.png,{n % 5 + 1}\n" for n in range(10))


def as_csv(header=HEADER, rows=ROWS, **options):
    return pd.DataFrame(rows, columns=header).to_csv(index=False, **options)


def as_workbook(*sheets):
    book = openpyxl.Workbook()
    for lines in sheets:
        sheet = book.create_sheet()
        for line in lines:
            sheet.append(line)
    book.save(file := io.BytesIO())
    return file.getvalue()


CLEAN = as_csv()
SAVED = {
    "semicolons.csv": as_csv(sep=";", decimal=","),
    "quoted decimal commas.csv": as_csv(decimal=","),
    "tabs.tsv": as_csv(sep="\t"),
    "tabs.txt": as_csv(sep="\t"),
    "byte-order mark.csv": "\ufeff" + CLEAN,
    "windows.csv": as_csv(lineterminator="\r\n"),
    "old mac.csv": as_csv(lineterminator="\r"),
    "no last line end.csv": CLEAN.rstrip(),
    "title.csv": 'Ratings, class 3 "final\n\n' + CLEAN,
    "sep line.csv": "sep=;\n" + as_csv(sep=";"),
    "empty rows.csv": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns.csv": CLEAN.replace("\n", ",,\n"),
    "header case.csv": as_csv([" Image", "SCORE ", "Comments"]),
    "backslashes.csv": CLEAN.replace("images/", "images\\"),
    "several lines.csv": CLEAN.replace("très beau, ", "très beau,\r\n"),
    "other order.csv": as_csv(HEADER[::-1], [row[::-1] for row in ROWS[::-1]]),
    "repeated row.csv": as_csv(rows=[*ROWS, ROWS[0]]),
    "decomposed accents.csv": CLEAN.replace("è", "e\u0300"),
    "book.xlsx": as_workbook([HEADER, *ROWS]),
    "titled book.XLSX": as_workbook([["notes"]], [["Ratings"], [], HEADER, *ROWS, []]),
    "lines.jsonl": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS),
    "array.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
    "packed.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "bars.txt": as_csv(sep="|"),
    "another machine.csv": CLEAN.replace("images/", "D:\\shoot\\"),
    "joined.csv": as_csv(rows=ROWS[:2]) + as_csv(HEADER[::-1], [row[::-1] for row in ROWS[2:]]),
    "table.parquet": pd.DataFrame(ROWS, columns=HEADER).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_fingerprint(ingest_text, name):
    expected = ingest_text(CLEAN).manifest.fingerprint
    manifest = ingest_text(SAVED[name], name).manifest
    assert (manifest.fingerprint, manifest.rejected) == (expected, 0)


def test_the_values_are_those_written_and_na_is_a_comment(ingest_text):
    rows = rows_of(ingest_text(CLEAN))
    for image, score, comment in ROWS:
        assert rows[image]["target"] == [score]
        assert rows[image]["comments"] == ([comment] if comment else [])


@pytest.mark.parametrize(("old", "new"), [("7.25", "7.26"), ("null", "nul"), ("4.png", "5.png")])
def test_other_content_gives_another_fingerprint(ingest_text, old, new):
    before = ingest_text(CLEAN).manifest.fingerprint
    assert ingest_text(CLEAN.replace(old, new)).manifest.fingerprint != before


def test_ids_stay_text_and_split_names_are_understood(ingest_text):
    splits = ["Train", "validation", "valid", " TEST", "val"]
    lines = [f"00{n},images/{n}.png,{n},{split}\n" for n, split in enumerate(splits, 5)]
    rows = rows_of(ingest_text("id,image,score,split\n" + "".join(lines)))
    expected = {"005": "train", "006": "val", "007": "val", "008": "test", "009": "val"}
    assert {name: row["split"] for name, row in rows.items()} == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac_roman"])
def test_text_that_is_not_utf8_is_read_right_or_refused(ingest_text, encoding):
    expected = ingest_text(CLEAN).manifest.fingerprint
    with pytest.raises(Refusal, match="--encoding"):
        ingest_text(CLEAN.encode(encoding))
    assert ingest_text(CLEAN.encode(encoding), encoding=encoding).manifest.fingerprint == expected


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        *(("", "blank"), ("good", "not a number"), ("nan", "blank")),
        *(("inf", "not a number"), ("#N/A", "not a number"), ("6", "outside the scale 1 to 5")),
        ("4,5", "more cells than the header"),
    ],
)
def test_a_bad_rating_sets_its_row_aside_with_its_line(ingest_text, cell, reason):
    text = f"My ratings\nimage,score\n\nimages/15.png,{cell}\n{TEN_GOOD_LINES}"
    dataset = ingest_text(text, scale=(1, 5))
    ((line, given_reason),) = set_aside(dataset).items()
    assert (line, reason in given_reason) == (4, True)
    assert "images/15.png" not in rows_of(dataset)


def test_bad_votes_set_their_rows_aside(ingest_text):
    good = "".join(f"images/{n}.png,1,{n}\n" for n in range(3, 20))
    dataset = ingest_text(
        f"image,votes_1,votes_2\nimages/0.png,-1,4\nimages/1.png,0,0\nimages/2.png,,\n{good}"
    )
    assert set_aside(dataset) == {
        2: "the votes are negative: -1",
        3: "the votes sum to zero",
        4: "the rating is blank",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,beauty\nimages/0.png,1", "no target column.*image, beauty.*--target"),
        ("image,score,votes_1,votes_2\nimages/0.png,1,1,1", "--target votes or --target score"),
        ("image,score\nimages/0.png,1\nimages/0.png,2", "lines 2 and 3.*image, score.*rater"),
        ("file,score\n0,1", "file, score.*--column image=NAME"),
        ("image,score,Score\nimages/0.png,1,2", "two columns named 'score'"),
        ("image,votes_1,votes_3\nimages/0.png,1,2", "without gaps"),
        ('image,score\nimages/0.png,"1,250"\nimages/1.png,2.5', "fraction or over a thousand"),
        ('image,score,comments\nimages/0.png,1,"open\nimages/1.png,2,shut', "line 2: a quotation"),
        ("", "is empty"),
        ("image,score\n", "nothing to ingest"),
    ],
)
def test_ambiguity_is_refused_with_what_settles_it(ingest_text, text, message):
    with pytest.raises(Refusal, match=message):
        ingest_text(text)


def test_the_options_settle_it(ingest_text, folder):
    options = {
        "columns": {"image": "File"},
        "target": ("Beauty",),
        "images": str(folder / "images"),
    }
    assert rows_of(ingest_text("file,beauty,score\n3.png,2,9", **options))["3.png"]["target"] == [2]
    two_sheets = as_workbook([HEADER, ROWS[0]], [HEADER, ROWS[1]])
    with pytest.raises(Refusal, match="--sheet"):
        ingest_text(two_sheets, "two.xlsx")
    assert list(rows_of(ingest_text(two_sheets, "two.xlsx", sheet="Sheet2"))) == ["images/1.png"]


def test_raters_whole_numbers_become_a_histogram_and_fractions_a_mean(ingest_text):
    text = "image,rater,score\nimages/0.png,a,1\nimages/0.png,b,3\nimages/0.png,c,3\n"
    dataset = ingest_text(text, scale=(1, 4))
    assert dataset.manifest.target.bins == (1, 2, 3, 4)
    assert rows_of(dataset)["images/0.png"]["target"] == [1, 0, 2, 0]
    assert rows_of(ingest_text(text.replace(",1\n", ",1.5\n")))["images/0.png"]["target"] == [2.5]


def test_raters_attributes_are_averaged_over_those_who_gave_one(ingest_text):
    lines = [
        f"images/{n}.png,{r},{n + r}" + ",5" * 6 + (",\n" if r else ",2\n")
        for n in (0, 4, 8)
        for r in (0, 1)
    ]
    dataset = ingest_text(f"image,rater,{','.join(PAINTING_ATTRIBUTES)}\n" + "".join(lines))
    assert rows_of(dataset)["images/4.png"]["target"] == [4.5, *[5] * 6, 2]
    # Between images the mean square is 32, and within them 0.5.
    assert dataset.manifest.rater_agreement == {"brightness": pytest.approx(1 - 0.5 / 32)}


def test_an_image_in_two_given_splits_never_counts_in_val_or_test(ingest_text, folder):
    write_distinct(folder / "copy.png", 0)
    given = TEN_GOOD_LINES.replace("\n", ",train\n") + "copy.png,1,test\nimages/1.png,2,val\n"
    dataset = ingest_text("image,score,split\n" + given)
    assert dataset.manifest.splits == {"train": 10, "val": 0, "test": 0}
    assert set_aside(dataset) == {
        12: "the same image is in two splits: test and train",
        13: "the same image is in two splits: val and train",
    }


CELLS = st.one_of(
    st.sampled_from(["", "a.png", "b.png", "1", "2,5", "-3", "1e999", "train", '"', "[]", '["x"]']),
    st.text(max_size=6),
)
MORE_NAMES = ["group", "image_a", "image_b", "winner", "c1", "c2", "c3", "a.png", "b.png"]
NAMES = st.sampled_from(
    [*HEADER, "votes_1", "votes_2", "rater", "split", "id", "chaos", "", *MORE_NAMES]
)


def reads_or_refuses(file, content):
    file.write_bytes(content)
    for name in "a.png", "b.png":
        file.with_name(name).touch()
    with contextlib.suppress(Refusal):
        listing = read_table(Location.of(file), IngestOptions())
        for entry in listing.entries if listing.target and not listing.comparisons else ():
            assert len(entry.target) == listing.target.width
            assert any(abs(value) < float("inf") for value in entry.target)


@settings(max_examples=300)
@given(st.lists(NAMES, max_size=4), st.lists(st.lists(CELLS, max_size=5)), st.sampled_from(",;\t"))
def test_any_table_gives_a_result_or_a_refusal(tmp_path, header, rows, delimiter):
    text = "\n".join(map(delimiter.join, [["image", *header], *rows]))
    reads_or_refuses(tmp_path / "any.csv", text.encode())


JSON = st.recursive(
    st.one_of(CELLS, st.none(), st.booleans(), st.floats(), st.integers()), st.lists
)


@given(
    st.lists(
        st.fixed_dictionaries(
            {"image": JSON}, optional=dict.fromkeys(["score", "comments", "split"], JSON)
        ),
        max_size=4,
    )
)
def test_any_json_lines_give_a_result_or_a_refusal(tmp_path, records):
    reads_or_refuses(tmp_path / "any.jsonl", "\n".join(map(json.dumps, records)).encode())


@settings(max_examples=300)
@given(st.sampled_from(sorted(SAVED)), st.floats(0, 1), st.binary(max_size=4))
def test_any_damaged_file_gives_a_result_or_a_refusal(folder, name, place, noise):
    content = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    at = int(place * len(content))
    reads_or_refuses(folder / name, content[:at] + noise + content[at + len(noise) :])
