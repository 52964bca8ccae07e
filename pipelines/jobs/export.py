"""The export job."""

import shutil
import tempfile
from pathlib import Path

from cluster import registry
from kallos.errors import Refusal


def export(model: str, folder: Path) -> None:
    """The folder appears whole or not at all."""
    source = registry.bundle_of(model)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Refusal(f"{folder} exists and is not an empty folder.")
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        shutil.copytree(source, Path(scratch, "bundle")).replace(folder)
