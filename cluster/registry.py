"""Versions of models in MLflow's registry, and what `NAME`, `NAME@alias` and `NAME/3` mean."""

import datetime
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from cluster import environment, leases, tracking
from kallos import bundle
from kallos.errors import Refusal
from kallos.evaluation.evidence import Estimate

CHAMPION = "champion"
# In KALLOS_HOME: copies of the versions whose artifacts are not on this machine.
DOWNLOADS = "models"
# A run's tag, with what `kallos models` shows of its bundle's evidence.
EVIDENCE = "evidence"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_REFERENCE = re.compile(rf"(?P<name>{_NAME})(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))?")
_MODEL_FOLDER = "model"
_BUNDLE_IN_MODEL = "artifacts/bundle"


@dataclass(frozen=True)
class Version:
    name: str
    number: str
    run_id: str
    source: str

    @classmethod
    def of(cls, found: Any) -> "Version":
        return cls(found.name, str(found.version), found.run_id, found.source)

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"

    @property
    def lease(self) -> str:
        return f"models/{self}"

    @property
    def download(self) -> Path:
        return environment.home() / DOWNLOADS / f"{self.run_id}-{self.name}-{self.number}"

    def bundle(self) -> Path:
        """A folder on this machine. Never `pyfunc.load_model`, which would run stored code."""
        leases.hold(self.lease)
        address = f"{self.source}/{_BUNDLE_IN_MODEL}"
        return Path(address) if Path(address).is_absolute() else self._download(address)

    def _download(self, address: str) -> Path:
        folder = self.download
        (cache := folder.parent).mkdir(exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                environment.keep_libraries_private()
                from mlflow.artifacts import download_artifacts

                with tempfile.TemporaryDirectory(dir=cache, prefix=".") as draft:
                    uri = environment.tracking_uri()
                    Path(download_artifacts(address, dst_path=draft, tracking_uri=uri)).rename(
                        folder
                    )
        return folder


class Listed(BaseModel):
    name: str
    version: str
    aliases: list[str]
    # ISO 8601.
    created: str
    recipe: str | None
    train_rows: int | None = None
    headline: Estimate | None = None
    result: str | None
    run_id: str | None


def check_name(name: str, what: str = "A model's name") -> None:
    if not re.fullmatch(_NAME, name):
        raise Refusal(
            f"{what} is up to 100 letters, digits, dots, dashes and underscores, "
            f"starting with a letter or digit. {name!r} is not."
        )


def is_folder_reference(reference: str) -> bool:
    """A folder of images that shares a model's name does not hide the model."""
    return bundle.is_bundle(Path(reference)) or not _REFERENCE.fullmatch(reference)


def bundle_of(reference: str) -> Path:
    if not is_folder_reference(reference):
        return resolve(reference).bundle()
    folder = Path(reference).absolute()
    bundle.read_card(folder)
    return folder


def resolve(reference: str) -> Version:
    from mlflow.exceptions import MlflowException

    parts = _REFERENCE.fullmatch(reference)
    assert parts, "folders are told apart before this"
    name, alias = parts["name"], parts["alias"] or CHAMPION
    aliases = aliases_of(name)
    if aliases is None:
        known = ", ".join(model_names())
        raise Refusal(
            f"There is no model or bundle folder named {name!r}. "
            + (f"The models are {known}." if known else "No model has been trained yet.")
        )
    number = parts["version"] or aliases.get(alias)
    if number is None:
        raise Refusal(f"The model {name} has no alias {alias!r}.")
    try:
        return Version.of(tracking.client().get_model_version(name, number))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise Refusal(f"The model {name} has no version {number}.") from error


def aliases_of(name: str) -> dict[str, str] | None:
    """Version numbers by alias, or None if there is no such model."""
    client = tracking.client()
    from mlflow.exceptions import MlflowException

    try:
        aliases = client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return {alias: str(number) for alias, number in aliases.items()}


def champion_of(name: str) -> Version | None:
    number = (aliases_of(name) or {}).get(CHAMPION)
    return resolve(f"{name}/{number}") if number else None


def crown(version: Version) -> None:
    tracking.client().set_registered_model_alias(version.name, CHAMPION, version.number)


def version_from(name: str, run_id: str) -> Version | None:
    found = tracking.client().search_model_versions(f"run_id = '{run_id}'")
    return next((Version.of(version) for version in found if version.name == name), None)


def register(folder: Path, run_id: str) -> Version:
    """Store the bundle with its run, as a new version of the model that it names."""
    client = tracking.client()
    # Imported here, because it loads MLflow and torch.
    from cluster import mlflow_model

    card = bundle.read_card(folder)
    with tempfile.TemporaryDirectory() as scratch:
        mlflow_model.save(folder, Path(scratch, _MODEL_FOLDER))
        client.log_artifacts(run_id, str(Path(scratch, _MODEL_FOLDER)), _MODEL_FOLDER)
    if aliases_of(card.name) is None:
        client.create_registered_model(card.name)
    source = f"{client.get_run(run_id).info.artifact_uri}/{_MODEL_FOLDER}"
    created = client.create_model_version(card.name, source, run_id, tags={"task": card.task})
    write_version_number(version := Version.of(created), card)
    return version


def write_version_number(version: Version, card: bundle.Card) -> None:
    """Write the version's number into its stored bundle, so that any copy names it."""
    with tempfile.TemporaryDirectory() as scratch:
        card.model_copy(update={"version": version.number}).write(Path(scratch))
        stored_at = f"{_MODEL_FOLDER}/{_BUNDLE_IN_MODEL}"
        tracking.client().log_artifact(version.run_id, str(Path(scratch, bundle.CARD)), stored_at)


def model_names() -> list[str]:
    return [model.name for model in _every_page(tracking.client().search_registered_models)]


def versions_of(name: str) -> list[Version]:
    return list(map(Version.of, _stored_versions(name)))


def aliased_versions() -> list[Version]:
    models = _every_page(tracking.client().search_registered_models)
    return [resolve(f"{model.name}/{at}") for model in models for at in set(model.aliases.values())]


def listing() -> list[Listed]:
    client, rows = tracking.client(), []
    for model in _every_page(client.search_registered_models):
        for found in _stored_versions(model.name):
            tags = client.get_run(found.run_id).data.tags if found.run_id else {}
            number, seconds = str(found.version), found.creation_timestamp // 1000
            listed = Listed(
                name=model.name,
                version=number,
                aliases=[alias for alias, at in model.aliases.items() if str(at) == number],
                created=datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(),
                recipe=tags.get("recipe"),
                result=tags.get("result"),
                run_id=found.run_id,
                **json.loads(tags.get(EVIDENCE, "{}")),
            )
            rows.append(listed)
    return rows


def size_of(version: Version) -> int:
    """The bytes that its model takes in the artifact store."""

    def within(path: str) -> int:
        entries = tracking.client().list_artifacts(version.run_id, path)
        return sum(within(entry.path) if entry.is_dir else entry.file_size for entry in entries)

    return within(_MODEL_FOLDER)


def delete(version: Version) -> None:
    """Its run stays in MLflow, with its figures and plots. A name goes with its last version."""
    client = tracking.client()
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    # Before the files, so that no version is ever registered without its bundle.
    client.delete_model_version(version.name, version.number)
    others = [other for name in model_names() for other in versions_of(name)]
    if not any(other.name == version.name for other in others):
        client.delete_registered_model(version.name)
    # MLflow can copy a version to another name, which then shares its files.
    if not any(other.run_id == version.run_id for other in others):
        artifacts = client.get_run(version.run_id).info.artifact_uri
        get_artifact_repository(artifacts).delete_artifacts(_MODEL_FOLDER)
    shutil.rmtree(version.download, ignore_errors=True)


def _stored_versions(name: str) -> list[Any]:
    found = _every_page(tracking.client().search_model_versions, f"name = '{name}'")
    return sorted(found, key=lambda version: int(version.version))


def _every_page(search: Callable[..., Any], *arguments: str) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))
