"""The ingest job: list the source, decode every image once, split, and write."""

import uuid
from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel

from cluster import environment
from cluster.console import say
from cluster.data.dataset import DataSet, is_data_set
from cluster.data.image_files import relative_name
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import public, writing
from pipelines.ingest.inspection import inspect
from pipelines.ingest.listing import Entry, IngestOptions, Listing, Rejection
from pipelines.ingest.sources import LabelSource
from pipelines.ingest.splits import assign_splits
from pipelines.ingest.table import list_sheet
from pipelines.ingest.unpacking import unpacked

_CAUSES_SHOWN = 5
_PUBLIC = {"ava": public.read_ava, "photonet": public.read_photonet, "dpc": public.read_dpc}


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
    # Of choices between pairs, those whose two images are in different splits.
    straddling_choices: int = 0


def ingest(source: str, out: str, options: IngestOptions) -> DataSet:
    destination = Location.of(out)
    destination.check_reachable()
    writing.check_destination(destination)
    listing = list_source(Location.of(source), options)
    with Executor() as executor:
        return store(listing, destination, executor)


def open_data(data: Data, executor: Executor) -> DataSet:
    """As a data set that every node can read."""
    if isinstance(data, Source):
        location = Location.of(data.address)
        location.check_reachable()
        if not is_data_set(location):
            return store(list_source(location, data.options), None, executor)
        if data.options != IngestOptions():
            raise Refusal(f"{location} is already ingested, so the ingest options do not apply.")
        data = DataSet.open(location)
    executor.require_shared(data.location, "the data set")
    return data


def store(listing: Listing, destination: Location | None, executor: Executor) -> DataSet:
    """Check the images, split the rows, and write. Without a destination, into storage."""
    index = writing.contents_for(destination).index()
    with unpacked(listing, executor):
        inspect(listing, index, executor)
        assign_splits(listing)
        refuse_if_too_many(listing)
        (destination or environment.storage()).check_writable()
        if destination is None:
            return _announced(listing, writing.keep_in_storage(listing, index, executor))
        return _announced(listing, writing.replace_data_set(listing, destination, index, executor))


def check_exists(source: Location) -> None:
    source.check_reachable()
    if not source.is_file() and not source.is_folder():
        raise Refusal(f"{source} does not exist.")


def list_source(source: Location, options: IngestOptions) -> Listing:
    if options.scale and not options.scale[0] < options.scale[1]:
        raise Refusal("--scale takes the lowest rating, then the highest.")
    check_exists(source)
    labelled = LabelSource(source, options)
    if labelled.kind != "folder" and labelled.kind not in _PUBLIC:
        listing = list_sheet(labelled.sheet(), labelled.folder, labelled.options)
        if labelled.kind == "imagefolder" and not labelled.is_file:
            named = len(listing.entries) + len({rejection.item for rejection in listing.rejected})
            if (unlisted := len(labelled.images()) - named) > 0:
                listing.notes.append(f"Left out {unlisted} images that the metadata does not list")
    elif options.target or options.scale or options.columns or options.raters or options.map:
        raise Refusal(
            f"--target, --scale, --column, --raters and --map apply to a table, and {source} is "
            "not one. For stars in XMP or folders named by rating, add --format xmp or folders."
        )
    elif labelled.kind in _PUBLIC:
        listing = _PUBLIC[labelled.kind](source, options)
    else:
        entries = [Entry(relative_name(file, source), [None], file) for file in labelled.images()]
        listing = Listing(entries, notes=labelled.hint())
    if not listing.entries:
        refuse_if_too_many(listing)
    return listing


def refuse_if_too_many(listing: Listing) -> None:
    failed = [rejection for rejection in listing.rejected if not rejection.is_expected]
    usable = sum(len(entry.lines) for entry in listing.entries)
    if listing.target and listing.target.kind == "choices":
        usable = len(listing.comparisons)
    if usable and len(failed) * 5 <= usable + len(failed):
        return
    if not listing.rejected:
        raise Refusal("There is nothing to ingest: no rows or images were found.")
    for note in listing.notes:
        say(note)
    counted = failed or listing.rejected
    cause, times = _causes(counted)[0]
    example = next(rejection for rejection in counted if rejection.cause == cause)
    particulars = example.reason.partition(": ")[2]
    file = Location.of(environment.home()) / "logs" / f"rejected-{uuid.uuid4().hex[:8]}.csv"
    file.write(writing.rejected_csv(listing.rejected))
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
        straddling_choices=manifest.straddling_choices,
    )


def rejected_file(dataset: DataSet) -> Location:
    return dataset.contents.folder / dataset.manifest.files["rejected"]


def _causes(rejected: list[Rejection]) -> list[tuple[str, int]]:
    return Counter(rejection.cause for rejection in rejected).most_common()


def _announced(listing: Listing, dataset: DataSet) -> DataSet:
    manifest = dataset.manifest
    for note in listing.notes:
        say(note)
    splits = ", ".join(f"{rows} {split}" for split, rows in manifest.splits.items())
    target = manifest.target.describe() if manifest.target else "no ratings"
    say(f"Ingested {len(listing.entries)} rows ({splits}) with {target}")
    if corrected := [rater for rater in dataset.list_raters() if abs(rater.offset) > 1e-3]:
        harshest, mildest = (pick(corrected, key=lambda r: r.offset) for pick in (min, max))
        say(
            f"Allowed for harsh and lenient raters, from {harshest.rater} ({harshest.offset:+.2f}) "
            f"to {mildest.rater} ({mildest.offset:+.2f}). --raw-ratings turns that off."
        )
    if listing.rejected:
        say(f"Set aside {len(listing.rejected)} rows, listed in {rejected_file(dataset)}")
        for cause, times in _causes(listing.rejected)[:_CAUSES_SHOWN]:
            say(f"  {times}: {cause}")
    return dataset
