"""Splits that keep copies of a picture, and rows of one group, on one side."""

from collections import defaultdict

from cluster.data.manifest import SPLITS
from kallos.data.copies import near_pairs
from kallos.data.rows import stable_number
from pipelines.ingest.listing import Entry, Listing


def assign_splits(listing: Listing) -> None:
    _set_aside_leaks(listing)
    straddling = 0
    for family in _families(listing.entries):
        given = {entry.split for entry in family}
        name = _name_of(family)
        split = next((split for split in SPLITS if split in given), generated_split(name))
        for entry in family:
            entry.split = entry.split or split
            entry.family = name if len(family) > 1 or entry.group else None
            straddling += split == "train" != entry.split
    if straddling:
        listing.notes.append(
            f"{straddling} rows of val or test share a group with a train row, or are near-copies "
            "of one. Those count as seen, and no model is measured on them."
        )


def _name_of(family: list[Entry]) -> str:
    """The smallest of its groups or pictures, so that the rows' order does not matter."""
    groups = [entry.group for entry in family if entry.group]
    return min(groups or [e.picture if e.image else e.id or e.picture for e in family])


def generated_split(name: str) -> str:
    """80/10/10, by the name alone, and so the same in every data set."""
    return {8: "val", 9: "test"}.get(stable_number("split", name) % 10, "train")


def _set_aside_leaks(listing: Listing) -> None:
    given = defaultdict(set)
    for entry in listing.entries:
        given[entry.picture].add(entry.split)
    kept = []
    for entry in listing.entries:
        others = sorted(filter(None, given[entry.picture] - {entry.split}))
        if entry.split in ("val", "test") and others:
            what = "image" if entry.image else "text"
            reason = f"the same {what} is in two splits: {entry.split} and {others[0]}"
            listing.rejected += entry.rejections(reason)
        else:
            kept.append(entry)
    listing.entries = kept


def _families(entries: list[Entry]) -> list[list[Entry]]:
    """Entries joined by a shared picture, a near-copy or a group, directly or through others."""
    parent = list(range(len(entries)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_with: dict[tuple[str, str], int] = {}
    for index, entry in enumerate(entries):
        for link in ("picture", "perceptual_hash", "group", "dpchallenge_id"):
            if value := getattr(entry, link):
                parent[root(index)] = root(first_with.setdefault((link, value), index))
    hashes = [entry.perceptual_hash for entry in entries if entry.perceptual_hash]
    for pair in near_pairs(hashes, hashes):
        one, other = (first_with["perceptual_hash", value] for value in pair)
        parent[root(one)] = root(other)
    families = defaultdict(list)
    for index, entry in enumerate(entries):
        families[root(index)].append(entry)
    return list(families.values())
