"""Copying images into a folder, where no file is ever replaced."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pyarrow import fs

from cluster.data.containers import Member, read_images
from cluster.storage import Location
from kallos.data import images
from kallos.data.image_endings import IMAGE_ENDINGS
from kallos.errors import Refusal
from pipelines.jobs.inputs import Input

# Leaves room for a number and an ending in a file system's 255 bytes.
_LONGEST_STEM_BYTES = 230


def copy_into(folder: Location, items: Sequence[Input]) -> list[Location]:
    """Each keeps its name, or gains a number if another file has it. Returns where they are."""
    sources, copies = [item.image for item in items if item.image], []
    for source, data in zip(sources, read_images(sources), strict=True):
        if isinstance(data, Refusal):
            raise Refusal(f"{source} cannot be copied: {data}")
        name = _name_of(source, data) if isinstance(source, Member) else source.name
        stem, ending = os.path.splitext(name)  # noqa: PTH122
        numbered = (f"{_shortened(stem)}-{number}{ending}" for number in itertools.count(2))
        for copy in (folder / each for each in itertools.chain([name], numbered)):
            if _create(copy, data):
                _keep_time(source, copy)
                break
            # An earlier run made it.
            if copy.info().size == len(data) and copy.read() == data:
                break
        copies.append(copy)
    return copies


def _name_of(member: Member, data: bytes) -> str:
    """A container's name for an image may be any text, such as a path that leads elsewhere."""
    name = PurePosixPath(re.sub(r"[\\\x00-\x1f]", "_", member.name)).name.lstrip(".") or "image"
    if not name.lower().endswith(IMAGE_ENDINGS):
        name += images.ending_of(data)
    stem, _, ending = name.rpartition(".")
    return f"{_shortened(stem)}.{ending}"


def _shortened(stem: str) -> str:
    return os.fsencode(stem)[:_LONGEST_STEM_BYTES].decode(errors="ignore")


def _create(file: Location, data: bytes) -> bool:
    """False if the name is taken."""
    if not file.is_local:
        if is_free := file.info().type == fs.FileType.NotFound:
            file.write(data)
        return is_free
    try:
        stream = Path(file.path).open("xb")  # noqa: SIM115
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write(data)
    except BaseException:
        # Half a picture would keep the name for good.
        Path(file.path).unlink(missing_ok=True)
        raise
    return True


def _keep_time(source: Location | Member, copy: Location) -> None:
    """Photo managers sort by it."""
    if isinstance(source, Location) and source.is_local and copy.is_local:
        original = Path(source.path).stat()
        os.utime(copy.path, ns=(original.st_atime_ns, original.st_mtime_ns))
