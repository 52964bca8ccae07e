"""Precomputed columns in storage, by picture, shared by every run and data set."""

import io
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from cluster.storage import Location

_INDEX = "index.npz"
# These wait for S3, and do little else.
_READING_THREADS = 8


@dataclass(frozen=True)
class FeatureCache:
    """Values lie in parts that never change. An index says which part holds each picture."""

    folder: Location
    parts: np.ndarray
    # The first 64 bits of each picture's hash, in order, and the number of its part.
    keys: np.ndarray
    part_of_key: np.ndarray

    @classmethod
    def open(cls, folder: Location) -> "FeatureCache":
        """Brings the index up to date with the parts, which any process may have added to."""
        names = {file.name for file in folder.files()}
        index = {"parts": np.array([], str), "keys": _keys([]), "part_of_key": np.array([], int)}
        if _INDEX in names:
            stored = dict(np.load(io.BytesIO((folder / _INDEX).read())))
            index = stored if names.issuperset(stored["parts"].tolist()) else index
        if new := sorted(
            {n for n in names if n.endswith(".parquet")} - set(index["parts"].tolist())
        ):
            with ThreadPoolExecutor(_READING_THREADS) as threads:
                added = list(threads.map(lambda name: _keys_in(folder / name), new))
            numbers = np.repeat(len(index["parts"]) + np.arange(len(new)), list(map(len, added)))
            keys, first = np.unique(np.concatenate([index["keys"], *added]), return_index=True)
            index = {
                "parts": np.append(index["parts"], new),
                "keys": keys,
                "part_of_key": np.append(index["part_of_key"], numbers)[first],
            }
            np.savez(file := io.BytesIO(), allow_pickle=False, **index)
            (folder / _INDEX).write(file.getvalue())
        return cls(folder, **index)

    def missing(self, pictures: Sequence[str]) -> np.ndarray:
        return self._parts_of(pictures) < 0

    def read(self, pictures: Sequence[str]) -> dict[str, Any]:
        """The values of those that it has."""
        wanted, numbers = set(pictures), np.unique(self._parts_of(pictures))

        def read_part(name: str) -> dict[str, Any]:
            table = parquet.ParquetFile(pa.BufferReader((self.folder / name).read())).read()
            pairs = zip(table["picture"].to_pylist(), table["value"], strict=True)
            return {key: np.load(io.BytesIO(v.as_py()))[()] for key, v in pairs if key in wanted}

        with ThreadPoolExecutor(_READING_THREADS) as threads:
            parts = threads.map(read_part, self.parts[numbers[numbers >= 0]].tolist())
            return {key: value for part in parts for key, value in part.items()}

    def _parts_of(self, pictures: Sequence[str]) -> np.ndarray:
        """The number of each one's part, or -1."""
        if not len(self.keys):
            return np.full(len(pictures), -1)
        places = np.searchsorted(self.keys, keys := _keys(pictures)).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.part_of_key[places], -1)


def write_part(folder: Location, values: Mapping[str, Any]) -> None:
    """Add values, by picture, for whoever opens the cache next."""
    if values:
        table = pa.table({"picture": list(values), "value": list(map(_as_bytes, values.values()))})
        (folder / f"{uuid.uuid4().hex}.parquet").write_table(table)


def _keys(pictures: Sequence[str]) -> np.ndarray:
    return np.array([int(picture[:16], 16) for picture in pictures], dtype=np.uint64)


def _keys_in(part: Location) -> np.ndarray:
    return _keys(part.read_table(["picture"])["picture"].to_pylist())


def _as_bytes(value: np.ndarray | str) -> bytes:
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return file.getvalue()
