"""Decoded rows, kept for a run's later epochs.

They lie in a temporary file, and so in the system's page cache. That is as quick as the process's
own memory, but the system takes it back when anything needs it, so a run never fails for it.
"""

import os
import pickle
import shutil
import tempfile
from typing import Self

from kallos.data.rows import Rows


class DecodedCache:
    """Keeps the first blocks that fit. The file has no name, so it goes with a killed process."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._offsets: dict[int, int] = {}

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __contains__(self, number: int) -> bool:
        return number in self._offsets

    def offer(self, number: int, block: Rows) -> None:
        end = self._file.seek(0, os.SEEK_END)
        # It always leaves as much of the disk free as it takes.
        room = min(self._most_bytes, shutil.disk_usage(tempfile.gettempdir()).free)
        if end + sum(column.nbytes for column in block.values()) <= room:
            # This protocol writes and reads arrays in place.
            pickle.dump(block, self._file, protocol=5)
            self._offsets[number] = end

    def read(self, number: int) -> Rows:
        self._file.seek(self._offsets[number])
        return pickle.load(self._file)
