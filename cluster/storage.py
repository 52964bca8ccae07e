"""Paths that are either on disk or on S3."""

import contextlib
import functools
import os
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs, parquet

from kallos.errors import Refusal

_S3 = "s3://"


@dataclass(frozen=True, order=True)
class Location:
    # An absolute path, or s3://bucket/key. Never parsed as a URL: names may hold `#`, `?` or `%`.
    uri: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if text.startswith(_S3):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise Refusal(f"{text} is neither a path nor an s3:// address")
        return cls(os.path.normpath(Path(os.path.expanduser(text)).absolute()))  # noqa: PTH111

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith(_S3)

    @property
    def path(self) -> str:
        """As `filesystem` names it."""
        return self.uri.removeprefix(_S3)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem() if self.is_local else _bucket(self.path.partition("/")[0])

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def is_file(self) -> bool:
        return self.info().type == fs.FileType.File

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def files(self, recursive: bool = False) -> list["Location"]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        scheme = "" if self.is_local else _S3
        found = self.filesystem.get_file_info(selector)
        return sorted(Location(scheme + entry.path) for entry in found if entry.is_file)

    def read(self, most: int | None = None) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read(most)

    def write(self, content: bytes | pa.Buffer) -> None:
        """Readers see the old file or the whole new one."""
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)
            return
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}.partial")
        draft.write_bytes(content)
        draft.replace(path)

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        # Not `read_table`, which would take a folder named `label=7` for a column.
        with self.filesystem.open_input_file(self.path) as file:
            return parquet.ParquetFile(file).read(columns, use_threads=False)

    def write_table(self, table: pa.Table) -> None:
        stream = pa.BufferOutputStream()
        parquet.write_table(table, stream, use_dictionary=False, write_statistics=False)
        self.write(stream.getvalue())

    def remove_folder(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def check_writable(self) -> None:
        """Find a missing bucket or a wrong key now, not after hours of work."""
        probe = self / f".probe-{uuid.uuid4().hex}"
        try:
            probe.write(b"probe")
            probe.filesystem.delete_file(probe.path)
        except OSError as error:
            raise Refusal(f"{self} cannot be written to: {error}") from error


@functools.cache
def _bucket(name: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(_S3 + name)[0]
