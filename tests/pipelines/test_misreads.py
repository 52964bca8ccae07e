"""Tables as studies and tools really write them: each is read right, or refused with advice."""

import io
import re
import shlex
import shutil
import unicodedata

import openpyxl
import pytest

from kallos.errors import Refusal
from pipelines.ingest.words import parse_map
from tests.support.local import rows_of, set_aside
from tests.support.pictures import write_distinct

RATINGS = [n % 5 + 1 for n in range(12)]
EXPECTED = [[rating] for rating in RATINGS]
COUNTS = [[0, n + 1, 30 - n, 3 * n + 9, n % 2] for n in range(12)]


def table(header, line, count=12):
    """`line` may use the image's number {n}, its path {image} and its rating {r}."""
    lines = (line.format(n=n, image=f"images/{n}.png", r=n % 5 + 1) for n in range(count))
    return "\n".join([header, *lines]).lstrip("\n") + "\n"


def targets(dataset):
    """In the order of the images' numbers."""
    rows = {int(re.findall(r"(\d+)\D*$", name)[0]): row for name, row in rows_of(dataset).items()}
    return [rows[number]["target"] for number in sorted(rows)]


def workbook(lines, merged=()):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def advised(ingest_text):
    """Ingest is refused, and then run again with the first use of `option` that the refusal has."""

    def run(text, cause, option, name="ratings.csv", **options):
        with pytest.raises(Refusal, match=cause) as refusal:
            ingest_text(text, name, **options)
        advice = re.search(rf"{option} ('[^']*'|\S+)( \S+)?", str(refusal.value))
        value = shlex.split(advice[1])[0].rstrip(",.")
        followed = {
            "--target": lambda: {"target": tuple(value.split(","))},
            "--raters": lambda: {"raters": tuple(value.split(","))},
            "--map": lambda: {"map": parse_map(value)},
            "--column": lambda: {"columns": options.get("columns", {}) | dict([value.split("=")])},
            "--scale": lambda: {"scale": (float(value), float(advice[2].rstrip(".")))},
        }[option]()
        return ingest_text(text, name, **options | followed)

    return run


def test_one_painting_attribute_beside_a_rating_is_not_the_target(advised, capfd):
    text = table("Image name,MOS,Brightness", "{image},{r},9{n}")
    assert targets(advised(text, "no target column", "--target")) == EXPECTED
    assert "Columns taken: image = Image name; rating = MOS" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("prefix", "first", "shares"), [("vote_", 1, True), ("c", 1, True), ("score", 2, False)]
)
def test_numbered_columns_of_votes_are_a_histogram(ingest_text, prefix, first, shares):
    names = tuple(f"{prefix}{first + n}" for n in range(5))
    votes = [[round(v / sum(own), 4) if shares else v for v in own] for own in COUNTS]
    lines = (f"images/{n}.png,{','.join(map(str, own))}" for n, own in enumerate(votes))
    text = "\n".join([f"image,{','.join(names)}", *lines])
    for options in {}, {"target": names}, {"target": ("votes",)}:
        dataset = ingest_text(text, **options)
        assert (dataset.manifest.target.bins, targets(dataset)) == ((1, 2, 3, 4, 5), votes)


def test_numbered_questions_are_attributes_and_a_doubt_is_refused(ingest_text, advised):
    names = ("q1", "q2", "q3")
    dataset = ingest_text(table("image,q1,q2,q3", "{image},{r},3,{r}"), target=names)
    assert dataset.manifest.target.names == names
    with_zeros = table("image,q1,q2,q3", "{image},{n},3,{r}")
    assert advised(with_zeros, "may be counts", "--target", target=names).manifest.target.bins
    assert ingest_text(with_zeros, target=names, scale=(0, 11)).manifest.target.names == names


def test_the_raters_own_group_is_refused_as_the_images(advised):
    text = table("participant,group,image,score", "a,1,{image},{r}") + table("", "b,2,{image},{r}")
    dataset = advised(text, "describe raters", "--column", columns={"rater": "participant"})
    assert {row["group"] for row in rows_of(dataset).values()} == {None}


def test_one_column_takes_two_roles(ingest_text):
    roles = {"comments": "prompt", "group": "prompt"}
    rows = rows_of(
        ingest_text(table("image,prompt,score", "{image},a pier {r},{r}"), columns=roles)
    )
    assert (rows["images/6.png"]["comments"], rows["images/6.png"]["group"]) == (
        ["a pier 2"],
        "a pier 2",
    )


