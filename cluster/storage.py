"""Paths that are either on disk or on S3."""

import contextlib
import functools
import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow import fs, parquet

from kallos.errors import Refusal

_S3 = "s3://"
# The waits double from 50 ms, and so add up to about 100 seconds.
S3_RETRIES = 12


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
        """The path as `filesystem` names it, without a scheme."""
        return self.uri.removeprefix(_S3)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem() if self.is_local else _patient(self._bucket)

    @property
    def filesystem_for_trees(self) -> fs.FileSystem:
        """For copying in a folder that holds folders. pyarrow makes those from C++, where it would
        pass over `_PatientS3.create_dir`, so here each call goes through Python."""
        if self.is_local:
            return self.filesystem
        from fsspec.implementations.arrow import ArrowFSWrapper

        # The copy takes all of pyarrow's threads, and would wait for ever for one to write with.
        s3 = _patient(self._bucket, background_writes=False)
        return fs.PyFileSystem(fs.FSSpecHandler(ArrowFSWrapper(s3, skip_instance_cache=True)))

    @property
    def _bucket(self) -> str:
        return self.path.partition("/")[0]

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def is_file(self) -> bool:
        return self.info().type == fs.FileType.File

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def files(self, recursive: bool = False) -> list["Location"]:
        return sorted(self.stamps(recursive))

    def stamps(self, recursive: bool = False) -> dict["Location", str]:
        """The folder's files, each with a text that changes when the file does."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        scheme = "" if self.is_local else _S3
        found = self.filesystem.get_file_info(selector)
        return {Location(scheme + entry.path): _stamp(entry) for entry in found if entry.is_file}

    def stamp(self) -> str:
        return _stamp(self.info())

    def read(self, most: int | None = None) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read(most)

    def write(self, content: bytes | pa.Buffer) -> None:
        if self.is_local:
            with self.draft() as draft:
                draft.write_bytes(content)
        else:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """A local file that takes this one's place. Readers see the old one or all of the new."""
        folder = Path(self.parent.path if self.is_local else tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}.partial"
        try:
            yield draft
            if self.is_local:
                draft.replace(self.path)
            else:
                filesystems = {"source_filesystem": fs.LocalFileSystem()}
                filesystems["destination_filesystem"] = self.filesystem
                fs.copy_files(str(draft), self.path, **filesystems)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def as_local_folder(self) -> Iterator[Path]:
        """The folder itself, or a copy that lasts for the block."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as copy:
            fs.copy_files(self.path, copy, self.filesystem, fs.LocalFileSystem())
            yield Path(copy)

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        # Not `read_table`, which would take a folder named `label=7` for a column.
        with self.filesystem.open_input_file(self.path) as file:
            return parquet.ParquetFile(file).read(columns, use_threads=False)

    def write_table(self, table: pa.Table, compression: str = "snappy") -> None:
        stream = pa.BufferOutputStream()
        parquet.write_table(
            table, stream, compression=compression, use_dictionary=False, write_statistics=False
        )
        self.write(stream.getvalue())

    def remove_folder(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def check_reachable(self) -> None:
        """A wrong address or key is not an outage, so this does not wait for it to pass."""
        self._check_answers_for(self)

    def check_writable(self) -> None:
        """Find a missing bucket or a wrong key now, not after hours of work."""
        probe = self / f".probe-{uuid.uuid4().hex}"
        # A policy for `folder/*` does not cover the folder's own name.
        self._check_answers_for(probe)
        try:
            probe.write(b"probe")
            probe.filesystem.delete_file(probe.path)
        except OSError as error:
            raise Refusal(f"{self} cannot be written to: {error}") from error

    def _check_answers_for(self, location: "Location") -> None:
        try:
            if not self.is_local:
                _impatient(self._bucket).get_file_info(location.path)
        except OSError as error:
            raise Refusal(f"{self} cannot be reached: {error}") from error


def is_forbidden(error: OSError) -> bool:
    """Whether one file may not be read, where others may. pyarrow tells only in its message."""
    codes = ("ACCESS_DENIED", "INVALID_OBJECT_STATE", "InvalidObjectState")
    return isinstance(error, PermissionError) or any(code in str(error) for code in codes)


def _stamp(info: fs.FileInfo) -> str:
    return f"{info.size}:{info.mtime_ns}"


@functools.cache
def _impatient(bucket: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(_S3 + bucket)[0]


@functools.cache
def _patient(bucket: str, **changed: Any) -> fs.FileSystem:
    _, (options,) = _impatient(bucket).__reduce__()
    # A small file is then written by one request, and not by three.
    return _PatientS3(**options | {"allow_delayed_open": True} | changed)


class _PatientS3(fs.S3FileSystem):
    """Waits out an outage, in whichever process it is unpickled: pyarrow's own would forget to."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, retry_strategy=fs.AwsDefaultS3RetryStrategy(S3_RETRIES))

    def create_dir(self, path: str, *, recursive: bool = True) -> None:
        """S3 needs no folders. Ray Train and Tune make them, and pyarrow's way touches the bucket
        and each parent, which a policy confined to a prefix forbids."""

    def __reduce__(self) -> tuple[Any, ...]:
        _, (options,) = super().__reduce__()
        return functools.partial(_PatientS3, **options), ()
