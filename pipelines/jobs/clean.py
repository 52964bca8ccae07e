"""The clean job: what storage holds that no champion, unfinished run or running job needs."""

from collections.abc import Iterator, Set
from pathlib import Path

from pyarrow import fs

from cluster import environment, leases, registry, tracking
from cluster.data.contents import Contents
from cluster.data.dataset import SHARED_CONTENTS, STORED, DataSet, is_data_set
from cluster.data.file_cache import SCORED
from cluster.storage import Location
from kallos import bundle
from kallos.compute.precision import PRECISIONS
from pipelines.ingest.unpacking import UNPACKING
from pipelines.jobs.delete import Removal, run_folders, size_of
from training.precompute import FEATURES
from training.record import RUNS


def plan_cleaning(everything: bool) -> list[Removal]:
    """With `everything`, nothing is spared but the registered versions and what is in use now."""
    storage, in_use = environment.storage(), leases.held_by_others()
    aliased = [] if everything else registry.aliased_versions()
    runs = {folder: tracking.client().get_run(run_id) for folder, run_id in _runs(storage)}
    resumable = {folder for folder, run in runs.items() if run.info.status != "FINISHED"}
    spared = {f for f in runs if _name(f) in in_use} | (set() if everything else resumable)

    checkpoints = [
        folder / "checkpoints" for run in runs.keys() - spared for folder, _ in run_folders(run)
    ]
    features = {
        f"{FEATURES}/{column.cache_key(precision)}"
        for version in aliased
        for column in bundle.load_task(version.bundle()).precomputed
        for precision in PRECISIONS
    }
    unused_features = [f for f in _folders(storage / FEATURES) if _name(f) not in features | in_use]
    users = [tracking.client().get_run(version.run_id) for version in aliased]
    users += [runs[folder] for folder in spared]
    found = [
        _of_folders("Checkpoints", checkpoints),
        _of_folders("Stored features", unused_features),
        _of_folders("Downloaded copies of models", _downloads(in_use, aliased)),
    ]
    for what, name in (
        ("Journals of scoring", "scores"),
        ("Features of scored files", SCORED),
        ("Images of killed ingests", UNPACKING),
    ):
        if name not in in_use:
            found.append(_of_folders(what, _folders(storage / name)))
    if STORED not in in_use:
        found.append(
            _data_sets({run.data.tags.get("data", "").rpartition("/")[2] for run in users})
        )
    return [removal for removal in found if removal.size]


def _runs(storage: Location) -> Iterator[tuple[Location, str]]:
    """Without the trials of sweeps, which lie inside them."""
    return (pair for pair in run_folders(storage / RUNS) if _name(pair[0]).count("/") == 2)


def _name(location: Location) -> str:
    """As a lease names it."""
    return location.uri.removeprefix(f"{environment.storage()}/")


def _folders(parent: Location) -> list[Location]:
    found = parent.filesystem.get_file_info(fs.FileSelector(parent.path, allow_not_found=True))
    return [parent / entry.base_name for entry in found if entry.type == fs.FileType.Directory]


def _downloads(in_use: Set[str], aliased: list[registry.Version]) -> list[Location]:
    """A server may need its copy while MLflow is down."""
    every = (version for name in registry.model_names() for version in registry.versions_of(name))
    kept = {version.download for version in every if version in aliased or version.lease in in_use}
    folders = _folders(Location.of(environment.home() / registry.DOWNLOADS))
    return [folder for folder in folders if Path(folder.path) not in kept and folder.name[0] != "."]


def _of_folders(what: str, folders: list[Location]) -> Removal:
    def remove() -> None:
        for folder in folders:
            folder.remove_folder()

    return Removal(what, sum(map(size_of, folders)), remove)


def _data_sets(needed: Set[str]) -> Removal:
    """Those that commands ingested on their way, and the files that no other shares with them."""
    stored = environment.storage() / STORED
    folders = [folder for folder in _folders(stored) if is_data_set(folder)]
    kept = [DataSet.open(folder) for folder in folders if folder.name in needed]
    contents = Contents(stored / SHARED_CONTENTS)
    files = contents.unused({name for dataset in kept for name in dataset.file_names()})
    manifests = _of_folders("", [folder for folder in folders if folder.name not in needed])

    def remove() -> None:
        manifests.remove()
        for file in files:
            contents.remove(file)

    size = manifests.size + sum(map(size_of, files))
    return Removal("Ingested copies of tables and their images", size, remove)
