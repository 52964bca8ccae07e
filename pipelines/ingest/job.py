"""The ingest job: list the source, decode every image once, split, and write."""

import hashlib
import json
import uuid
from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel

from cluster import environment
from cluster.console import progress_bar, say
from cluster.data.dataset import DataSet, is_data_set
from cluster.data.image_files import find_images, read_image, relative_name
from cluster.executor import Executor
from cluster.storage import Location
from kallos.data import images
from kallos.errors import Refusal
from pipelines.ingest import public, shards
from pipelines.ingest.listing import Entry, IngestOptions, Listing, Rejection
from pipelines.ingest.splits import assign_splits
from pipelines.ingest.table import read_table

_IMAGES_A_TASK = 64
_CAUSES_SHOWN = 5


@dataclass(frozen=True)
class Source:
    """DATA as a user gives it: a data set, or a table or folder to be ingested first."""

    address: str
    options: IngestOptions = field(default_factory=IngestOptions)


Data = DataSet | Source


class Ingested(BaseModel):
    rows: int
    rejected: int
    splits: dict[str, int]
    fingerprint: str
    data_set: str
    rejected_file: str


def ingest(source: str, out: str, options: IngestOptions) -> DataSet:
    destination = Location.of(out)
    destination.check_reachable()
    shards.check_destination(destination)
    listing = list_source(Location.of(source), options)
    with Executor() as executor:
        return store(listing, destination, executor)


def open_data(data: Data, executor: Executor) -> DataSet:
    """As a data set that every node can read."""
    if isinstance(data, Source):
        location = Location.of(data.address)
        location.check_reachable()
        if not is_data_set(location):
            return keep_in_storage(list_source(location, data.options), executor)
        if data.options != IngestOptions():
            raise Refusal(f"{location} is already ingested, so the ingest options do not apply.")
        data = DataSet.open(location)
    executor.require_shared(data.location, "the data set")
    return data


def store(listing: Listing, destination: Location, executor: Executor) -> DataSet:
    check(listing, executor)
    destination.check_writable()
    return _announced(listing, shards.replace_data_set(listing, destination, executor))


def keep_in_storage(listing: Listing, executor: Executor) -> DataSet:
    """Store it under a name that follows from the content, so that one source is stored once."""
    check(listing, executor)
    name = _storage_name(listing)
    if is_data_set(folder := environment.storage() / "datasets" / name):
        return _announced(listing, DataSet.open(folder))
    folder.check_writable()
    # Two commands that get here at once write the same files, and neither removes any.
    dataset = shards.write_data_set(listing, folder, f"shards-{name[:12]}", executor)
    return _announced(listing, dataset)


def check_exists(source: Location) -> None:
    source.check_reachable()
    if not source.is_file() and not source.is_folder():
        raise Refusal(f"{source} does not exist.")


def list_source(source: Location, options: IngestOptions) -> Listing:
    if options.scale and not options.scale[0] < options.scale[1]:
        raise Refusal("--scale takes the lowest rating, then the highest.")
    check_exists(source)
    kind = options.format or ("table" if source.is_file() else "folder")
    if kind == "table":
        if not source.is_file():
            raise Refusal(f"{source} is a folder, not a table.")
        listing = read_table(source, options)
    elif options.target or options.scale or options.columns:
        raise Refusal(f"--target, --scale and --column apply to a table, and {source} is not one.")
    else:
        listing = _READERS[kind](source, options)
    if not listing.entries:
        refuse_if_too_many(listing)
    return listing


def check(listing: Listing, executor: Executor) -> None:
    """Decode and hash every image, set aside what fails, and give each entry its split."""
    with_images = [entry for entry in listing.entries if entry.image]
    files = [entry.image for entry in with_images if entry.image]
    chunks = [files[at : at + _IMAGES_A_TASK] for at in range(0, len(files), _IMAGES_A_TASK)]
    with progress_bar("Checking images", len(with_images)) as show:
        found = executor.map(_inspect, chunks, len(with_images), shards.reads_local_files(listing))
        outcomes = (outcome for chunk in found for outcome in chunk)
        for done, (entry, outcome) in enumerate(zip(with_images, outcomes, strict=True), 1):
            if isinstance(outcome, str):
                listing.rejected += entry.rejections(outcome)
            else:
                entry.hash, entry.size = outcome
            show(done)
    for entry in listing.entries:
        if entry.image is None:
            entry.hash = hashlib.sha256(json.dumps([entry.id, entry.comments]).encode()).hexdigest()
    listing.entries = [entry for entry in listing.entries if entry.hash]
    assign_splits(listing)
    refuse_if_too_many(listing)


