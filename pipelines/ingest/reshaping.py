"""Wide tables, with a column for each rater or for each image, as one rating a row."""

import re
from dataclasses import replace

from kallos.errors import Refusal
from pipelines.ingest.cells import IMAGE_NAME, as_name, is_image_name, is_missing
from pipelines.ingest.columns import listed, names_in
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.sheet import Sheet

# Survey tools write `Question [photo.jpg]` or `Question - photo.jpg`.
_QUESTION_AND_IMAGE = re.compile(r"(?:(.*)(?:\[| - |[?:] ))?\s*(.*?)\]?", re.DOTALL)


def one_rating_a_row(sheet: Sheet, options: IngestOptions) -> Sheet:
    if options.raters:
        return _from_a_column_a_rater(sheet, options)
    of_images = [at for at, name in enumerate(sheet.header) if is_image_name(name)]
    named = {*sheet.columns, *map(as_name, options.columns), *sheet.defaults}
    if len(of_images) > 1 and not named & {"image", "image_a"}:
        return _from_a_column_an_image(sheet, of_images, has_rater="rater" in named)
    return sheet


def _from_a_column_a_rater(sheet: Sheet, options: IngestOptions) -> Sheet:
    if options.target:
        raise Refusal("--raters names the columns of ratings, so --target does not apply.")
    columns = sheet.columns
    for name in (names := names_in(options.raters, columns)):
        if columns.count(name) != 1:
            raise Refusal(
                f"--raters: the table has {'two columns' if name in columns else 'no column'} "
                f"{name!r}. The columns found are: {listed(list(filter(None, columns)))}."
            )
    raters = {at: sheet.header[at] for at in map(columns.index, names)}
    kept = [at for at, name in enumerate(columns) if name not in (*names, "rater", "score")]
    lines = []
    for line in sheet.lines:
        said = [(who, line.cell(at)) for at, who in raters.items() if not is_missing(line.cell(at))]
        others = list(map(line.cell, kept))
        # A row that nobody rated stays, to be counted.
        lines += [line._replace(cells=[*others, *rating]) for rating in said or [("", None)]]
    return replace(
        sheet,
        header=[*(sheet.header[at] for at in kept), "rater", "score"],
        lines=lines,
        defaults=sheet.defaults | {"rater": "rater", "score": "score"},
        notes=[*sheet.notes, f"Took each of these as a rater: {listed(list(raters.values()))}."],
    )


def _from_a_column_an_image(sheet: Sheet, positions: list[int], has_rater: bool) -> Sheet:
    places: dict[str, dict[str, int]] = {}
    for at in positions:
        question, image = _question_and_image(sheet.header[at])
        if places.setdefault(image, {}).setdefault(question, at) != at:
            raise Refusal(f"The table has two columns named {sheet.header[at]!r}. Rename one.")
    questions = list(dict.fromkeys(question for asked in places.values() for question in asked))
    # Some tools number each column's question, which then differs for every image.
    if is_one_question := all(len(asked) == 1 for asked in places.values()):
        places = {image: {"score": min(asked.values())} for image, asked in places.items()}
        questions = ["score"]
    # A respondent's other answers, such as `group` or `comments`, are not about any one image.
    kept = [at for at, name in enumerate(sheet.columns) if at not in positions and name != "score"]
    header = [sheet.header[at] for at in kept]
    defaults = dict.fromkeys(("id", "group", "split", "comments"), "")
    lines = []
    for line in sheet.lines:
        who = [*map(line.cell, kept), *([] if has_rater else [f"line {line.number}"])]
        for image, asked in places.items():
            answers = [line.cell(asked.get(question)) for question in questions]
            if not all(map(is_missing, answers)):
                lines.append(line._replace(cells=[*who, image, *answers]))
    note = f"Took each of {len(positions)} columns as an image's, and each row as a rater's."
    return replace(
        sheet,
        header=[*header, *([] if has_rater else ["rater"]), "image", *questions],
        lines=lines,
        defaults=defaults | ({"score": "score"} if is_one_question else {}),
        notes=[*sheet.notes, note],
    )


def _question_and_image(name: str) -> tuple[str, str]:
    found = _QUESTION_AND_IMAGE.fullmatch(name)
    assert found, "every part of the pattern is optional"
    if not IMAGE_NAME.search(found[2]):
        return "", name
    return as_name(found[1]).rstrip("?:") or "score", found[2]
