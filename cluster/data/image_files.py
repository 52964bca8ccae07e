"""Finding the images in a folder, and reading one."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from cluster.console import say
from cluster.storage import Location, is_forbidden
from kallos.data import images
from kallos.data.image_checks import RAW_FILE
from kallos.data.image_endings import IMAGE_ENDINGS, OTHER_PICTURE_ENDINGS, RAW_ENDINGS
from kallos.errors import Refusal

# What photo editors and data sets keep beside each image. On S3, opening them all takes minutes.
_SIDECAR_ENDINGS = ".aae .caption .cls .csv .dop .json .on1 .pp3 .txt .xml .xmp .yaml".split()  # noqa: SIM905
# As many as pyarrow keeps connections to S3.
_FILES_OPENED_AT_ONCE = 25
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def find_images(folder: Location) -> list[Location]:
    return images_among(folder.files(recursive=True), folder)


def relative_name(file: Location, folder: Location) -> str:
    return file.uri.removeprefix(folder.uri).lstrip("/")


def read_image(file: Location) -> bytes:
    """A fault of this one file is a Refusal. A fault of S3 is not, and must stop the job."""
    try:
        info = file.info()
        if not info.is_file:
            raise Refusal("the image file is missing")
        if file.uri.lower().endswith(RAW_ENDINGS):
            raise Refusal(RAW_FILE)
        images.check_file_size(info.size)
        return file.read()
    except (OSError, ValueError) as error:
        is_outage = isinstance(error, OSError) and not (file.is_local or is_forbidden(error))
        if isinstance(error, Refusal) or is_outage:
            raise
        raise Refusal(f"the image file cannot be read: {error}") from error


def images_among(files: Iterable[Location], folder: Location) -> list[Location]:
    """In order. A file is opened only if its name does not tell."""
    found, unknown, passed_over = [], [], Counter[str]()
    for file in files:
        path = PurePosixPath(relative_name(file, folder))
        if any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in path.parts):
            continue
        if (ending := path.suffix.lower()) in IMAGE_ENDINGS:
            found.append(file)
        elif ending in RAW_ENDINGS or ending in OTHER_PICTURE_ENDINGS:
            passed_over[ending] += 1
        elif ending not in _SIDECAR_ENDINGS:
            unknown.append(file)
    with ThreadPoolExecutor(_FILES_OPENED_AT_ONCE) as pool:
        starts = zip(unknown, pool.map(_start_of, unknown), strict=True)
        found += [file for file, start in starts if start and images.has_image_signature(start)]
    if passed_over:
        kinds = ", ".join(f"{number} {ending}" for ending, number in passed_over.most_common())
        say(
            f"Passed over {passed_over.total()} raw or other picture files in {folder} ({kinds}). "
            "To use them, export them as JPEG."
        )
    return sorted(found)


def _start_of(file: Location) -> bytes | None:
    try:
        return file.read(images.SIGNATURE_BYTES)
    except OSError as error:
        if is_forbidden(error) or isinstance(error, FileNotFoundError):
            return None
        raise
