"""AVA, Photo.net and DPC-Captions, as their owners lay them out."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from cluster.data.image_files import find_images
from cluster.storage import Location
from kallos.data.comments import normalise
from kallos.data.rows import stable_number
from kallos.data.targets import Target
from kallos.errors import Refusal
from pipelines.ingest.listing import Entry, IngestOptions, Listing, Rejection
from pipelines.ingest.ratings import check_votes
from pipelines.ingest.sheets import parse_json, read_text

# Both data sets' papers call a photo good when its mean is above this.
_THRESHOLD = 5
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,12}")
_READING_THREADS = 16


def read_ava(source: Location, options: IngestOptions) -> Listing:
    """Each line of AVA.txt: an index, the id, ten counts, two tags and the challenge."""
    folder, votes = _folder_and_file(source, "AVA.txt")
    test_list = folder / "aesthetics_image_lists" / "generic_test.jpgl"
    if not test_list.is_file():
        raise Refusal(f"{test_list} is missing. It lists AVA's official test photos.")
    test = set(read_text(test_list, options.encoding).split())
    listing = Listing(target=Target.votes(1, 10, 10, _THRESHOLD))

    def parse(fields: list[str], entry: Entry) -> None:
        entry.target = _counts(fields, first=2, bins=10, total_fields=15)
        check_votes(entry.target)
        is_val = stable_number("val", entry.id) % 10 == 0
        entry.split = "test" if entry.id in test else "val" if is_val else "train"
        entry.dpchallenge_id = entry.id

    _read_lines(listing, votes, options, parse)
    _attach_images(listing, folder, options)
    _attach_comments(listing, folder / "AVA-Comments", options)
    return listing


def read_photonet(source: Location, options: IngestOptions) -> Listing:
    """Each line: an index, the id, n, the mean, the variance and seven counts."""
    folder, votes = _folder_and_file(source, "photonet_dataset.txt")
    listing = Listing(target=Target.votes(1, 7, 7, _THRESHOLD))
    miscounted = []

    def parse(fields: list[str], entry: Entry) -> None:
        entry.target = _counts(fields, first=5, bins=7, total_fields=12)
        if set(entry.target) == {-1}:
            raise _KnownGap("Photo.net gives no votes for it")
        check_votes(entry.target)
        if fields[2] != f"{sum(entry.target):.0f}":
            miscounted.append(entry.id)

    _read_lines(listing, votes, options, parse)
    if miscounted:
        listing.notes.append(
            f"In {len(miscounted)} rows the counts do not sum to n. The counts are what is used."
        )
    _attach_images(listing, folder, options)
    _attach_comments(listing, folder / "comments", options)
    return listing


def read_dpc(source: Location, options: IngestOptions) -> Listing:
    """One JSON file an aspect, each {"<id>.jpg": ["comment", ...]}. A photo may be in several."""
    folder = source.parent if source.is_file() else source
    in_folder = (file for file in folder.files() if re.fullmatch(r"[^.].*\.json", file.name))
    files = [source] if source.is_file() else list(in_folder)
    if not files:
        raise Refusal(f"{folder} holds none of DPC-Captions' JSON files.")
    listing = Listing()
    comments: dict[str, list[str]] = {}
    for file in files:
        for name, given in _json_object(file, options).items():
            if isinstance(given, list) and all(isinstance(comment, str) for comment in given):
                comments.setdefault(PurePosixPath(name).stem, []).extend(map(normalise, given))
            else:
                reason = f"the comments are not a list of texts: {file.name}"
                listing.rejected.append(Rejection(None, name, reason))
    for photo, given in comments.items():
        kept = list(dict.fromkeys(filter(None, given)))
        if kept:
            listing.entries.append(Entry(photo, [None], comments=kept, dpchallenge_id=photo))
        else:
            listing.rejected.append(Rejection(None, photo, "it has no comment", is_expected=True))
    _attach_images(listing, folder, options)
    return listing


class _KnownGap(Refusal):
    """A fault that every copy of the data set has."""


def _folder_and_file(source: Location, name: str) -> tuple[Location, Location]:
    if source.is_file():
        return source.parent, source
    if not (source / name).is_file():
        raise Refusal(f"{source} has no {name}.")
    return source, source / name


def _read_lines(
    listing: Listing,
    file: Location,
    options: IngestOptions,
    parse: Callable[[list[str], Entry], None],
) -> None:
    first_line: dict[str, int] = {}
    for number, line in _numbered(read_text(file, options.encoding)):
        fields = line.split()
        entry = Entry("".join(fields[1:2]), [number])
        try:
            parse(fields, entry)
            if (first := first_line.setdefault(entry.id, number)) != number:
                raise Refusal(f"the id is listed twice: first on line {first}")
        except Refusal as reason:
            known = isinstance(reason, _KnownGap)
            listing.rejected.append(Rejection(number, entry.id, str(reason), known))
        else:
            listing.entries.append(entry)


def _counts(fields: list[str], first: int, bins: int, total_fields: int) -> list[float]:
    if len(fields) != total_fields:
        raise Refusal(f"the line does not have {total_fields} fields: it has {len(fields)}")
    counts = fields[first : first + bins]
    if not all(map(_WHOLE_NUMBER.fullmatch, counts)):
        raise Refusal("the votes are not whole numbers")
    return [float(count) for count in counts]


def _attach_images(listing: Listing, folder: Location, options: IngestOptions) -> None:
    """Find them by one listing: asking S3 about each of 255,000 photos would take hours."""
    images = Location.of(options.images) if options.images else folder / "images"
    by_id = {PurePosixPath(file.name).stem: file for file in find_images(images)}
    for entry in listing.entries:
        entry.image = by_id.get(entry.id)
        if entry.image is None:
            reason = f"the image file is missing: not in {images}"
            listing.rejected.append(Rejection(entry.lines[0], entry.id, reason, is_expected=True))
    listing.entries = [entry for entry in listing.entries if entry.image]


def _attach_comments(listing: Listing, folder: Location, options: IngestOptions) -> None:
    files = {file.name: file for file in folder.files()}

    def attach(entry: Entry) -> Rejection | None:
        if file := files.get(f"{entry.id}.txt"):
            try:
                lines = _numbered(read_text(file, options.encoding))
            except Refusal as error:
                reason = f"its comments need another --encoding: {error}"
                return Rejection(entry.lines[0], entry.id, reason)
            entry.comments = [normalise(line) for _, line in lines]
        return None

    with ThreadPoolExecutor(_READING_THREADS) as threads:
        faults = list(threads.map(attach, listing.entries))
    listing.rejected += filter(None, faults)
    listing.entries = [e for e, fault in zip(listing.entries, faults, strict=True) if not fault]


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
    return ((number, line) for number, line in lines if line.strip())


def _json_object(file: Location, options: IngestOptions) -> dict[str, object]:
    text = read_text(file, options.encoding)
    try:
        document = parse_json(text)
    except ValueError as error:
        raise Refusal(f"{file} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Refusal(f"{file} must map each image's name to a list of comments.")
    return document
