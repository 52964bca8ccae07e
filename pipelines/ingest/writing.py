"""Writing a checked listing as a data set, without ever harming the one that was there."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cluster import environment, leases
from cluster.console import progress_bar
from cluster.data import raters, ratings
from cluster.data.containers import ImageSource, file_of, read_images
from cluster.data.contents import INDEX, Contents
from cluster.data.dataset import ROWS, SHARED_CONTENTS, STORED, DataSet, is_data_set
from cluster.data.manifest import MANIFEST, SPLITS, Manifest
from cluster.data.selection import COMMENTS
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.listing import Entry, Listing, Rejection, ratings_table
from pipelines.output.spreadsheet import csv_bytes

_MOST_ROWS_A_SHARD = 256
_MOST_BYTES_A_SHARD = 64 * 2**20
_OWN_CONTENTS = "contents"
_VERSION_1_FOLDER = re.compile(r"shards-[0-9a-f]{12}")
# A pack's name and the offset in it, by the image's hash.
_Places = dict[str, tuple[str, int]]


def fingerprint(listing: Listing) -> str:
    """A hash of the content: not of the rows' order or names, or of how the table was saved."""
    rows = sorted(
        json.dumps(
            [
                entry.hash if entry.image else None,
                [f"{value:.7g}" for value in entry.target or ()],
                entry.comments,
                entry.split,
            ]
        )
        for entry in listing.entries
    )
    target = listing.target and listing.target.model_dump_json(include={"kind", "names", "bins"})
    digest = hashlib.sha256(str(target).encode())
    for row in rows:
        digest.update(row.encode())
    hash_of = {entry.id: entry.hash for entry in listing.entries}
    sides = ((hash_of[c.image_a], hash_of[c.image_b], c.outcome) for c in listing.comparisons)
    for choice in sorted(min((a, b, outcome), (b, a, 1 - outcome)) for a, b, outcome in sides):
        digest.update(repr(choice).encode())
    return digest.hexdigest()


def check_destination(out: Location) -> None:
    if is_data_set(out):
        DataSet.open(out)
    elif out.is_file() or (out / MANIFEST).is_file():
        raise Refusal(f"{out} holds something that is not a data set. Choose another --out.")


def contents_for(out: Location | None) -> Contents:
    """Where the files of a data set at `out` go, or of one that is kept in storage."""
    if out is None:
        leases.hold(STORED)
    return Contents(
        out / _OWN_CONTENTS if out else environment.storage() / STORED / SHARED_CONTENTS
    )


def keep_in_storage(listing: Listing, index: pa.Table, executor: Executor) -> DataSet:
    """Under a name that follows from the content. Two commands that get here at once write the
    same files, and neither removes any."""
    contents = contents_for(None)
    manifest = _write_contents(listing, contents, f"../{SHARED_CONTENTS}", index, executor)
    text = manifest.model_dump_json(indent=2).encode()
    location = contents.folder.parent / hashlib.sha256(text).hexdigest()[:16]
    if not is_data_set(location):
        (location / MANIFEST).write(text)
    return DataSet(location, manifest)


def replace_data_set(
    listing: Listing, out: Location, index: pa.Table, executor: Executor
) -> DataSet:
    """Replacing the manifest is the one step that counts. Then what it does not name goes."""
    contents = contents_for(out)
    before = DataSet.open(out).manifest if is_data_set(out) else None
    # The data set may be passed on, and must not carry an image that the table no longer has.
    hashes = {entry.hash for entry in listing.entries}
    stale = {row["pack"] for row in index.to_pylist() if row["hash"] not in hashes}
    index = index.filter(
        pa.array([pack not in stale for pack in index["pack"].to_pylist()], "bool")
    )
    try:
        manifest = _write_contents(listing, contents, _OWN_CONTENTS, index, executor)
        (out / MANIFEST).write(manifest.model_dump_json(indent=2).encode())
    finally:
        for file in contents.unused(DataSet.open(out).file_names() if is_data_set(out) else set()):
            contents.remove(file)
    if before and _VERSION_1_FOLDER.fullmatch(before.folder):
        (out / before.folder).remove_folder()
    return DataSet(out, manifest)


def rejected_csv(rejected: list[Rejection]) -> bytes:
    ordered = sorted(rejected, key=lambda rejection: rejection.line or 0)
    return csv_bytes(("line", "item", "reason"), ((r.line, r.item, r.reason) for r in ordered))


def reads_local_files(listing: Listing) -> bool:
    return any(entry.image and file_of(entry.image).is_local for entry in listing.entries)