def test_placeholders_of_failed_downloads_are_set_aside(ingest_text, folder):
    for number in range(1, 8):
        shutil.copy(folder / "images/0.png", folder / f"images/{number}.png")
    dataset = ingest_text(table("image,score", "{image},{r}", 20))
    assert list(reasons := set_aside(dataset)) == list(range(2, 10))
    assert ("placeholder" in reasons[2], len(rows_of(dataset))) == (True, 12)


TWO_BATCHES = table("image,score", "{image},{r}", 6) + "{header}\n"
SAME_RATINGS = {
    "no header": (table("", "{image},{r}"), {}),
    "no header, decimal commas": (table("", "{image};{r},0"), {}),
    "no header, three columns": (table("", "{n},{image},{r}"), {"target": ("column 3",)}),
    "no header, ids in words": (
        table("", "images/{n},{r}"),
        {"columns": {"image": "column 1"}, "target": ("column 2",)},
    ),
    "a title with a number": (
        "Class,2024\n" + table("file,mos", "{image},{r}"),
        {"target": ("mos",)},
    ),
    "spaces": (table("", "{image}  {r}"), {}),
    "equals signs": (table("image=score", "{image}={r}"), {}),
    "ids": (table("image_num,score", "{n},{r}"), {"columns": {"image": "image_num"}}),
    "bare names": (table("imageName,score", "{n}.png,{r}"), {}),
    "another ending and case": (table("image,score", "IMAGES/{n}.JPG,{r}"), {}),
    "windows": (table("image,score", "D:\\study\\{n}.png,{r}"), {}),
    "uploads": (table("image,score", "/data/upload/3/0a1b2c3d-{n}.png,{r}"), {}),
    "web addresses": (table("url,score", "http://127.0.0.1:9/a%20b/{n}.png?s=x,{r}"), {}),
    "a comma in the name": (
        table('image,"Overall, how good?"', "{image},{r}"),
        {"target": ("Overall", " how good?")},
    ),
    "line breaks in the names": (
        table('"Which\npicture?","How good\nis it?"', "{image},{r}"),
        {"target": ("How good is it?",)},
    ),
    "a wider second header": (
        TWO_BATCHES.format(header="image,score,group")
        + "".join(f"images/{n}.png,{RATINGS[n]},g{n}\n" for n in range(6, 12)),
        {},
    ),
}


@pytest.mark.parametrize("name", SAME_RATINGS)
def test_every_row_is_read_with_its_own_rating(ingest_text, name):
    text, options = SAME_RATINGS[name]
    dataset = ingest_text(text, **options)
    assert (targets(dataset), dataset.manifest.rejected) == (EXPECTED, 0)


def test_a_second_header_in_another_order_swaps_nothing(ingest_text):
    text = "image,light,colour\nimages/0.png,1,2\nimage,colour,light\nimages/1.png,4,3\n"
    assert targets(ingest_text(text, target=("light", "colour"))) == [[1, 2], [3, 4]]


def test_a_bare_list_of_images_keeps_its_first(ingest_text):
    assert len(rows_of(ingest_text(table("", "{image}"), "list.txt", target=("none",)))) == 12


def test_a_title_never_holds_rows(ingest_text):
    with pytest.raises(Refusal, match=r"Line 1 is a row of data.*header on line 3"):
        ingest_text("images/12.png,1\nimages/13.png,2\n" + table("image,score", "{image},{r}"))


def test_names_are_matched_and_counted_and_two_matches_set_the_row_aside(
    ingest_text, folder, capfd
):
    write_distinct(folder / "trip" / unicodedata.normalize("NFD", "Café.PNG"), 50)
    write_distinct(folder / "other" / "15.png", 51)
    added = "café.png,3\n15.png,2\nlost/0.png,4\n"
    dataset = ingest_text(table("image,score", "{image},{r}") + added)
    assert rows_of(dataset)["café.png"]["target"] == [3]
    several, lost = set_aside(dataset).values()
    assert "matches several files" in several and "the image file is missing" in lost
    assert "Matched 1 images by name" in capfd.readouterr().err


def test_merged_cells_give_every_row_their_value(ingest_text):
    lines = [[f"images/{n}.png", n, f"shoot {n // 3}", "test" if n else "train"] for n in range(6)]
    merged = ["C2:C4", "C5:C7", "D2:D4", "D5:D7"]
    rows = rows_of(
        ingest_text(workbook([["image", "score", "group", "split"], *lines], merged), "r.xlsx")
    )
    found = [(rows[f"images/{n}.png"]["group"], rows[f"images/{n}.png"]["split"]) for n in range(6)]
    assert found == [("shoot 0", "train")] * 3 + [("shoot 1", "test")] * 3


