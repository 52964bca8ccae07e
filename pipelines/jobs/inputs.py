"""What a command's SOURCEs hold: image files, or the rows of a table, a container or a data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cluster.console import say
from cluster.data.containers import ImageSource, Member, StoredRows, file_of
from cluster.data.dataset import DataSet, is_data_set
from cluster.data.image_files import relative_name
from cluster.data.manifest import SPLITS
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.cells import as_text
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.records import Records
from pipelines.ingest.sheet import Line
from pipelines.ingest.sheets import TABLE_ENDINGS, ending_of
from pipelines.ingest.sources import LabelSource

_KINDS_WITH_ROWS = ("table", "parquet", "webdataset", "imagefolder")


@dataclass(frozen=True, slots=True)
class Input:
    # As the user wrote it, with the path within a folder or a container added.
    name: str
    image: ImageSource | None
    # Changes when the image does.
    stamp: str = ""
    # What its table, container or data set calls the row.
    id: str | None = None
    comments: tuple[str, ...] = ()
    # Why the row cannot be read.
    fault: str | None = None

    @property
    def address(self) -> str:
        """The same from any working folder."""
        return str(self.image or self.name)


def list_inputs(paths: Sequence[str], options: IngestOptions | None = None) -> list[Input]:
    """No rating is read, so a row counts whether or not it has one."""
    options, inputs = replace(options or IngestOptions(), target=("none",)), []
    for path in paths:
        location = Location.of(path)
        location.check_reachable()
        if location.is_folder():
            found = _in_folder(path.rstrip("/"), location, options)
        elif location.is_file() and (
            options.format or ending_of(location) in (*TABLE_ENDINGS, ".tar")
        ):
            try:
                found = _rows(path, LabelSource(location, options))
            except Refusal as refusal:
                # A shell's `photos/*` also names whatever notes lie among the photos.
                if len(paths) == 1:
                    raise
                found = [Input(path, location, fault=str(refusal))]
        else:
            found = [Input(path, location, location.stamp())]
        if not found:
            raise Refusal(f"There are no images in {path}.")
        inputs += found
    return inputs


def files_of(inputs: Sequence[Input]) -> set[Location]:
    return {file_of(item.image) for item in inputs if item.image}


def _in_folder(path: str, folder: Location, options: IngestOptions) -> list[Input]:
    if is_data_set(folder):
        return list(_stored(path, DataSet.open(folder)))
    source = LabelSource(folder, options)
    rows = _rows(path, source) if source.kind in _KINDS_WITH_ROWS else []
    if source.kind in _KINDS_WITH_ROWS and source.kind != "imagefolder":
        return rows
    # An image that the metadata leaves out is in the folder all the same.
    described = files_of(rows)
    return rows + [
        Input(f"{path}/{relative_name(file, folder)}", file, source.stamps[file])
        for file in source.images()
        if file not in described
    ]


def _rows(path: str, source: LabelSource) -> list[Input]:
    records = Records(source.sheet(), source.folder, source.options)
    for note in records.notes():
        say(note)
    roles = records.image_roles or ["image"]
    read = (
        _row(path, source, records, line, role) for line in records.sheet.lines for role in roles
    )
    # A table with a row for each rater names each image many times.
    found = list(dict.fromkeys(read))
    stamps = dict(source.stamps)
    for folder in {file.parent for file in files_of(found) - stamps.keys() if not file.is_local}:
        stamps |= folder.stamps()
    stamps |= {file: file.stamp() for file in files_of(found) - stamps.keys() if file.is_local}
    return [replace(i, stamp=stamps.get(file_of(i.image), "")) if i.image else i for i in found]


def _row(path: str, source: LabelSource, records: Records, line: Line, role: str) -> Input:
    name = records.name(line, role)
    own_id = as_text(line.cell(records.layout.roles.get("id"))) or name or None
    try:
        if line.fault:
            raise Refusal(line.fault)
        image, comments = records.image(line, role), tuple(records.comments(line))
    except Refusal as reason:
        return Input(name or f"{path}#{line.number}", None, id=own_id, fault=str(reason))
    if isinstance(image, Member):
        within = relative_name(file_of(image), source.location)
        name = "/".join(filter(None, (path, within, name)))
    elif image and source.kind == "imagefolder":
        name = f"{path}/{relative_name(image, source.folder)}"
    return Input(name or f"{path}#{line.number}", image, id=own_id, comments=comments)


def _stored(path: str, dataset: DataSet) -> Iterator[Input]:
    for piece in dataset.select(*SPLITS).pieces:
        container = StoredRows(dataset.location, piece)
        rows = zip(*map(piece.values, ("id", "hash", "comments")), strict=True)
        for place, (name, digest, comments) in enumerate(rows):
            image = Member(container, place, name) if dataset.manifest.has_images else None
            yield Input(f"{path}/{name}", image, digest, name, tuple(comments))
