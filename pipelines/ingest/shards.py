"""Writing a checked listing as a data set, without ever harming the one that was there."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator

import pyarrow as pa

from cluster.console import progress_bar
from cluster.data.dataset import (
    MANIFEST,
    SCHEMA,
    SPLITS,
    DataSet,
    Manifest,
    Shard,
    Split,
    is_data_set,
)
from cluster.data.image_files import read_image
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.listing import Entry, Listing, Rejection
from pipelines.output.spreadsheet import write_csv

REJECTED = "rejected.csv"
_MOST_ROWS_A_SHARD = 256
_MOST_BYTES_A_SHARD = 64 * 2**20
_OWN_FOLDER = re.compile(r"shards-[0-9a-f]{12}")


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
    return digest.hexdigest()


def check_destination(out: Location) -> None:
    if is_data_set(out):
        DataSet.open(out)
    elif out.is_file() or (out / MANIFEST).is_file():
        raise Refusal(f"{out} holds something that is not a data set. Choose another --out.")


def replace_data_set(listing: Listing, out: Location, executor: Executor) -> DataSet:
    """The shards go into a new folder, and replacing the manifest is the one step that counts."""
    replaced = DataSet.open(out).manifest.folder if is_data_set(out) else ""
    folder = f"shards-{uuid.uuid4().hex[:12]}"
    try:
        dataset = write_data_set(listing, out, folder, executor)
    except BaseException:
        if not is_data_set(out) or DataSet.open(out).manifest.folder != folder:
            (out / folder).remove_folder()
        raise
    if _OWN_FOLDER.fullmatch(replaced):
        (out / replaced).remove_folder()
    return dataset


def write_data_set(listing: Listing, out: Location, folder: str, executor: Executor) -> DataSet:
    planned = [
        (Shard(path=f"{folder}/{split}-{index:05}.parquet", split=split, rows=len(rows)), rows)
        for split in SPLITS
        for index, rows in enumerate(_cut(listing.entries, split))
    ]
    manifest = Manifest(
        fingerprint=fingerprint(listing),
        target=listing.target,
        has_images=listing.entries[0].image is not None,
        has_comments=any(entry.comments for entry in listing.entries),
        generated=listing.generated,
        rater_agreement=listing.rater_agreement,
        rejected=len(listing.rejected),
        folder=folder,
        shards=[shard for shard, _ in planned],
    )
    jobs = [(out / shard.path, rows) for shard, rows in planned]
    local = reads_local_files(listing) or out.is_local
    with progress_bar("Writing shards", len(jobs)) as show:
        for done, _ in enumerate(executor.map(_write_shard, jobs, len(listing.entries), local), 1):
            show(done)
    write_rejected(listing.rejected, out / folder / REJECTED)
    (out / MANIFEST).write(manifest.model_dump_json(indent=2).encode())
    return DataSet(out, manifest)


def write_rejected(rejected: list[Rejection], file: Location) -> None:
    ordered = sorted(rejected, key=lambda rejection: rejection.line or 0)
    with file.draft() as draft:
        write_csv(draft, ("line", "item", "reason"), ((r.line, r.item, r.reason) for r in ordered))


def reads_local_files(listing: Listing) -> bool:
    return any(entry.image and entry.image.is_local for entry in listing.entries)


def _cut(entries: list[Entry], split: Split) -> Iterator[list[Entry]]:
    rows: list[Entry] = []
    size = 0
    of_split = (entry for entry in entries if entry.split == split)
    for entry in sorted(of_split, key=lambda entry: (entry.hash, entry.target or [], entry.id)):
        if len(rows) == _MOST_ROWS_A_SHARD or size > _MOST_BYTES_A_SHARD:
            yield rows
            rows, size = [], 0
        rows.append(entry)
        size += entry.size
    if rows:
        yield rows


def _write_shard(job: tuple[Location, list[Entry]]) -> None:
    file, entries = job
    rows = []
    for entry in entries:
        try:
            image = read_image(entry.image) if entry.image else None
        except Refusal:
            image = b""
        if image is not None and hashlib.sha256(image).hexdigest() != entry.hash:
            raise Refusal(f"{entry.image} changed while it was being ingested. Ingest it again.")
        rows.append({name: getattr(entry, name) for name in SCHEMA.names} | {"image": image})
    file.write_table(pa.Table.from_pylist(rows, SCHEMA))
