"""The delete job: registered versions, with their bundles and checkpoints."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyarrow import fs

from cluster import environment, leases, registry
from cluster.storage import Location
from kallos.errors import Refusal
from training.record import RUNS


class Removal(NamedTuple):
    """Something that could go. Nothing happens until `remove` is called."""

    what: str
    size: int
    remove: Callable[[], None]


def plan_deletion(reference: str, force: bool) -> list[Removal]:
    """`reference` is NAME/3, or NAME for all its versions."""
    name, _, number = reference.partition("/")
    registry.check_name(name)
    if (aliases := registry.aliases_of(name)) is None:
        raise Refusal(f"There is no model named {name!r}.")
    if "/" in reference and not number.isdecimal():
        raise Refusal(f"Name a model or one of its versions, as in {name} or {name}/3.")
    versions = [registry.resolve(reference)] if number else registry.versions_of(name)
    in_use = leases.held_by_others()
    for version in () if force else versions:
        if alias := next((alias for alias, at in aliases.items() if at == version.number), None):
            raise Refusal(f"{version} has the alias {alias}. To delete it anyway, add --force.")
        if version.lease in in_use:
            raise Refusal(f"{version} is in use by a job or a server. To delete it, add --force.")
    return [_removal_of(version) for version in versions]


def run_folders(within: Location) -> Iterator[tuple[Location, str]]:
    """Each run's or trial's folder, with its id in MLflow."""
    for file in within.files(recursive=True):
        if file.name == "run.json":
            yield file.parent, json.loads(file.read())["run_id"]


def _removal_of(version: registry.Version) -> Removal:
    runs = environment.storage() / RUNS / version.name
    # A sweep goes as a whole, because without its best trial it could not be resumed.
    folders = [
        runs / folder.uri.removeprefix(f"{runs}/").partition("/")[0]
        for folder, run_id in run_folders(runs)
        if run_id == version.run_id
    ]
    size = registry.size_of(version) + sum(map(size_of, folders))
    return Removal(str(version), size, functools.partial(_delete, version, folders))


def _delete(version: registry.Version, folders: list[Location]) -> None:
    registry.delete(version)
    for folder in folders:
        folder.remove_folder()


def size_of(location: Location) -> int:
    """In bytes, of a file or of all that a folder holds."""
    if location.is_file():
        return location.info().size
    selector = fs.FileSelector(location.path, allow_not_found=True, recursive=True)
    return sum(found.size or 0 for found in location.filesystem.get_file_info(selector))
