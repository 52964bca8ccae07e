"""What scoring has computed of each file, so that the next model or head need not.

Training knows a picture by its pixels. Here it is known by its file's bytes, because decoding a
whole photo would take longer than all the rest of scoring it again.
"""

import contextlib
import functools
import hashlib
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import fs

from cluster import environment, leases
from cluster.console import say
from cluster.data.feature_cache import FeatureCache, read_part, write_part
from cluster.storage import Location
from kallos.data.rows import Row
from kallos.errors import Refusal

SCORED = "scored"
MOST_BYTES = 20 * 10**9
# A reader fetches a whole part for any row in it.
_BYTES_A_PART = 2 * 2**20
_WRITES_AT_ONCE = 8
_DAMAGE = (OSError, EOFError, ValueError, zipfile.BadZipFile, pa.ArrowException)

Keep = Callable[[str, Row], None]


@dataclass(frozen=True)
class FileCache:
    # By column. Without any, it holds nothing and keeps nothing.
    columns: Mapping[str, FeatureCache]
    # The bytes that may still be added.
    room: int = 0

    @classmethod
    def open(cls, keys: Mapping[str, str]) -> "FileCache":
        """`keys` says what decides each column's values. No job fails for want of the cache."""
        if not keys:
            return cls({})
        leases.hold(SCORED)
        root = environment.storage() / SCORED
        try:
            root.check_writable()
            columns = {name: FeatureCache.open(root / key) for name, key in keys.items()}
            return cls(columns, _room_in(root))
        except (Refusal, *_DAMAGE) as error:
            say(f"Going on without the stored features: {error}")
            return cls({})

    def row(self, data: bytes, decode: Callable[[bytes], Row]) -> tuple[Row, str | None]:
        """The file's stored columns. Failing that, it is decoded, and has a key to `keep` them."""
        if not self.columns:
            return decode(data), None
        key = hashlib.sha256(data).hexdigest()
        with contextlib.suppress(KeyError, *_DAMAGE):
            return {name: _part(c.part_of(key))[key] for name, c in self.columns.items()}, None
        return decode(data), key

    @contextlib.contextmanager
    def filling(self) -> Iterator[Keep]:
        """Yields `keep(key, row)`. Rows are written on other threads, while there is room."""
        held: dict[str, Row] = {}
        writes, room, held_bytes = deque[Future[None]](), self.room, 0

        def write(rows: dict[str, Row]) -> None:
            with contextlib.suppress(OSError):
                for name, cache in self.columns.items():
                    write_part(cache.folder, {key: row[name] for key, row in rows.items()})

        def keep(key: str, row: Row) -> None:
            nonlocal held, room, held_bytes
            size = sum(row[name].nbytes for name in self.columns)
            if (room := room - size) < 0:
                return
            held[key] = row
            if (held_bytes := held_bytes + size) >= _BYTES_A_PART:
                writes.append(threads.submit(write, held))
                held, held_bytes = {}, 0
            if len(writes) > _WRITES_AT_ONCE:
                writes.popleft().result()

        with ThreadPoolExecutor(_WRITES_AT_ONCE) as threads:
            try:
                yield keep
            finally:
                write(held)
        if room < 0:
            say(f"There is no room to keep more features in {SCORED}/. `kallos clean` empties it.")


def _room_in(root: Location) -> int:
    files = root.filesystem.get_file_info(fs.FileSelector(root.path, True, recursive=True))
    used = sum(file.size or 0 for file in files)
    # It never grows past what it leaves free on a disk.
    most = (used + shutil.disk_usage(root.path).free) // 2 if root.is_local else MOST_BYTES
    return max(0, min(most, MOST_BYTES) - used)


@functools.lru_cache(maxsize=16)
def _part(file: Location) -> dict[str, Any]:
    """Files that were scored together are read together again."""
    return read_part(file)
