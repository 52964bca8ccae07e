"""Splits that keep copies of a picture, and rows of one group, on one side."""

from collections import defaultdict
from collections.abc import Iterable

from cluster.data.manifest import SPLITS
from kallos.data.copies import near_pairs
from kallos.data.rows import stable_number
from pipelines.ingest.listing import Entry, Listing

_LARGEST_SHARE_OF_A_SET = 0.05


def assign_splits(listing: Listing) -> None:
    _set_aside_leaks(listing)
    _drop_lost_choices(listing)
    straddling = 0
    for family in _families(listing):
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
    if listing.comparisons:
        listing.notes.append(_describe_choices(listing))


def _describe_choices(listing: Listing) -> str:
    split_of = {entry.id: entry.split for entry in listing.entries}
    sides = [(split_of[choice.image_a], split_of[choice.image_b]) for choice in listing.comparisons]
    within = {split: sides.count((split, split)) for split in SPLITS}
    counts = ", ".join(f"{number} {split}" for split, number in within.items())
    return (
        f"Of {len(sides)} choices, {len(sides) - sum(within.values())} straddle two splits, and "
        f"are left out of training and of each split's figures. The rest: {counts}."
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


def connected(count: int, links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The numbers below `count`, in sets that are linked directly or through others."""
    parent = list(range(count))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for one, other in links:
        parent[root(one)] = root(other)
    sets = defaultdict(list)
    for index in range(count):
        sets[root(index)].append(index)
    return list(sets.values())


def _families(listing: Listing) -> list[list[Entry]]:
    """Entries joined by a shared picture, a near-copy or a group, directly or through others."""
    entries, links = listing.entries, []
    first_with: dict[tuple[str, str], int] = {}
    for index, entry in enumerate(entries):
        for link in ("picture", "perceptual_hash", "group", "dpchallenge_id"):
            value = getattr(entry, link)
            if value and (first := first_with.setdefault((link, value), index)) != index:
                links.append((index, first))
    hashes = [entry.perceptual_hash for entry in entries if entry.perceptual_hash]
    for one, other in near_pairs(hashes, hashes):
        links.append((first_with["perceptual_hash", one], first_with["perceptual_hash", other]))
    families = connected(len(entries), links)
    if listing.comparisons:
        # Where images were compared only within small sets, keeping each set whole loses no choice.
        number = {entry.id: index for index, entry in enumerate(entries)}
        pairs = [(number[choice.image_a], number[choice.image_b]) for choice in listing.comparisons]
        sets = connected(len(entries), links + pairs)
        if max(map(len, sets)) <= _LARGEST_SHARE_OF_A_SET * len(entries):
            families = sets
    return [[entries[index] for index in family] for family in families]


def _drop_lost_choices(listing: Listing) -> None:
    """Those of an image that was set aside."""
    kept = {entry.id for entry in listing.entries} if listing.comparisons else set()
    listing.comparisons = [c for c in listing.comparisons if {c.image_a, c.image_b} <= kept]
