"""Stars and rejects as Lightroom, darktable and cameras record them in XMP."""

import io
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from xml.etree import ElementTree

from cluster.data.image_files import relative_name
from cluster.executor import in_threads
from cluster.storage import Location
from kallos.data.image_endings import RAW_ENDINGS
from kallos.data.images import embedded_xmp
from kallos.errors import Refusal
from pipelines.ingest.sheet import Line, Sheet

REJECT, UNRATED = "reject", "unrated"
_RATING = "{http://ns.adobe.com/xap/1.0/}Rating"
# Lightroom keeps its flags apart from the stars.
_PICK = "{http://ns.adobe.com/xmp/1.0/DynamicMedia/}pick"


def read_stars(
    folder: Location, images: Sequence[Location], files: Sequence[Location], unrated: str | None
) -> Sheet:
    """A row for each image, whose score is its stars, REJECT, or `unrated`."""
    sidecars = {file.uri.lower(): file for file in files if file.name.lower().endswith(".xmp")}

    def line(numbered: tuple[int, Location]) -> Line:
        number, image = numbered
        name = relative_name(image, folder)
        try:
            label = next(filter(None, map(_label, _packets(image, sidecars))), UNRATED)
        except Refusal as reason:
            return Line(number, [image, name, None], str(reason))
        except PermissionError as error:
            return Line(number, [image, name, None], f"its XMP cannot be read: {error}")
        return Line(number, [image, name, unrated if label == UNRATED else label])

    return Sheet(["image", "id", "score"], list(in_threads(line, enumerate(images, 1))))


def _packets(image: Location, sidecars: dict[str, Location]) -> Iterator[bytes]:
    """In the order in which they count. A sidecar is newer than what the camera embedded."""
    whole = image.uri.lower()
    stem = whole.removesuffix(PurePosixPath(whole).suffix)
    # darktable adds `.xmp` to the whole name, and Lightroom puts it in place of the ending.
    yield from (
        sidecars[name].read() for name in (f"{whole}.xmp", f"{stem}.xmp") if name in sidecars
    )
    with image.filesystem.open_input_file(image.path) as stream:
        embedded = embedded_xmp(io.BufferedReader(stream))
    if embedded and _label(embedded) != UNRATED:
        yield embedded
    # A JPEG that was shot beside a raw file has that file's rating.
    of_raw = (f"{stem}{ending}.xmp" for ending in RAW_ENDINGS)
    yield from (sidecars[name].read() for name in of_raw if name in sidecars)


def _label(packet: bytes) -> str | None:
    """None if the packet says nothing of a rating."""
    try:
        root = ElementTree.fromstring(packet.strip(b"\0 \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Refusal(f"its XMP cannot be read: {error}") from None
    # A property may be written as an attribute or as an element.
    found = {key: value for element in root.iter() for key, value in element.items()}
    found |= {element.tag: element.text or "" for element in root.iter()}
    rating = found.get(_RATING, "").strip().removesuffix(".0")
    if "-1" in (rating, found.get(_PICK, "").strip()):
        return REJECT
    return UNRATED if rating == "0" else rating or None
