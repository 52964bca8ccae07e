"""A trained model as data: JSON, safetensors and ONNX, with no pickle and no code. It needs no
torch to describe, and no network to load."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows
from kallos.data.seen import Seen
from kallos.errors import Refusal, check_format_version
from kallos.tasks.context import BuildContext

if TYPE_CHECKING:
    from kallos.tasks.task import Task

FORMAT_VERSION = 2
CARD = "bundle.json"
_WEIGHTS = "weights.safetensors"
_SEEN = "seen.json"
_HELD_OUT = "held_out.safetensors"
_HELD_OUT_COLUMNS = ("key", "predicted_scores")
_DOCUMENTS = "documents"
_GRAPHS = "graphs"


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    # Set once the bundle is registered.
    version: str | None = None
    task: str
    settings: dict[str, Any]
    preprocessing: Preprocessing
    # True where it has a model of each rater's taste, under that person's name.
    holds_rater_names: bool = False
    # The most that fp16 on a GPU moved a score when it was registered, as a share of the ratings'
    # spread. None if that was not measured, and it then scores in fp32.
    fp16_error: float | None = None
    # How it was made and how well it did: the recipe, the data, the figures. Scoring ignores it.
    provenance: dict[str, Any] = {}

    def write(self, folder: Path) -> None:
        (folder / CARD).write_text(self.model_dump_json(indent=2), encoding="utf-8")


def save(task: Task, folder: Path, name: str, seen: Seen, provenance: dict[str, Any]) -> None:
    from safetensors.torch import save_file

    (folder / _DOCUMENTS).mkdir(parents=True)
    weights = {key: value.cpu().contiguous() for key, value in task.state_dict().items()}
    save_file(weights, folder / _WEIGHTS)
    for key, document in task.documents.items():
        (folder / _DOCUMENTS / f"{key}.json").write_text(json.dumps(document), encoding="utf-8")
    listed = {kind: sorted(found) for kind, found in seen}
    (folder / _SEEN).write_text(json.dumps(listed), encoding="utf-8")
    Card(
        name=name,
        task=task.family,
        settings=task.settings.model_dump(mode="json"),
        preprocessing=task.preprocessing,
        holds_rater_names=bool(task.raters),
        provenance=provenance,
    ).write(folder)


def write_graphs(folder: Path, graphs: dict[str, bytes]) -> None:
    for encoder, onnx in graphs.items():
        (folder / _GRAPHS).mkdir(exist_ok=True)
        (folder / _GRAPHS / f"{encoder}.onnx").write_bytes(onnx)


def read_graphs(folder: Path) -> dict[str, bytes]:
    """The ONNX graphs, by the encoder that each stands in for. A bundle may have none."""
    return {file.stem: file.read_bytes() for file in (folder / _GRAPHS).glob("[!.]*.onnx")}


def write_held_out(folder: Path, rows: Rows) -> None:
    from safetensors.numpy import save_file

    save_file(
        {name: np.ascontiguousarray(rows[name]) for name in _HELD_OUT_COLUMNS}, folder / _HELD_OUT
    )


def read_held_out(folder: Path) -> Rows:
    """For each training row, what a fit without it predicted. Only a closed-form fit has them."""
    from safetensors.numpy import load_file

    return load_file(folder / _HELD_OUT) if (folder / _HELD_OUT).is_file() else {}


def is_bundle(folder: Path) -> bool:
    return (folder / CARD).is_file()


def read_card(folder: Path) -> Card:
    if not is_bundle(folder):
        raise Refusal(f"{folder} is not a Kallos bundle: it has no {CARD}.")
    try:
        fields = json.loads((folder / CARD).read_bytes())
        check_format_version(f"The bundle {folder}", fields.get("format_version"), FORMAT_VERSION)
        return Card.model_validate(fields)
    except (json.JSONDecodeError, ValidationError) as error:
        raise Refusal(f"The bundle {folder} has a damaged {CARD}: {error}") from error


def digest(folder: Path) -> str:
    """A hash of every file that decides the bundle's answers."""
    whole = hashlib.sha256()
    listed = [*folder.glob(f"{_DOCUMENTS}/*.json"), *folder.glob(f"{_GRAPHS}/*.onnx")]
    for path in (folder / CARD, folder / _WEIGHTS, *sorted(listed)):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def read_seen(folder: Path) -> Seen:
    return Seen.model_validate_json((folder / _SEEN).read_bytes())


def load_task(folder: Path) -> Task:
    """The task on the CPU, ready to predict."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from kallos.tasks.task import rebuild_task

    card = read_card(folder)
    try:
        files = (folder / _DOCUMENTS).glob("[!.]*.json")
        documents = {file.stem: json.loads(file.read_bytes()) for file in files}
        task = rebuild_task(card.task, card.settings, documents, load_file(folder / _WEIGHTS))
    except (FileNotFoundError, KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise Refusal(f"The bundle {folder} is incomplete or damaged: {error}") from error
    task.preprocessing = card.preprocessing
    return task


def load_submodel(context: BuildContext, reference: str, family: str) -> Task:
    """Another model that a new task builds on."""
    task = load_task(Path(context.parts[reference].source))
    if task.family != family:
        raise Refusal(f"{reference} is a {task.family} model, and a {family} is needed here.")
    return task


def carry_submodel(context: BuildContext, name: str, reference: str, family: str) -> Task:
    """A submodel that the task's own bundle holds whole, under the document `name`."""
    from kallos.tasks.task import rebuild_task

    if not context.is_new:
        stored = context.stored(name)
        return rebuild_task(family, stored["settings"], stored["documents"], weights=None)
    task = load_submodel(context, reference, family)
    settings = task.settings.model_dump(mode="json")
    context.document(name, lambda: {"settings": settings, "documents": task.documents})
    return task
