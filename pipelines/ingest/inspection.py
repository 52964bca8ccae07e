"""Checking a listing's images: each file is read, and decoded unless it is already stored."""

import functools
import hashlib
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from cluster.console import progress_bar
from cluster.data.image_files import read_image
from cluster.executor import Executor
from cluster.storage import Location
from kallos.data.copies import Identity, identify
from kallos.errors import Refusal, attempt
from pipelines.ingest.listing import Listing
from pipelines.ingest.writing import reads_local_files

_IMAGES_A_TASK = 64
# A file's hash and size, and its identity unless the index has it.
_Inspected = tuple[str, int, Identity | None]


def inspect(listing: Listing, index: pa.Table, executor: Executor) -> None:
    """Give each entry its hashes, and set aside those whose image cannot be used."""
    hashes, *identities = (index[name].to_pylist() for name in ("hash", *Identity._fields))
    known = dict(zip(hashes, map(Identity, *identities), strict=True))
    with_images = [entry for entry in listing.entries if entry.image]
    files = [entry.image for entry in with_images if entry.image]
    chunks = [files[at : at + _IMAGES_A_TASK] for at in range(0, len(files), _IMAGES_A_TASK)]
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
            text = json.dumps([entry.id, entry.comments])
            entry.hash = entry.picture = hashlib.sha256(text.encode()).hexdigest()
    listing.entries = [entry for entry in listing.entries if entry.hash]


def _short(hashes: Iterable[str]) -> np.ndarray:
    """64 bits of each, so that a million of them are small enough to send to every task."""
    return np.array([int(digest[:16], 16) for digest in hashes], dtype=np.uint64)


def _inspect_files(known: np.ndarray, files: list[Location]) -> list[_Inspected | Refusal]:
    def inspect_file(file: Location) -> _Inspected:
        digest = hashlib.sha256(data := read_image(file)).hexdigest()
        (short,) = _short([digest])
        is_known = short in known[np.searchsorted(known, short) :][:1]
        return digest, len(data), None if is_known else identify(data)

    return [attempt(inspect_file, file) for file in files]
