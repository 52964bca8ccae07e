"""The export job."""

import shutil
import tempfile
from pathlib import Path

from cluster import registry
from cluster.console import say
from kallos import bundle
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
    if bundle.read_card(folder).holds_rater_names:
        say("The bundle holds its raters' names, and each one's taste. Mind whom you give it to.")
