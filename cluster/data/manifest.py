"""A data set's manifest: what it holds, and in which files. It is written last."""

import json
import posixpath
from typing import Any, Literal

from pydantic import BaseModel

from cluster.storage import Location
from kallos.data.targets import Target

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    target: Target | None
    has_images: bool
    has_comments: bool
    # Made by an image generator, and so never in `val` or `test`.
    generated: bool = False
    # ICC(1,k) by attribute, where the individual ratings are known. Under `choices`, the share of
    # choices that the other raters' choices predict.
    rater_agreement: dict[str, float] = {}
    # Choices whose two images are in different splits.
    straddling_choices: int = 0
    rejected: int
    splits: dict[str, int]
    # Where the files are, relative to the manifest. Data sets in storage share one folder.
    folder: str
    # File names by role: `rows`, `ratings`, `comments`, `comparisons`, `raters` and `rejected`.
    files: dict[str, str]

    def folder_from(self, location: Location) -> Location:
        scheme = "" if location.is_local else "s3://"
        return Location(scheme + posixpath.normpath(f"{location.path}/{self.folder}"))


def read_fields(location: Location) -> dict[str, Any] | None:
    """None if it is no data set. Other programs write a `manifest.json` beside images too."""
    if not (location / MANIFEST).is_file():
        return None
    try:
        fields = json.loads((location / MANIFEST).read())
    except ValueError:
        return None
    return fields if isinstance(fields, dict) and "format_version" in fields else None
