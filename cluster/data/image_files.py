"""Finding the images in a folder, and reading one."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePosixPath

from cluster.storage import Location, is_forbidden
from kallos.data import images
from kallos.errors import Refusal

# A file so named that is no image gets an error, where a sidecar file is passed over.
_IMAGE_ENDINGS = ".jpg .jpeg .mpo .png .webp .heic .heif .avif .tif .tiff .bmp .gif".split()  # noqa: SIM905
# These start like a TIFF, and would be read as the thumbnail inside.
_CAMERA_RAW_ENDINGS = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".srw")
# What photo editors and data sets keep beside each image. On S3, opening them all takes minutes.
_SIDECAR_ENDINGS = ".aae .caption .cls .csv .dop .json .on1 .pp3 .txt .xml .xmp .yaml".split()  # noqa: SIM905
# As many as pyarrow keeps connections to S3.
_FILES_OPENED_AT_ONCE = 25
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def find_images(folder: Location) -> list[Location]:
    return _images_among(folder.files(recursive=True), folder)


@dataclass(frozen=True, slots=True)
class Input:
    # As the user wrote it, with the path within a folder added.
    name: str
    file: Location
    # Changes when the file does.
    stamp: str


def list_inputs(paths: Sequence[str]) -> list[Input]:
    """The files named, and the images in the folders named."""
    inputs = []
    for path in paths:
        location = Location.of(path)
        location.check_reachable()
        if not location.is_folder():
            inputs.append(Input(path, location, location.stamp()))
            continue
        stamps = location.stamps(recursive=True)
        found = [
            Input(f"{path.rstrip('/')}/{relative_name(file, location)}", file, stamps[file])
            for file in _images_among(stamps, location)
        ]
        if not found:
            raise Refusal(f"There are no images in {path}.")
        inputs += found
    return inputs


def relative_name(file: Location, folder: Location) -> str:
    return file.uri.removeprefix(folder.uri).lstrip("/")


def read_image(file: Location) -> bytes:
    """A fault of this one file is a Refusal. A fault of S3 is not, and must stop the job."""
    try:
        info = file.info()
        if not info.is_file:
            raise Refusal("the image file is missing")
        images.check_file_size(info.size)
        return file.read()
    except (OSError, ValueError) as error:
        is_outage = isinstance(error, OSError) and not (file.is_local or is_forbidden(error))
        if isinstance(error, Refusal) or is_outage:
            raise
        raise Refusal(f"the image file cannot be read: {error}") from error


def _images_among(files: Iterable[Location], folder: Location) -> list[Location]:
    """In order. A file is opened only if its name does not tell."""
    found, unknown = [], []
    for file in files:
        path = PurePosixPath(relative_name(file, folder))
        if any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in path.parts):
            continue
        if (ending := path.suffix.lower()) in _IMAGE_ENDINGS:
            found.append(file)
        elif ending not in _CAMERA_RAW_ENDINGS and ending not in _SIDECAR_ENDINGS:
            unknown.append(file)
    with ThreadPoolExecutor(_FILES_OPENED_AT_ONCE) as pool:
        starts = zip(unknown, pool.map(_start_of, unknown), strict=True)
        found += [file for file, start in starts if start and images.has_image_signature(start)]
    return sorted(found)


def _start_of(file: Location) -> bytes | None:
    try:
        return file.read(images.SIGNATURE_BYTES)
    except OSError as error:
        if is_forbidden(error) or isinstance(error, FileNotFoundError):
            return None
        raise
