"""A ratings table to a listing: one entry an image, however many rows speak of it."""

from collections import Counter
from typing import Any

import numpy as np

from cluster.data.ratings import combine
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import columns, groups, ratings, scales, words
from pipelines.ingest.choices import list_choices
from pipelines.ingest.listing import Entry, IngestOptions, Listing, ratings_table
from pipelines.ingest.records import Expected, Records
from pipelines.ingest.sheet import Line, Sheet
from pipelines.ingest.sheets import read_sheet


def open_table(file: Location, options: IngestOptions) -> Sheet:
    return read_sheet(
        file, lambda name: columns.is_known(name, options), options.encoding, options.sheet
    )


def read_table(file: Location, options: IngestOptions) -> Listing:
    return list_sheet(open_table(file, options), file.parent, options)


def list_sheet(sheet: Sheet, folder: Location, options: IngestOptions) -> Listing:
    records = Records(sheet, folder, options)
    records.check_splits()
    if records.layout.roles.keys() & {"rater", "winner"}:
        records.recognise_repeated_images()
    listing = list_choices(records) if "winner" in records.layout.roles else _list_ratings(records)
    listing.notes, listing.corrects_raters = records.notes(), not options.raw_ratings
    return listing


def _list_ratings(records: Records) -> Listing:
    sheet, layout = records.sheet, records.layout
    ratings.check_decimal_marks(sheet.lines, layout.ratings, sheet.delimiter)
    listing, rows, unknown = Listing(target=layout.target), [], Counter[str]()
    for line in sheet.lines:
        try:
            rows.append(_entry(records, line))
        except Refusal as reason:
            listing.rejected.append(records.rejection(line, reason))
            if isinstance(reason, ratings.NotANumber) and reason.word:
                unknown[reason.word] += 1
    if words.are_labels(unknown, len(rows) + unknown.total()):
        raise words.refuse_words(unknown, records.options.map)

    by_item: dict[Any, list[Entry]] = {}
    for row in rows:
        by_item.setdefault((row.image or row.id or row.lines[0], row.split), []).append(row)
    items, has_raters = list(by_item.values()), "rater" in layout.roles
    if layout.target and rows:
        scales.check_one_scale(rows, layout.target)
        values = np.array([row.target for row in rows])
        listing.target = scales.refine(layout.target, values, has_raters)
    if has_raters and listing.target and rows:
        groups.check_groups_are_of_images(
            (item[0].id, who, row.group)
            for item in items
            for row in item
            for who, _ in row.by_rater or ()
        )
        _combine_raters(listing, items)
    else:
        _refuse_conflicts(items, sheet.columns)
    settled = groups.one_group_each([{row.group for row in item if row.group} for item in items])
    listing.entries = list(map(_merged, items, settled))
    return listing


def _entry(records: Records, line: Line) -> Entry:
    if line.fault:
        raise Refusal(line.fault)
    layout, name = records.layout, records.name(line)
    # An experiment's log also has rows for its instructions and its pauses.
    if name.startswith("<") and name.endswith(">"):
        raise Expected("the row shows a page of text, and no image")
    entry = Entry(records.text(line, "id") or name, [line.number])
    if layout.target:
        cells = list(map(line.cell, layout.ratings))
        try:
            entry.target = ratings.read_ratings(cells, layout.target, records.labels.ratings)
        except ratings.NotANumber:
            if "image" in layout.roles and not name:
                raise Expected("the row has neither an image nor a rating") from None
            raise
        if "rater" in layout.roles:
            entry.by_rater = [(records.text(line, "rater"), entry.target)]
    entry.image, entry.comments = records.image(line), records.comments(line)
    if not entry.image and not entry.comments:
        raise Refusal("the row has neither an image nor a comment")
    entry.group, entry.split = records.group(line), records.split(line)
    entry.dpchallenge_id = records.text(line, "dpchallenge_id")
    return entry


def _merged(rows: list[Entry], group: str | None) -> Entry:
    first = rows[0]
    first.group = group
    if len(rows) > 1:
        first.comments = list(dict.fromkeys(text for row in rows for text in row.comments))
        first.lines = [line for row in rows for line in row.lines]
    return first


def _refuse_conflicts(items: list[list[Entry]], found: list[str]) -> None:
    for first, *others in items:
        for other in others:
            if not np.array_equal(first.target or [], other.target or [], equal_nan=True):
                raise Refusal(
                    f"{first.id} has conflicting ratings on lines {first.lines[0]} and "
                    f"{other.lines[0]}. The columns found are: {columns.listed(found)}. If they "
                    "are different people's, add a rater column or name it with --column "
                    "rater=NAME."
                )


def _combine_raters(listing: Listing, items: list[list[Entry]]) -> None:
    """Leave all of each item's ratings on its first row, and their combination."""
    target, firsts = listing.target, [rows[0] for rows in items]
    assert target is not None
    for first, rows in zip(firsts, items, strict=True):
        first.by_rater = [said for row in rows for said in row.by_rater or ()]
    combined = combine(ratings_table(firsts, target), target, len(firsts))
    for first, rating in zip(firsts, combined.tolist(), strict=True):
        first.target = rating
