"""Data sets of format version 1, whose Parquet shards hold the images and combined ratings."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from cluster import environment
from cluster.console import progress_bar
from cluster.data.manifest import SPLITS, Manifest
from cluster.data.selection import Piece
from cluster.executor import in_threads
from cluster.storage import Location
from kallos.data.copies import Identity, identify
from kallos.errors import Refusal, attempt

_SMALL_COLUMNS = ["id", "hash", "target", "group", "split", "dpchallenge_id"]
_IDENTITIES = pa.schema({"picture": pa.string(), "perceptual_hash": pa.string()})


class _ListedShard(BaseModel):
    path: str
    split: str
    rows: int


class _Shards(BaseModel):
    folder: str
    shards: list[_ListedShard]


def as_manifest(fields: dict[str, Any]) -> Manifest:
    """Its files are the list of rejected rows, and the shards by their place."""
    listed = _Shards.model_validate(fields)
    splits = {name: sum(s.rows for s in listed.shards if s.split == name) for name in SPLITS}
    files = {f"shard {n}": s.path.rpartition("/")[2] for n, s in enumerate(listed.shards)}
    return Manifest.model_validate(
        fields | {"splits": splits, "files": files | {"rejected": "rejected.csv"}}
    )


@dataclass(frozen=True)
class _Shard:
    file: Location

    def read(self, column: str, rows: pa.Table) -> pa.ChunkedArray:
        return self.file.read_table([column])[column].take(rows["at"])


def read_pieces(manifest: Manifest, folder: Location) -> list[Piece]:
    files = [folder / name for role, name in manifest.files.items() if role != "rejected"]
    tables = list(in_threads(lambda file: file.read_table(_SMALL_COLUMNS), files))
    identities, pieces, start = _identities(manifest, files), [], 0
    for file, table in zip(files, tables, strict=True):
        own = identities.take(np.arange(start, start := start + len(table)))
        added = {"family": table["group"], "at": np.arange(len(table))}
        columns = {name: part[name] for part in (table, own) for name in part.column_names}
        pieces.append(Piece(pa.table(columns | added), _Shard(file)))
    return pieces


def _identities(manifest: Manifest, files: list[Location]) -> pa.Table:
    """Version 1 knew files and not pictures. They are found once, and kept in storage."""
    name = hashlib.sha256(f"{manifest.fingerprint}/{manifest.folder}".encode()).hexdigest()[:24]
    if (kept := environment.storage() / "pictures" / f"{name}.parquet").is_file():
        return kept.read_table()
    found: list[Identity] = []
    with progress_bar("Recognising pictures", sum(manifest.splits.values())) as show:
        for identities in in_threads(_identify_shard, files):
            show(len(found := found + identities))
    kept.write_table(table := pa.Table.from_pylist([one._asdict() for one in found], _IDENTITIES))
    return table


def _identify_shard(file: Location) -> list[Identity]:
    identities = []
    for row in file.read_table(["hash", "image"]).to_pylist():
        found = attempt(identify, row["image"] or b"")
        identities.append(Identity(row["hash"], None) if isinstance(found, Refusal) else found)
    return identities