def refuse_if_too_many(listing: Listing) -> None:
    failed = [rejection for rejection in listing.rejected if not rejection.is_expected]
    usable = sum(len(entry.lines) for entry in listing.entries)
    if usable and len(failed) * 5 <= usable + len(failed):
        return
    if not listing.rejected:
        raise Refusal("There is nothing to ingest: no rows or images were found.")
    counted = failed if usable else listing.rejected
    cause, times = _causes(counted)[0]
    example = next(rejection for rejection in counted if rejection.cause == cause)
    particulars = example.reason.partition(": ")[2]
    file = Location.of(environment.home()) / "logs" / f"rejected-{uuid.uuid4().hex[:8]}.csv"
    shards.write_rejected(listing.rejected, file)
    others = "".join(f"\n  {n}: {other}" for other, n in _causes(counted)[1:_CAUSES_SHOWN])
    raise Refusal(
        f"{len(counted)} of {usable + len(counted)} rows cannot be used, which is more than a "
        f"fifth. The commonest cause ({times} rows) is that {cause}, as with {example.item}"
        f"{f' on line {example.line}' if example.line else ''}"
        f"{f' ({particulars})' if particulars else ''}. All are listed in {file}"
        f"{others}"
    )


def summarise(dataset: DataSet) -> Ingested:
    manifest = dataset.manifest
    return Ingested(
        rows=sum(manifest.splits.values()),
        rejected=manifest.rejected,
        splits=manifest.splits,
        fingerprint=manifest.fingerprint,
        data_set=dataset.location.uri,
        rejected_file=rejected_file(dataset).uri,
    )


def rejected_file(dataset: DataSet) -> Location:
    return dataset.location / dataset.manifest.folder / shards.REJECTED


def _read_folder(folder: Location, options: IngestOptions) -> Listing:
    if not folder.is_folder():
        raise Refusal(f"{folder} is a file, not a folder of images.")
    files = find_images(folder)
    return Listing([Entry(relative_name(file, folder), [None], image=file) for file in files])


_READERS = {
    "folder": _read_folder,
    "ava": public.read_ava,
    "photonet": public.read_photonet,
    "dpc": public.read_dpc,
}


def _inspect(files: list[Location]) -> list[tuple[str, int] | str]:
    """Each file's hash and size, or what is wrong with it."""
    outcomes: list[tuple[str, int] | str] = []
    for file in files:
        try:
            images.decode(data := read_image(file))
            outcomes.append((hashlib.sha256(data).hexdigest(), len(data)))
        except Refusal as reason:
            outcomes.append(str(reason))
    return outcomes


def _storage_name(listing: Listing) -> str:
    """Unlike the fingerprint, it covers all that the data set would hold."""
    entries = [(e.hash, e.id, e.group, e.dpchallenge_id) for e in listing.entries]
    whole = (shards.fingerprint(listing), listing.target, listing.rater_agreement, listing.rejected)
    return hashlib.sha256(repr((whole, entries)).encode()).hexdigest()[:16]


def _causes(rejected: list[Rejection]) -> list[tuple[str, int]]:
    return Counter(rejection.cause for rejection in rejected).most_common()


def _announced(listing: Listing, dataset: DataSet) -> DataSet:
    manifest = dataset.manifest
    for note in listing.notes:
        say(note)
    splits = ", ".join(f"{rows} {split}" for split, rows in manifest.splits.items())
    target = manifest.target.describe() if manifest.target else "no ratings"
    say(f"Ingested {len(listing.entries)} rows ({splits}) with {target}")
    if listing.rejected:
        say(f"Set aside {len(listing.rejected)} rows, listed in {rejected_file(dataset)}")
        for cause, times in _causes(listing.rejected)[:_CAUSES_SHOWN]:
            say(f"  {times}: {cause}")
    return dataset
