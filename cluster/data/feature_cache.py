"""Precomputed columns in storage, by picture, shared by every run and data set."""

import functools
import io
import uuid
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from pyarrow import parquet

from cluster.storage import Location

_INDEX = "index.npz"
# These wait for S3, and do little else.
_READING_THREADS = 8
# In a .npy file: after the signature, the version, and two bytes that give the header's length.
_HEADER_START = 10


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

    def stored_order(self, pictures: Sequence[str]) -> np.ndarray:
        """Positions among the pictures, such that reading them in batches reads each part once."""
        return np.argsort(self._parts_of(pictures), kind="stable")

    def read(self, pictures: Sequence[str]) -> dict[str, Any]:
        """The values of those that it has."""
        wanted, numbers = set(pictures), np.unique(self._parts_of(pictures))

        files = [self.folder / name for name in self.parts[numbers[numbers >= 0]].tolist()]
        with ThreadPoolExecutor(_READING_THREADS) as threads:
            parts = threads.map(lambda file: read_part(file, wanted), files)
            return {key: value for part in parts for key, value in part.items()}

    def part_of(self, picture: str) -> Location:
        """Raises KeyError if it is in none."""
        if (number := self._parts_of([picture])[0]) < 0:
            raise KeyError(picture)
        return self.folder / str(self.parts[number])

    def _parts_of(self, pictures: Sequence[str]) -> np.ndarray:
        """The number of each one's part, or -1."""
        if not len(self.keys):
            return np.full(len(pictures), -1)
        places = np.searchsorted(self.keys, keys := _keys(pictures)).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.part_of_key[places], -1)


def read_part(file: Location, wanted: Container[str] | None = None) -> dict[str, Any]:
    table = parquet.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)
    pairs = zip(table["picture"].to_pylist(), table["value"], strict=True)
    return {key: _from_bytes(v.as_py()) for key, v in pairs if wanted is None or key in wanted}


def write_part(folder: Location, values: Mapping[str, Any]) -> None:
    """Add values, by picture, for whoever opens the cache next."""
    if values:
        table = pa.table({"picture": list(values), "value": list(map(_as_bytes, values.values()))})
        # Floats do not compress.
        (folder / f"{uuid.uuid4().hex}.parquet").write_table(table, compression="none")


def _keys(pictures: Sequence[str]) -> np.ndarray:
    return np.array([int(picture[:16], 16) for picture in pictures], dtype=np.uint64)


def _keys_in(part: Location) -> np.ndarray:
    return _keys(part.read_table(["picture"])["picture"].to_pylist())


def _as_bytes(value: np.ndarray | str) -> bytes:
    """As `np.save` writes it. That would spend longer on each header than on the values."""
    array = np.asarray(value)
    return _header(array.dtype, array.shape) + array.tobytes()


def _from_bytes(data: bytes) -> Any:
    start = _HEADER_START + int.from_bytes(data[_HEADER_START - 2 : _HEADER_START], "little")
    shape, is_fortran, dtype = _layout(data[:start])
    return np.ndarray(shape, dtype, data, start, order="F" if is_fortran else "C")[()]


@functools.lru_cache(maxsize=256)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    assert not dtype.hasobject
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


@functools.lru_cache(maxsize=256)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy.read_magic(file := io.BytesIO(header))
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("A stored feature holds Python objects, which are never loaded.")
    return shape, is_fortran, dtype