def test_an_error_or_an_uncalculated_formula_is_not_an_unrated_cell(ingest_text):
    odd = {0: "#DIV/0!", 1: "=B2+1", 2: None}
    lines = [[f"images/{n}.png", 3, odd.get(n, 4)] for n in range(12)]
    book = workbook([["image", "light", "colour"], *lines])
    dataset = ingest_text(book, "r.xlsx", target=("light", "colour"))
    assert set_aside(dataset) == {
        2: "the rating is not a number: '#DIV/0!'",
        3: "the rating is not a number: 'a formula with no stored value'",
    }


def test_na_is_no_group_no_rating_and_no_vote(ingest_text):
    text = table('"","image","light","colour","group"', '"{n}","{image}",{r},NA,NA')
    rows = rows_of(ingest_text(text, target=("light", "colour"))).values()
    assert {(row["group"], str(row["target"][1])) for row in rows} == {(None, "nan")}
    assert targets(ingest_text("image,votes_1,votes_2,votes_3\nimages/0.png,2,,1")) == [[2, 0, 1]]


def test_an_image_in_two_groups_joins_them(ingest_text):
    text = table("image,score,group", "{image},{r},g{n}") + table("", "{image},{r},also", 10)
    rows = rows_of(ingest_text(text))
    assert (
        len(
            {
                (rows[f"images/{n}.png"]["group"], rows[f"images/{n}.png"]["split"])
                for n in range(10)
            }
        )
        == 1
    )
    assert rows["images/11.png"]["group"] == "g11"


def test_one_group_in_train_and_test_counts_as_seen(ingest_text, capfd):
    dataset = ingest_text("image,score,group,split\nimages/0.png,1,g,train\nimages/1.png,2,g,test")
    assert len(dataset.select("test", without=dataset.select("train").seen_keys())) == 0
    assert "1 rows of val or test share a group" in capfd.readouterr().err


def test_one_text_under_several_ids_stays_on_one_side(ingest_text):
    rows = rows_of(ingest_text(table("id,comments,score", "{n},the same words,{r}", 40)))
    assert (len(rows), len({row["split"] for row in rows.values()})) == (40, 1)


def test_a_stray_99_is_refused_with_its_line(advised):
    text = table("image,rater,score", "{image},ann,{r}") + "images/0.png,bo,99\n"
    dataset = advised(text, "Line 14: the rating 99", "--scale")
    assert (dataset.manifest.target.bins, list(set_aside(dataset))) == ((1, 2, 3, 4, 5), [14])


def test_a_row_of_totals_is_set_aside_and_does_not_stretch_the_scale(ingest_text):
    dataset = ingest_text(table("image,rater,score", "{image},ann,{r}") + "Total,,33\n")
    assert (dataset.manifest.target.bins, list(set_aside(dataset))) == ((1, 2, 3, 4, 5), [14])


def test_raters_on_two_scales_are_refused_by_name(advised):
    text = table("image,rater,score", "{image},ann,{r}") + table("", "{image},bo,{r}{r}")
    dataset = advised(text, "ann from 1 to 5, and bo from 11 to 55", "--scale")
    assert dataset.manifest.target.scale == (1, 55)


def test_someone_who_rates_twice_is_one_person(ingest_text):
    text = "image,rater,score\nimages/0.png,ann,1\nimages/0.png,ann,2\nimages/0.png,bo,3\n"
    assert targets(ingest_text(text)) == [[0.5, 0.5, 1]]


def test_columns_of_raters_are_offered_as_such(advised):
    dataset = advised(table("image,ann,bo", "{image},{r},3"), "no target", "--raters")
    assert targets(dataset)[0] == [1, 0, 1, 0, 0]


def test_a_numbered_split_is_settled_by_either_option(advised):
    lines = (f"images/{n}.png,{n},{max(n - 9, 0)}\n" for n in range(12))
    text = "image,score,split\n" + "".join(lines)
    splits = advised(text, "split column holds 0, 1, 2", "--map").manifest.splits
    assert splits == {"train": 10, "val": 1, "test": 1}
    assert len(rows_of(advised(text, "split column", "--column"))) == 12


def test_a_logs_rows_without_a_rating_are_counted_and_are_no_failures(ingest_text):
    trials = table("subject,stimulus,response", "a,<p>+</p>,null\na,<b>Go</b>,f\na,{image},{r}")
    roles = {"image": "stimulus", "rater": "subject"}
    dataset = ingest_text(trials + "a,,\n", target=("response",), columns=roles)
    assert [own.index(1) + 1 for own in targets(dataset)] == RATINGS
    assert dataset.manifest.rejected == 25
