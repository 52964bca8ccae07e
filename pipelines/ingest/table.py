"""A ratings table to a listing: one entry an image, however many rows speak of it."""

import ast
import contextlib
import json
import posixpath
import warnings
from typing import Any

import numpy as np

from cluster.data.ratings import combine
from cluster.storage import Location
from kallos.data.comments import normalise
from kallos.data.targets import Target
from kallos.errors import Refusal
from pipelines.ingest import columns, ratings
from pipelines.ingest.listing import Entry, IngestOptions, Listing, Rejection, ratings_table
from pipelines.ingest.sheets import as_text, is_blank, read_sheet

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_BINS = 101


def read_table(file: Location, options: IngestOptions) -> Listing:
    sheet = read_sheet(
        file, lambda name: columns.is_known(name, options), options.encoding, options.sheet
    )
    layout = columns.find_layout(sheet.columns, options)
    ratings.check_decimal_marks(sheet.lines, layout.ratings, sheet.delimiter)
    images = Location.of(options.images) if options.images else file.parent
    listing = Listing(target=layout.target)
    if layout.ignored:
        listing.notes.append(f"Columns not used: {', '.join(layout.ignored)}")

    # In a text file, a value under no name means that a stray delimiter has shifted the row.
    named = max(position for position, name in enumerate(sheet.columns) if name) + 1
    items: dict[Any, list[Entry]] = {}
    for number, cells in sheet.lines:
        cells = cells + [None] * (named - len(cells))
        row = {role: cells[position] for role, position in layout.roles.items()}
        try:
            if sheet.delimiter and not all(map(is_blank, cells[named:])):
                raise Refusal("the row has more cells than the header")
            entry = _entry(number, row, images)
            if layout.target:
                rating_cells = [cells[position] for position in layout.ratings]
                entry.target = ratings.read_ratings(rating_cells, layout.target)
                if "rater" in row:
                    entry.by_rater = [(as_text(row["rater"]) or None, entry.target)]
        except Refusal as reason:
            item = as_text(row.get("image")) or as_text(row.get("id"))
            listing.rejected.append(Rejection(number, item, str(reason)))
            continue
        items.setdefault((entry.image or entry.id or number, entry.split), []).append(entry)

    if "rater" in layout.roles and layout.target and items:
        _combine_raters(listing, list(items.values()))
    else:
        _refuse_conflicts(list(items.values()), sheet.columns)
    listing.entries = [_merged(rows) for rows in items.values()]
    return listing


def _entry(number: int, row: dict[str, Any], images: Location) -> Entry:
    path = as_text(row.get("image")).replace("\\", "/")
    comments = _comments(row.get("comments"))
    if "image" in row and not path:
        raise Refusal("the image is blank")
    if not path and not comments:
        raise Refusal("the row has neither an image nor a comment")
    split = as_text(row.get("split")).lower()
    if split and split not in _SPLIT_NAMES:
        raise Refusal(f"the split is not train, val or test: {split[:40]!r}")
    return Entry(
        id=as_text(row.get("id")) or path,
        lines=[number],
        image=_locate(path, images) if path else None,
        comments=comments,
        group=as_text(row.get("group")) or None,
        split=_SPLIT_NAMES.get(split),
        dpchallenge_id=as_text(row.get("dpchallenge_id")) or None,
    )


def _locate(path: str, images: Location) -> Location:
    if path.startswith(("/", "s3://")):
        return Location.of(path)
    if "://" in path:
        raise Refusal("the image is a web address, and only paths and s3:// are read")
    scheme = "" if images.is_local else "s3://"
    return Location(scheme + posixpath.normpath(f"{images.path}/{path}"))


def _comments(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.lstrip().startswith("[") and cell.rstrip().endswith("]"):
        # A list as JSON writes it into a cell, or as pandas does.
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                with warnings.catch_warnings(action="ignore"):
                    parsed = parse(cell.strip())
                if isinstance(parsed, list) and all(isinstance(text, str) for text in parsed):
                    "".join(parsed).encode()
                    cell = parsed
                    break
    listed = cell if isinstance(cell, list) else [cell]
    return [comment for text in listed if (comment := normalise(as_text(text)))]


def _merged(rows: list[Entry]) -> Entry:
    first = rows[0]
    if len(rows) > 1:
        first.comments = list(dict.fromkeys(text for row in rows for text in row.comments))
        first.group = next((row.group for row in rows if row.group), None)
        first.lines = [line for row in rows for line in row.lines]
    return first


def _refuse_conflicts(items: list[list[Entry]], found: list[str]) -> None:
    for first, *others in items:
        for other in others:
            if not np.array_equal(first.target or [], other.target or [], equal_nan=True):
                raise Refusal(
                    f"{first.id} has conflicting ratings on lines {first.lines[0]} and "
                    f"{other.lines[0]}. The columns found are: {', '.join(found)}. If they are "
                    "different people's, add a rater column or name it with --column rater=NAME."
                )


def _combine_raters(listing: Listing, items: list[list[Entry]]) -> None:
    """Leave all of each item's ratings on its first row, and their combination."""
    target, firsts = listing.target, [rows[0] for rows in items]
    assert target is not None
    if bins := _whole_number_bins(target, np.array([row.target for rows in items for row in rows])):
        known = {"name": target.name, "scale_is_inferred": target.scale is None}
        target = listing.target = Target.votes(bins[0], bins[-1], len(bins)).model_copy(
            update=known
        )
    for first, rows in zip(firsts, items, strict=True):
        first.by_rater = [said for row in rows for said in row.by_rater or ()]
    combined = combine(ratings_table(firsts, target), target, len(firsts))
    for first, rating in zip(firsts, combined.tolist(), strict=True):
        first.target = rating


def _whole_number_bins(target: Target, values: np.ndarray) -> range | None:
    if target.kind != "score":
        return None
    low, high = target.scale or (values.min(), values.max())
    whole = (values % 1 == 0).all() and low % 1 == 0 and high % 1 == 0
    return range(int(low), int(high) + 1) if whole and 0 < high - low < _MOST_BINS else None
