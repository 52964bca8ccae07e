"""The export job: a bundle's folder, or one ONNX file."""

import shutil
import tempfile
from pathlib import Path

from cluster import registry
from cluster.console import say
from cluster.storage import Location
from kallos import bundle
from kallos.errors import Refusal
from pipelines.output.overwriting import check_is_ours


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


def export_onnx(model: str, file: Location) -> None:
    source = registry.bundle_of(model)
    # Imported here, because they load torch.
    from kallos.compute.onnx_file import SIGNATURE, export_scorer
    from kallos.predictor import Predictor

    check_is_ours(file, SIGNATURE, "an exported model")
    predictor = Predictor(source, "cpu")
    file.write(export_scorer(predictor))
    if predictor.card.holds_rater_names:
        say("The file gives the crowd's score. It holds no rater's name or taste.")
