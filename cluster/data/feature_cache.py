"""Precomputed columns in storage, by image hash, shared by every run and data set."""

import io
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.storage import Location


@dataclass(frozen=True)
class FeatureCache:
    """Parts are named by the range of hashes they hold. Shards are in hash order too, so a
    shard's values lie in a few parts and need no join."""

    folder: Location
    parts: tuple[str, ...]

    @classmethod
    def open(cls, folder: Location) -> "FeatureCache":
        names = (file.name for file in folder.files())
        return cls(folder, tuple(name for name in names if name.endswith(".parquet")))

    def missing(self, hashes: Sequence[str]) -> np.ndarray:
        known = set()
        for part in self._parts_for(hashes):
            known.update(part.read_table(["hash"])["hash"].to_pylist())
        return np.array([digest not in known for digest in hashes])

    def read(self, hashes: Sequence[str]) -> dict[str, np.ndarray]:
        wanted, values = set(hashes), {}
        for part in self._parts_for(hashes):
            table = part.read_table()
            for digest, value in zip(table["hash"].to_pylist(), table["value"], strict=True):
                if digest in wanted:
                    values[digest] = np.load(io.BytesIO(value.as_py()))[()]
        return values

    def write(self, values: Mapping[str, Any]) -> None:
        if not values:
            return
        name = f"{min(values)[:16]}-{max(values)[:16]}-{uuid.uuid4().hex[:8]}.parquet"
        table = pa.table({"hash": list(values), "value": list(map(_as_bytes, values.values()))})
        (self.folder / name).write_table(table)

    def _parts_for(self, hashes: Sequence[str]) -> list[Location]:
        first, last = min(hashes)[:16], max(hashes)[:16]
        ranges = ((name, *name.split("-")[:2]) for name in self.parts)
        return [self.folder / name for name, low, high in ranges if low <= last and high >= first]


def _as_bytes(value: np.ndarray | str) -> bytes:
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return file.getvalue()
