"""A table of choices between pairs to a listing: its images, and a comparison for each row."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from cluster.data.containers import ImageSource
from cluster.data.manifest import SPLITS
from kallos.errors import Refusal
from pipelines.ingest import groups, words
from pipelines.ingest.cells import as_name, is_missing
from pipelines.ingest.listing import Comparison, Entry, Listing
from pipelines.ingest.records import Expected, Records
from pipelines.ingest.sheet import Line

_SIDES = ("image_a", "image_b")


def list_choices(records: Records) -> Listing:
    listing = Listing(target=records.layout.target)
    entries: dict[ImageSource | None, Entry] = {}
    ids, unknown = Counter[str](), Counter[str]()
    of_images: dict[str, set[str]] = defaultdict(set)
    read: list[tuple[Line, list[Entry], Comparison, str | None, str | None]] = []
    for line in records.sheet.lines:
        try:
            if line.fault:
                raise Refusal(line.fault)
            outcome = outcome_of(records, line, unknown)
            images = [records.image(line, side) for side in _SIDES]
            if images[0] == images[1]:
                raise Expected("the two images are the same")
            split, group = records.split(line), records.group(line)
            rater = records.text(line, "rater")
        except Refusal as reason:
            listing.rejected.append(records.rejection(line, reason))
            continue
        for side, image in zip(_SIDES, images, strict=True):
            if image not in entries:
                # A container may give many images one name, and a comparison needs them apart.
                ids[name := records.name(line, side)] += 1
                entries[image] = Entry(
                    f"{name} ({ids[name]})" if ids[name] > 1 else name, [], image
                )
            entry = entries[image]
            # An image that any training choice has is a training image.
            entry.split = min(filter(None, (entry.split, split)), key=SPLITS.index, default=None)
            of_images[entry.id] |= {group} if group else set()
        pair = [entries[image] for image in images]
        read.append((line, pair, Comparison(pair[0].id, pair[1].id, rater, outcome), split, group))
    if words.are_labels(unknown, len(read) + unknown.total()):
        option = words.map_option(records.options.map, dict.fromkeys(sorted(unknown), "SIDE"))
        raise Refusal(
            f"The winner column holds {', '.join(sorted(unknown))}. Say which is a, b or tie, "
            f"as in {option}"
        )

    groups.check_groups_are_of_images(
        (entry.id, choice.rater, group) for _, pair, choice, _, group in read for entry in pair
    )
    for line, pair, choice, split, _ in read:
        if earlier := [entry.split for entry in pair if split and entry.split != split]:
            leak = Expected(
                f"an image of a held-out choice is in another split too: {split} and {earlier[0]}. "
                "To split by image, add --column split="
            )
            listing.rejected.append(records.rejection(line, leak))
            continue
        listing.comparisons.append(choice)
        for entry in pair:
            entry.lines.append(line.number)
    listing.entries = [entry for entry in entries.values() if entry.lines]
    settled = groups.one_group_each([of_images[entry.id] for entry in listing.entries])
    for entry, group in zip(listing.entries, settled, strict=True):
        entry.group = group
    return listing


def outcome_of(records: Records, line: Line, unknown: Counter[str]) -> float:
    cell = records.cell(line, "winner")
    if (winner := as_name(cell).replace("\\", "/")) in records.labels.outcomes:
        return records.labels.outcomes[winner]
    if is_missing(cell):
        raise Expected("the winner is blank")
    pair = [PurePosixPath(as_name(records.name(line, side))) for side in _SIDES]
    for names in map(str, pair), (path.name for path in pair), (path.stem for path in pair):
        if sum(is_winner := [name == str(PurePosixPath(winner)) for name in names]) == 1:
            return float(is_winner[0])
    unknown[winner] += 1
    raise Refusal(f"the winner is not a, b, left, right, tie or one of the two: {winner[:40]!r}")
