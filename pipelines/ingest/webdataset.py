"""A WebDataset tar as a table: a row for each sample, and a column for each of its files."""

import io
import tarfile
from typing import Any

from cluster.data.containers import Archive, Member
from cluster.storage import Location
from kallos.data.image_endings import IMAGE_ENDINGS
from kallos.errors import Refusal
from pipelines.ingest.sheet import Sheet
from pipelines.ingest.sheets import parse_json

_BUFFER_BYTES = 2**18
_MOST_BYTES_OF_A_LABEL = 2**20
_ARRAYS = ("npy", "npz", "pth", "pkl", "pyd", "ten")


def read_tar(file: Location) -> Sheet:
    try:
        samples, faults = _samples(file)
    except tarfile.TarError as error:
        raise Refusal(
            f"{file} is damaged, or is not a plain tar file ({error}). A compressed one must be "
            "decompressed first."
        ) from None
    sheet = Sheet.of_records(enumerate(map(_as_record, samples.items()), 1))
    pairs = zip(sheet.lines, samples, strict=True)
    sheet.lines = [line._replace(fault=faults.get(key)) for line, key in pairs]
    sheet.may_be_unrated = True
    return sheet


def _samples(file: Location) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """Each sample's fields, and why some samples cannot be read, both by key."""
    samples: dict[str, dict[str, Any]] = {}
    faults, archive = {}, Archive(file)
    with file.filesystem.open_input_file(file.path) as raw:
        stream = io.BufferedReader(raw, _BUFFER_BYTES)
        with tarfile.open(fileobj=stream, mode="r:", errors="backslashreplace") as tar:
            for member in tar:
                name = member.name.removeprefix("./")
                folder, slash, own = name.rpartition("/")
                stem, _, field = own.partition(".")
                if not member.isreg() or not stem or not field:
                    continue
                sample, field = samples.setdefault(key := folder + slash + stem, {}), field.lower()
                if field in sample and isinstance(sample[field], Member):
                    faults[key] = f"the tar holds two files of one name: {name}"
                elif f".{field}".endswith(IMAGE_ENDINGS):
                    sample[field] = Member(archive, (member.offset_data, member.size), name)
                elif member.size <= _MOST_BYTES_OF_A_LABEL and not field.endswith(_ARRAYS):
                    stream.seek(member.offset_data)
                    try:
                        sample |= _fields(field, stream.read(member.size))
                    except ValueError as error:
                        faults[key] = f"the labels cannot be read: {name}, {error}"
            # tarfile takes a header that is cut off or damaged for the end of the archive.
            stream.seek(tar.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it breaks off before its end")
    return samples, faults


def _fields(field: str, content: bytes) -> dict[str, Any]:
    if field == "json":
        value = parse_json(content)
        return value if isinstance(value, dict) else {field: value}
    # Anything but text, such as a depth map, is of no use as a label.
    return {} if b"\0" in content else {field: content.decode("utf-8-sig")}


def _as_record(sample: tuple[str, dict[str, Any]]) -> dict[str, Any]:
    """A sample's only image is `image`, whatever its ending."""
    key, fields = sample
    images = [name for name, value in fields.items() if isinstance(value, Member)]
    if len(images) == 1:
        fields["image"] = fields.pop(images[0])
    return {"id": key} | fields
