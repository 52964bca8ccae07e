"""A served model: where its bundle comes from, and what a loaded one says of itself."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from cluster import ray_internals, registry
from kallos import bundle
from kallos.data.preprocessing import Preprocessing
from kallos.tasks.predictions import Description

# An exact version, or a bundle's folder. Never an alias, so that all replicas agree.
Source = registry.Version | Path


@dataclass(frozen=True)
class Release:
    source: Source
    preprocessing: Preprocessing
    # As `GET /v1/models` lists it.
    description: Description
    # The most images that go to a replica in one call.
    rows_a_pass: int


@dataclass(frozen=True)
class Slot:
    """One name under /v1/models, and the source that now fills it."""

    name: str
    reference: str
    first_source: Source
    # Unique to this deployment of the application.
    key: str

    @classmethod
    def of(cls, reference: str, deployment: str) -> "Slot":
        source: Source
        if registry.is_folder_reference(reference):
            source = registry.bundle_of(reference)
            name = bundle.read_card(source).name
        else:
            source = registry.resolve(reference)
            name = source.name
        return cls(name, reference, source, f"kallos/{deployment}/{name}")

    @property
    def follows_alias(self) -> bool:
        return isinstance(self.first_source, registry.Version) and "/" not in self.reference

    def current(self) -> Source:
        """Kept in Ray, so that a new replica starts on the right version with MLflow down."""
        stored = ray_internals.recall(self.key)
        return pickle.loads(stored) if stored else self.first_source

    def publish(self, source: Source) -> None:
        ray_internals.remember(self.key, pickle.dumps(source))


def folder_of(source: Source) -> Path:
    return source if isinstance(source, Path) else source.bundle()
