"""Copying images out of Parquet, so that they can be stored in another order than the file's."""

import contextlib
import io
import uuid
from collections.abc import Iterator

from cluster import environment, leases
from cluster.console import progress_bar
from cluster.data.containers import Archive, Member, in_chunks, read_images
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.listing import Listing

UNPACKING = "unpacking"
_IMAGES_A_TASK = 1024
_MOST_BYTES_A_FILE = 16 * 2**20


@contextlib.contextmanager
def unpacked(listing: Listing, executor: Executor) -> Iterator[None]:
    """For the block, every entry's image can be read without reading those before it."""
    packed = [
        (entry, entry.image)
        for entry in listing.entries
        if isinstance(entry.image, Member) and entry.image.container.is_sequential
    ]
    if not packed:
        yield
        return
    packed.sort(key=lambda pair: (repr(pair[1].container), pair[1].place))
    leases.hold(UNPACKING)
    folder = environment.storage() / UNPACKING / uuid.uuid4().hex
    chunks = in_chunks((member for _, member in packed), lambda member: member, _IMAGES_A_TASK)
    jobs = [(folder, chunk) for chunk in chunks]
    is_local = folder.is_local or any(member.container.file.is_local for _, member in packed)
    try:
        with progress_bar("Unpacking images", len(packed)) as show:
            copies = (c for done in executor.map(_copy, jobs, len(packed), is_local) for c in done)
            for done, ((entry, _), copy) in enumerate(zip(packed, copies, strict=True), 1):
                entry.image = copy
                show(done)
        yield
    finally:
        folder.remove_folder()


def _copy(job: tuple[Location, list[Member]]) -> list[Member]:
    folder, members = job
    copies, content, archive = [], io.BytesIO(), Archive(folder / uuid.uuid4().hex)
    for member, data in zip(members, read_images(members), strict=True):
        if content.tell() > _MOST_BYTES_A_FILE:
            archive.file.write(content.getvalue())
            content, archive = io.BytesIO(), Archive(folder / uuid.uuid4().hex)
        # A row with no bytes becomes an empty file, and is set aside as one.
        place = (content.tell(), content.write(b"" if isinstance(data, Refusal) else data))
        copies.append(Member(archive, place, member.name))
    archive.file.write(content.getvalue())
    return copies
