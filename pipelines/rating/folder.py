"""The images that may be shown: those that truly lie inside the folder."""

import functools
import io
import os
from pathlib import Path

from cluster.console import say
from cluster.data.image_files import images_among, read_image
from cluster.storage import Location
from kallos.data import images
from kallos.errors import Refusal

_PREVIEW_QUALITY = 92


class Folder:
    def __init__(self, location: Location) -> None:
        if not location.is_local:
            raise Refusal(f"The images must be on this machine. Copy {location} here first.")
        if not location.is_folder():
            raise Refusal(f"{location} is not a folder.")
        self.location, self._root = location, Path(location.path).resolve()
        self._resolve = functools.cache(os.path.realpath)
        self._by_target: dict[str, str] = {}
        for file in images_among(self._files_inside(), location):
            self._by_target.setdefault(self._resolve(file.path), file.path)
        self.files = list(self._by_target.values())
        if not self.files:
            raise Refusal(f"{location} has no images ({images.FORMAT_NAMES}).")

    def name_of(self, file: str) -> str:
        return os.path.relpath(file, self.location.path)

    def as_listed(self, path: str) -> str:
        """The entry of `files` for the same file, by whatever links the path reaches it."""
        return self._by_target.get(self._resolve(path), path)

    def preview(self, file: str, side: int) -> bytes:
        """The picture as the model sees it, as a JPEG that any browser shows. It has no tags."""
        # Checked again, because a link may have taken the file's place since it was listed.
        if not self._holds(target := os.path.realpath(file)):
            raise Refusal("it is a link that leads out of the folder")
        picture = images.decode(read_image(Location(target)), at_least=side // 2)
        picture.thumbnail((side, side))
        picture.info = {}
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=_PREVIEW_QUALITY, subsampling=0)
        return jpeg.getvalue()

    def _holds(self, target: str) -> bool:
        return Path(target).is_relative_to(self._root)

    def _files_inside(self) -> list[Location]:
        """Linked folders are never entered: they lead outside, or to what is listed anyway."""
        files, outside, unnameable = [], 0, 0
        for parent, folders, names in os.walk(self.location.path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for path in (Path(parent, name) for name in (*folders, *names)):
                if not self._holds(self._resolve(str(path))):
                    outside += 1
                elif not _fits_in_a_cell(self.name_of(str(path))):
                    unnameable += 1
                elif os.path.isfile(path):  # noqa: PTH113 (Path's raises if it may not look)
                    files.append(Location(str(path)))
        if outside:
            say(f"Passed over {outside} links that lead out of {self.location}")
        if unnameable:
            say(
                f"Passed over {unnameable} files whose names a table cannot hold. To use them, "
                "remove backslashes, line breaks, spaces at the end, and bytes that are not UTF-8."
            )
        return files


def _fits_in_a_cell(name: str) -> bool:
    is_broken = any(letter in "\\\r\n" or "\ud800" <= letter <= "\udfff" for letter in name)
    return not is_broken and name == name.rstrip()
