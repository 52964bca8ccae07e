"""Checking a listing's images: each file is read, and decoded unless it is already stored."""

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from cluster.console import progress_bar
from cluster.data.containers import ImageSource, Member, read_images
from cluster.executor import Executor
from kallos.data.copies import Identity, identify
from kallos.errors import Refusal, attempt, or_raise
from pipelines.ingest.listing import Listing
from pipelines.ingest.writing import reads_local_files

_FILES_A_TASK = 64
# Neighbours in a container are read together, so a task is worth more of them than of files.
_MEMBERS_A_TASK = 256
# Two copies with different ratings are common, and are kept.
_FEWEST_COPIES_OF_A_PLACEHOLDER = 3
# A file's hash and size, and its identity unless the index has it.
_Inspected = tuple[str, int, Identity | None]


def inspect(listing: Listing, index: pa.Table, executor: Executor) -> None:
    """Give each entry its hashes, and set aside those whose image cannot be used."""
    hashes, *identities = (index[name].to_pylist() for name in ("hash", *Identity._fields))
    known = dict(zip(hashes, map(Identity, *identities), strict=True))
    with_images = [entry for entry in listing.entries if entry.image]
    files = [entry.image for entry in with_images if entry.image]
    size = _MEMBERS_A_TASK if files and isinstance(files[0], Member) else _FILES_A_TASK
    chunks = [files[at : at + size] for at in range(0, len(files), size)]
    work = functools.partial(_inspect_files, np.sort(_short(hashes)))
    with progress_bar("Checking images", len(files)) as show:
        found = executor.map(work, chunks, len(files), reads_local_files(listing))
        outcomes = (outcome for chunk in found for outcome in chunk)
        for done, (entry, outcome) in enumerate(zip(with_images, outcomes, strict=True), 1):
            if isinstance(outcome, Refusal):
                listing.rejected += entry.rejections(str(outcome))
            else:
                entry.hash, entry.size, identity = outcome
                entry.picture, entry.perceptual_hash = identity or known[entry.hash]
            show(done)
    for entry in listing.entries:
        if entry.image is None:
            entry.hash, entry.picture = _digest([entry.id, entry.comments]), _digest(entry.comments)
    listing.entries = [entry for entry in listing.entries if entry.hash]
    _set_aside_placeholders(listing)


def _set_aside_placeholders(listing: Listing) -> None:
    """A site that has lost a photo serves one notice in its place, and nobody rated the notice."""
    by_file = defaultdict(list)
    for entry in listing.entries:
        by_file[entry.hash].append(entry)
    for entries in list(by_file.values()):
        names = {entry.id for entry in entries}
        ratings = {repr(entry.target) for entry in entries}
        if len(names) >= _FEWEST_COPIES_OF_A_PLACEHOLDER and len(ratings) > 1:
            reason = (
                "the file seems to be the placeholder of a failed download: "
                f"{len(names)} names with different ratings hold the same bytes"
            )
            listing.rejected += [r for e in entries for r in e.rejections(reason, is_expected=True)]
            del by_file[entries[0].hash]
    listing.entries = [entry for entry in listing.entries if entry.hash in by_file]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _short(hashes: Iterable[str]) -> np.ndarray:
    """64 bits of each, so that a million of them are small enough to send to every task."""
    return np.array([int(digest[:16], 16) for digest in hashes], dtype=np.uint64)


def _inspect_files(known: np.ndarray, files: list[ImageSource]) -> list[_Inspected | Refusal]:
    def inspect_file(read: bytes | Refusal) -> _Inspected:
        digest = hashlib.sha256(data := or_raise(read)).hexdigest()
        (short,) = _short([digest])
        is_known = short in known[np.searchsorted(known, short) :][:1]
        return digest, len(data), None if is_known else identify(data)

    return [attempt(inspect_file, read) for read in read_images(files)]
