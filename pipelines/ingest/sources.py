"""What kind of source a file or folder is, and each kind that has labels as one sheet."""

import functools
import re
from dataclasses import replace
from pathlib import PurePosixPath

from cluster.data.image_files import images_among, relative_name
from cluster.executor import in_threads
from cluster.storage import Location
from kallos.data.image_endings import IMAGE_ENDINGS
from kallos.errors import Refusal
from pipelines.ingest import xmp
from pipelines.ingest.cells import as_name, as_text
from pipelines.ingest.listing import Format, IngestOptions
from pipelines.ingest.sheet import Line, Sheet, join
from pipelines.ingest.sheets import TABLE_ENDINGS, ending_of
from pipelines.ingest.table import open_table
from pipelines.ingest.webdataset import read_tar
from pipelines.ingest.words import SPLIT_NAMES

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PARTS = {
    "table": "table whose name says train, val or test",
    "imagefolder": "metadata.csv or metadata.jsonl",
    "parquet": ".parquet file",
    "webdataset": ".tar file",
}
_STARS = re.compile(r"([0-9]+(?:\.[0-9]+)?)(?:[ _-]?(?:stars?|★|\*))?|stars?[ _-]?([0-9])|(★+)☆*")


class LabelSource:
    """A file or a folder, with the options that say how it is read."""

    def __init__(self, location: Location, options: IngestOptions) -> None:
        self.location, self.is_file = location, location.is_file()
        self.folder = location.parent if self.is_file else location
        self.kind: Format = options.format or self._kind(options)
        if self.kind == "xmp":
            options = replace(options, map={xmp.REJECT: "0"} | options.map)
        self.options = options

    @functools.cached_property
    def stamps(self) -> dict[Location, str]:
        if self.is_file:
            return {self.location: self.location.stamp()}
        return self.location.stamps(recursive=True)

    @functools.cached_property
    def files(self) -> list[Location]:
        """Less the hidden ones."""
        return sorted(f for f in self.stamps if "/." not in f.uri.removeprefix(self.location.uri))

    def images(self) -> list[Location]:
        if self.is_file:
            raise Refusal(f"{self.location} is a file, not a folder of images.")
        return images_among(self.files, self.location)

    def sheet(self) -> Sheet:
        if self.kind == "xmp":
            unrated = xmp.UNRATED if xmp.UNRATED in map(as_name, self.options.map) else None
            return xmp.read_stars(self.folder, self.images(), self.files, unrated)
        if self.kind == "folders":
            return self._by_folder()
        if not (files := self._parts()):
            raise Refusal(f"{self.location} is a folder with no {_PARTS[self.kind]}.")
        sheets = list(in_threads(self._read_part, files))
        names = [_split_in(relative_name(file, self.folder)) for file in files]
        # A lone `train.parquet` is all that there is, and is split like any other table.
        if len(set(names) - {None}) > 1 and not any("split" in sheet.columns for sheet in sheets):
            for sheet, split in zip(sheets, names, strict=True):
                sheet.add_column("split", split)
            sheets[0].notes.append("Took each file's split from its name or its folder's.")
        return join(sheets)

    def hint(self) -> list[str]:
        """For a folder that was taken as unrated, where its ratings may be."""
        if any(file.name.lower().endswith(".xmp") for file in self.files):
            return ["The folder has XMP sidecars. To read their stars, add --format xmp"]
        folders = {relative_name(file, self.folder).partition("/")[0] for file in self.files}
        if sum(bool(_STARS.fullmatch(name.lower())) for name in folders) > 1:
            return ["If the folders are named by rating, add --format folders"]
        return []

    def _kind(self, options: IngestOptions) -> Format:
        if self.is_file:
            return "webdataset" if ending_of(self.location) in (".tar", ".tgz") else "table"
        names = [file.uri.rpartition("/")[2].lower() for file in self.files]
        if any(map(self._describes_images, (f for f in self.files if f.uri.endswith(_METADATA)))):
            return "imagefolder"
        if not any(name.endswith(IMAGE_ENDINGS) for name in names):
            if any(name.endswith(".tar") for name in names):
                return "webdataset"
            if any(name.endswith(".parquet") for name in names):
                return "parquet"
        return "folders" if options.map else "folder"

    @staticmethod
    def _describes_images(file: Location) -> bool:
        """Other programs name their own files `metadata.csv` too."""
        start = file.read(4096).lower()
        return file.name in _METADATA and (
            file.name.endswith(".parquet") or bool(re.search(rb"\b(file_name|image)\b", start))
        )

    def _parts(self) -> list[Location]:
        if self.is_file:
            return self.files
        if self.kind == "imagefolder":
            return [file for file in self.files if file.name in _METADATA]
        if self.kind == "table":
            tables = (file for file in self.files if file.parent == self.location)
            return [f for f in tables if ending_of(f) in TABLE_ENDINGS and _split_in(f.name)]
        ending = ".tar" if self.kind == "webdataset" else ".parquet"
        return [file for file in self.files if file.name.lower().endswith(ending)]

    def _read_part(self, file: Location) -> Sheet:
        if self.kind == "webdataset":
            return read_tar(file)
        sheet = open_table(file, self.options)
        if self.kind == "imagefolder":
            sheet.may_be_unrated = True
            name = "file_name" if "file_name" in sheet.columns else "image"
            sheet.defaults |= {"image": name} if name in sheet.columns else {}
            # Each file's paths start from its own folder.
            within = relative_name(file.parent, self.folder)
            for at in (at for at, own in enumerate(sheet.columns) if own == name and within):
                for line in (line for line in sheet.lines if as_text(line.cell(at))):
                    line.cells[at] = str(PurePosixPath(within, as_text(line.cells[at])))
        return sheet

    def _by_folder(self) -> Sheet:
        """An image's rating is its outermost folder, below any that names a split."""
        lines = []
        for number, image in enumerate(self.images(), 1):
            *folders, _ = (name := relative_name(image, self.folder)).split("/")
            split = folders.pop(0) if folders and as_name(folders[0]) in SPLIT_NAMES else None
            label = as_name(folders[0]) if folders else None
            is_mapped = label in set(map(as_name, self.options.map))
            if label and not is_mapped and (stars := _STARS.fullmatch(label)):
                label = stars[1] or stars[2] or str(len(stars[3]))
            lines.append(Line(number, [image, name, label, split]))
        has_splits = any(line.cells[-1] for line in lines)
        return Sheet(["image", "id", "score", *["split"] * has_splits], lines)


def _split_in(path: str) -> str | None:
    """As in `test/metadata.csv`, `train-00000-of-00002.parquet` or `Train (scores).csv`."""
    named = {SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", path.lower())} - {None}
    return named.pop() if len(named) == 1 else None