def _write_contents(
    listing: Listing, contents: Contents, folder: str, index: pa.Table, executor: Executor
) -> Manifest:
    entries = sorted(
        listing.entries,
        key=lambda e: (SPLITS.index(e.split), e.picture, e.hash, e.id, e.target or []),
    )
    places = _store_images(entries, contents, index, executor, reads_local_files(listing))
    shards = list(_cut(entries))
    rows = (_rows_of(shard, number, places) for number, shard in enumerate(shards))
    files = {
        "rows": contents.add_table("rows", [pa.concat_tables(rows)], ROWS),
        "rejected": contents.add("rejected", rejected_csv(listing.rejected), "/rejected.csv"),
    }
    agreement: dict[str, float] = {}
    people, straddling = raters.RATERS.empty_table(), 0
    if listing.comparisons:
        table = _comparisons(listing, entries)
        files["comparisons"] = contents.add_table("comparisons", [table], ratings.COMPARISONS)
        agreement, people = raters.of_choices(table, len(entries))
        splits = np.array([entry.split for entry in entries])
        straddling = int((splits[table["image_a"]] != splits[table["image_b"]]).sum())
    if (target := listing.target) and target.kind != "choices":
        said = ratings_table(entries, target)
        files["ratings"] = contents.add_table("ratings", [said], ratings.RATINGS)
        agreement = ratings.agreement(said, target, len(entries))
        if len(people := raters.of_ratings(said, listing.corrects_raters)):
            # The fingerprint is of the ratings that a model will learn.
            combined = ratings.combine(said, target, len(entries), raters.offsets(said, people))
            for entry, rating in zip(entries, combined.tolist(), strict=True):
                entry.target = rating
    if len(people):
        files["raters"] = contents.add_table("raters", [people], raters.RATERS)
    if has_comments := any(entry.comments for entry in entries):
        schema = pa.schema({"comments": COMMENTS})
        groups = (
            pa.table([[entry.comments for entry in shard]], schema=schema) for shard in shards
        )
        files["comments"] = contents.add_table("comments", groups, schema)
    return Manifest(
        fingerprint=fingerprint(listing),
        target=listing.target,
        has_images=entries[0].image is not None,
        has_comments=has_comments,
        generated=listing.generated,
        rater_agreement=agreement,
        straddling_choices=straddling,
        rejected=len(listing.rejected),
        splits={split: sum(entry.split == split for entry in entries) for split in SPLITS},
        folder=folder,
        files=files,
    )


def _rows_of(shard: list[Entry], number: int, places: _Places) -> pa.Table:
    packs, offsets = zip(*(places.get(entry.hash, (None, None)) for entry in shard), strict=True)
    stored_at = {"pack": packs, "offset": offsets, "shard": [number] * len(shard)}
    own = {name: [getattr(e, name) for e in shard] for name in ROWS.names if name not in stored_at}
    return pa.table(own | stored_at, schema=ROWS)


def _comparisons(listing: Listing, entries: list[Entry]) -> pa.Table:
    row = {entry.id: number for number, entry in enumerate(entries)}
    lines = [
        choice._asdict() | {"image_a": row[choice.image_a], "image_b": row[choice.image_b]}
        for choice in listing.comparisons
    ]
    order = [(name, "ascending") for name in ratings.COMPARISONS.names]
    return pa.Table.from_pylist(lines, ratings.COMPARISONS).sort_by(order)


def _cut(entries: list[Entry]) -> Iterator[list[Entry]]:
    for _, of_split in itertools.groupby(entries, lambda entry: entry.split):
        shard: list[Entry] = []
        size = 0
        for entry in of_split:
            if len(shard) == _MOST_ROWS_A_SHARD or size > _MOST_BYTES_A_SHARD:
                yield shard
                shard, size = [], 0
            shard.append(entry)
            size += entry.size
        yield shard


def _store_images(
    entries: list[Entry], contents: Contents, index: pa.Table, executor: Executor, local: bool
) -> _Places:
    """Pack the images that the index lacks. New packs are in the rows' order, so that a shard's
    images lie in one stretch of each ingest that added some."""
    hashes, packs, offsets = (index[name].to_pylist() for name in ("hash", "pack", "offset"))
    places = dict(zip(hashes, zip(packs, offsets, strict=True), strict=True))
    new = list({e.hash: e for e in entries if e.image and e.hash not in places}.values())
    jobs = [(contents, [(e.hash, e.image) for e in pack if e.image]) for pack in _cut(new)]
    with progress_bar("Storing images", len(jobs)) as show:
        written = executor.map(_write_pack, jobs, len(new), local or contents.folder.is_local)
        for done, packed in enumerate(written, 1):
            places |= packed
            show(done)
    if new:
        added = (_rows_of(pack, 0, places).select(INDEX.names) for pack in _cut(new))
        contents.add_table("index", [pa.concat_tables(added)], INDEX)
    return places


def _write_pack(job: tuple[Contents, list[tuple[str, ImageSource]]]) -> _Places:
    contents, files = job

    def images() -> Iterator[tuple[str, bytes]]:
        read = read_images(file for _, file in files)
        for (digest, file), image in zip(files, read, strict=True):
            if isinstance(image, Refusal) or hashlib.sha256(image).hexdigest() != digest:
                raise Refusal(f"{file} changed while it was being ingested. Ingest it again.")
            yield digest, image

    pack, offsets = contents.add_pack(images())
    return {digest: (pack, offset) for (digest, _), offset in zip(files, offsets, strict=True)}
