"""Pinning the models that a recipe builds on, so that a name means one thing for a whole job."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from cluster import registry
from kallos import bundle
from kallos.encoders import hub
from kallos.errors import Refusal
from kallos.settings import PartName
from kallos.tasks.context import Part
from training.recipe import Recipe

# By the name that the settings give each.
Parts = Mapping[str, Part]


def pin_parts(recipes: Iterable[Recipe]) -> Parts:
    """What each name stands for now. This is the only place where one is looked up."""
    names = {name for recipe in recipes for name in recipe.model.parts()}
    # Where a name is used both with its weights and without, the pin with weights counts.
    return {name.name: _pin(name) for name in sorted(names, key=lambda name: name.pretrained)}


def revisions(parts: Parts) -> dict[str, str | None]:
    return {name: parts[name].revision for name in sorted(parts)}


def fetch(parts: Parts, recipe: Recipe) -> Parts:
    """The recipe's own parts for this machine, where a registered version is a folder."""
    fetched = {}
    for _, name, _ in recipe.model.parts():
        part = fetched[name] = parts[name]
        if part.kind == "hub":
            continue
        folder = registry.bundle_of(part.source) if part.kind == "bundle" else Path(part.source)
        if _digest(folder) != part.revision:
            raise Refusal(f"{name} has changed since this job began. Run the job again.")
        fetched[name] = dataclasses.replace(part, source=str(folder))
    return fetched


def _pin(part: PartName) -> Part:
    name = part.name
    if part.role != "submodel" and (Path(name) / "config.json").is_file():
        return Part("folder", str(Path(name).absolute()), _digest(Path(name)))
    if part.role == "submodel" or (part.role == "image_encoder" and _names_a_kallos_model(name)):
        is_folder = registry.is_folder_reference(name)
        source = str(registry.bundle_of(name) if is_folder else registry.resolve(name))
        return Part("bundle", source, _digest(registry.bundle_of(source)))
    is_built_in = name.startswith(hub.TIMM) and not part.pretrained
    return Part("hub", name, None if is_built_in else hub.current_revision(name))


def _names_a_kallos_model(name: str) -> bool:
    """A hub's names are OWNER/MODEL, and the registry's are NAME, NAME@alias or NAME/3."""
    return bundle.is_bundle(Path(name)) or "/" not in name or name.rpartition("/")[2].isdecimal()


def _digest(folder: Path) -> str:
    if bundle.is_bundle(folder):
        return bundle.digest(folder)
    whole = hashlib.sha256()
    for path in sorted(path for path in folder.glob("[!.]*") if path.is_file()):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
