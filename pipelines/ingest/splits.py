"""Splits that keep identical images, and rows of one group, on one side."""

from collections import defaultdict

from kallos.data.rows import stable_number
from pipelines.ingest.listing import Entry, Listing


def assign_splits(listing: Listing) -> None:
    _set_aside_leaks(listing)
    for family in _families(listing.entries):
        given = {entry.split for entry in family}
        # The smallest name, so that the choice does not depend on the order of the rows.
        group = min((entry.group for entry in family if entry.group), default=None)
        first = family[0]
        split = next(
            (name for name in ("train", "val", "test") if name in given),
            generated_split(group or (first.hash if first.image else first.id or first.hash)),
        )
        for entry in family:
            entry.split = entry.split or split
            entry.group = group


def generated_split(name: str) -> str:
    """80/10/10, by the name alone, and so the same in every data set."""
    return {8: "val", 9: "test"}.get(stable_number("split", name) % 10, "train")


def _set_aside_leaks(listing: Listing) -> None:
    given = defaultdict(set)
    for entry in listing.entries:
        given[entry.hash].add(entry.split)
    kept = []
    for entry in listing.entries:
        others = sorted(filter(None, given[entry.hash] - {entry.split}))
        if entry.split in ("val", "test") and others:
            what = "image" if entry.image else "text"
            reason = f"the same {what} is in two splits: {entry.split} and {others[0]}"
            listing.rejected += entry.rejections(reason)
        else:
            kept.append(entry)
    listing.entries = kept


def _families(entries: list[Entry]) -> list[list[Entry]]:
    """Entries joined by a shared image or group, directly or through others."""
    parent = list(range(len(entries)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_with: dict[tuple[str, str], int] = {}
    for index, entry in enumerate(entries):
        for link in [("hash", entry.hash), *([("group", entry.group)] if entry.group else [])]:
            parent[root(index)] = root(first_with.setdefault(link, index))
    families = defaultdict(list)
    for index, entry in enumerate(entries):
        families[root(index)].append(entry)
    return list(families.values())
