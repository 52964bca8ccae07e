"""Finding the images in a folder, and reading one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from cluster.storage import Location
from kallos.data import images
from kallos.errors import Refusal

# A file so named that is no image gets an error, where a sidecar file is passed over.
_IMAGE_ENDINGS = ".jpg .jpeg .mpo .png .webp .heic .heif .avif .tif .tiff .bmp .gif".split()  # noqa: SIM905
# These start like a TIFF, and would be read as the thumbnail inside.
_CAMERA_RAW_ENDINGS = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".srw")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def find_images(folder: Location) -> list[Location]:
    return [file for file in folder.files(recursive=True) if _is_image(file, folder)]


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
        found = [
            Input(f"{path.rstrip('/')}/{relative_name(file, location)}", file, stamp)
            for file, stamp in sorted(location.stamps(recursive=True).items())
            if _is_image(file, location)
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
        if isinstance(error, Refusal) or (isinstance(error, OSError) and not file.is_local):
            raise
        raise Refusal(f"the image file cannot be read: {error}") from error


def _is_image(file: Location, folder: Location) -> bool:
    path = PurePosixPath(relative_name(file, folder))
    if any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in path.parts):
        return False
    if (ending := path.suffix.lower()) in _IMAGE_ENDINGS:
        return True
    try:
        start = file.read(images.SIGNATURE_BYTES)
    except PermissionError:
        return False
    return ending not in _CAMERA_RAW_ENDINGS and images.has_image_signature(start)
