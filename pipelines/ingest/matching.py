"""Finding the file that a table's cell names, though the name be another machine's or inexact."""

import contextlib
import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from cluster.storage import Location
from kallos.data.image_endings import IMAGE_ENDINGS, RAW_ENDINGS
from kallos.errors import Refusal, attempt

_WEB_ADDRESS = re.compile(r"(?!s3://)[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_FROM_A_ROOT = re.compile(r"/|[a-z]:/|[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# Label Studio puts this before the name of a file that was uploaded to it.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_LISTING_THREADS = 16


class ImageFinder:
    """A name is the file at that path. If there is none, it is the one file under `root` that has
    the name, whatever its folder, ending, letter case or Unicode form. Nothing is fetched."""

    def __init__(self, root: Location, names: Iterable[str]) -> None:
        self.root = root
        self._exact = {name: self._path_of(name) for name in set(names)}
        self._present = _existing({file for file in self._exact.values() if file})
        self._matches = {
            name: attempt(self._match, name)
            for name, file in self._exact.items()
            if file not in self._present
        }

    def find(self, name: str) -> Location:
        found = self._matches.get(name, self._exact[name])
        if isinstance(found, Refusal):
            raise Refusal(str(found))
        if found is None and self._exact[name]:
            raise Refusal(f"the image file is missing: it is not at {self._exact[name]}")
        if found is None:
            raise Refusal(
                "the image is a web address, and nothing is fetched: download the files, and "
                "name their folder with --images"
            )
        return found

    def notes(self) -> list[str]:
        matched = {name: file for name, file in self._matches.items() if isinstance(file, Location)}
        if not matched:
            return []
        example = min(matched)
        return [
            f"Matched {len(matched)} images by name alone, such as {example} to {matched[example]}"
        ]

    def _path_of(self, name: str) -> Location | None:
        if _WEB_ADDRESS.match(name) or ("://" in name and not name.startswith("s3://")):
            return None
        if name.startswith(("/", "s3://")):
            return Location.of(name)
        scheme = "" if self.root.is_local else "s3://"
        return Location(scheme + posixpath.normpath(f"{self.root.path}/{name}"))

    def _match(self, name: str) -> Location | None:
        is_address = self._exact[name] is None or "?d=" in name
        path = unquote(re.split(r"[?#](?!d=)", name)[0].replace("?d=", "")) if is_address else name
        *folders, own = _folded(path).split("/")
        found = self._by_stem.get(_stem(own))
        found = found or self._by_stem.get(_stem(own := _UPLOAD_PREFIX.sub("", own)), [])
        if not _FROM_A_ROOT.match(name):
            # Where the table has both `a/1.jpg` and `b/1.jpg`, one never stands in for the other.
            wanted = _folded(str(self._exact[name]))
            found = [f for f in found if f not in self._present or _folded(f.uri) == wanted]
        closeness = {file: _closeness(file, folders, own) for file in found}
        best = sorted(file for file in found if closeness[file] == max(closeness.values()))
        if len(best) > 1:
            raise Refusal(f"the name matches several files: {best[0]} and {best[1]}")
        return best[0] if best else None

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Location]]:
        index: dict[str, list[Location]] = defaultdict(list)
        # A folder that may not be listed leaves the missing files missing.
        with contextlib.suppress(OSError):
            for file in self.root.files(recursive=True):
                is_hidden = "/." in file.uri.removeprefix(self.root.uri)
                if (name := _folded(file.uri.rpartition("/")[2])).endswith(IMAGE_ENDINGS):
                    index[_stem(name)] += [] if is_hidden else [file]
        return index


def _existing(files: set[Location]) -> set[Location]:
    """On S3 by listing their folders, because asking about each file would take hours."""
    present = {file for file in files if file.is_local and os.path.isfile(file.path)}  # noqa: PTH113
    by_folder = defaultdict(set)
    for file in files:
        if not file.is_local:
            by_folder[file.parent].add(file)

    def among(folder: Location) -> set[Location]:
        try:
            return by_folder[folder].intersection(folder.files())
        except OSError:
            # A policy may allow reading the files without listing them.
            return by_folder[folder]

    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        return present.union(*threads.map(among, by_folder))


def _closeness(file: Location, folders: list[str], name: str) -> tuple[int, bool]:
    """How many of its innermost folders are those named, and whether its ending is."""
    *own_folders, own = _folded(file.path).split("/")
    pairs = zip(reversed(own_folders), reversed(folders), strict=False)
    same = [one == other for one, other in pairs]
    return [*same, False].index(False), own == name


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith((*IMAGE_ENDINGS, *RAW_ENDINGS)) else name
