"""The folder that holds data sets' files. Each is named by its content, and so never changes.

Images lie in packs, which are plain tar files. An index says where each image is, so that a file
is stored and decoded once, however many data sets in the folder hold it.
"""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute, parquet

from cluster.executor import in_threads
from cluster.storage import Location

INDEX = pa.schema(
    {
        # SHA-256 of the file's bytes.
        "hash": pa.string(),
        "picture": pa.string(),
        "perceptual_hash": pa.string(),
        "pack": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
    }
)
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{24}(\.tar|\.parquet|/rejected\.csv)")
# Reading past this many unwanted bytes is quicker than asking S3 again.
_LARGEST_GAP = 2**20
_LONGEST_READ = 32 * 2**20


@dataclass(frozen=True)
class Contents:
    folder: Location

    def names(self) -> set[str]:
        """The names of the files that Kallos wrote there."""
        files = self.folder.files(recursive=True)
        relative = (file.uri.removeprefix(f"{self.folder.uri}/") for file in files)
        return {name for name in relative if _OWN_FILE.fullmatch(name)}

    def add(self, role: str, content: bytes, ending: str) -> str:
        name = f"{role}-{hashlib.sha256(content).hexdigest()[:24]}{ending}"
        if not (self.folder / name).is_file():
            (self.folder / name).write(content)
        return name

    def add_table(self, role: str, row_groups: Iterable[pa.Table], schema: pa.Schema) -> str:
        with parquet.ParquetWriter(file := io.BytesIO(), schema, compression="zstd") as writer:
            for rows in row_groups:
                writer.write_table(rows)
        return self.add(role, file.getvalue(), ".parquet")

    def read_table(self, name: str) -> pa.Table:
        return parquet.ParquetFile(pa.BufferReader((self.folder / name).read())).read()

    def add_pack(self, images: Iterable[tuple[str, bytes]]) -> tuple[str, list[int]]:
        """From each image's hash and bytes: the pack's name, and where each image starts."""
        offsets = []
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as pack:
            for digest, image in images:
                (member := tarfile.TarInfo(digest)).size = len(image)
                offsets.append(file.tell() + tarfile.BLOCKSIZE)
                pack.addfile(member, io.BytesIO(image))
        return self.add("images", file.getvalue(), ".tar"), offsets

    def index(self) -> pa.Table:
        """Every image that is stored here."""
        names = self.names()
        parts = in_threads(self.read_table, sorted(n for n in names if n.startswith("index-")))
        whole = pa.concat_tables([INDEX.empty_table(), *parts])
        return whole.filter(compute.is_in(whole["pack"], pa.array(names, pa.string())))

    def read_images(self, rows: pa.Table) -> list[bytes]:
        """For rows with the columns of INDEX. Neighbours in a pack are fetched together."""
        places = list(zip(*(rows[n].to_pylist() for n in ("pack", "offset", "size")), strict=True))
        found: dict[tuple[str, int], bytes] = {}
        for pack in {pack for pack, _, _ in places}:
            with self.folder.filesystem.open_input_file((self.folder / pack).path) as file:
                spans = sorted({place[1:] for place in places if place[0] == pack})
                for run in neighbours(spans, _LARGEST_GAP):
                    start = run[0][0]
                    block = file.read_at(sum(run[-1]) - start, start)
                    found |= {(pack, at): block[at - start : at - start + n] for at, n in run}
        return [found[pack, offset] for pack, offset, _ in places]

    def unused(self, used: Set[str]) -> list[Location]:
        """The files other than those named. An index is in use while one of its packs is."""

        def is_in_use(name: str) -> bool:
            if name.startswith("index-"):
                return not used.isdisjoint(self.read_table(name)["pack"].unique().to_pylist())
            return name in used

        return [self.folder / name for name in sorted(self.names()) if not is_in_use(name)]

    def remove(self, file: Location) -> None:
        if file.parent == self.folder:
            file.filesystem.delete_file(file.path)
        else:
            file.parent.remove_folder()


def neighbours(spans: list[tuple[int, int]], largest_gap: int) -> Iterator[list[tuple[int, int]]]:
    """Runs of (offset, size) spans that follow one another with no large gap between them."""
    run = spans[:1]
    for span in spans[1:]:
        is_near = 0 <= span[0] - sum(run[-1]) <= largest_gap
        if not is_near or sum(span) - run[0][0] > _LONGEST_READ:
            yield run
            run = []
        run.append(span)
    yield run
