"""A folder's features, computed a few at a time into the cache that `kallos train` reads."""

import hashlib
import itertools
import json
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cluster import environment, leases
from cluster.data.feature_cache import FeatureCache, write_part
from cluster.data.image_files import read_image
from cluster.executor import device_here
from cluster.storage import Location
from kallos.compute.inference import Inference
from kallos.compute.threads import in_threads
from kallos.data.copies import identify
from kallos.data.rows import Row
from kallos.errors import attempt
from kallos.models.quick.linear import LinearScorer
from kallos.tasks.precomputed import Precomputed
from training.precompute import FEATURES

_IMAGES_A_BATCH = 16
# Then the learner gets a turn.
_SECONDS_A_TURN = 1
_SECONDS_BETWEEN_SAVES = 20
# A graph takes as long to make as a few hundred images take to encode, so it waits until the
# learner has this many to choose from, and is made only if as many are left.
_IMAGES_AROUND_AN_EXPORT = 256
_IMAGES_A_READ = 512


class FolderFeatures:
    def __init__(self, task: LinearScorer, folder: Location, files: Sequence[str]) -> None:
        self.task = task
        self._caches: dict[str, FeatureCache] = {}
        for column in task.precomputed:
            leases.hold(name := f"{FEATURES}/{column.cache_key()}")
            self._caches[column.name] = FeatureCache.open(environment.storage() / name)
        self._model = Inference(task).to(device_here())
        self._first = task.precomputed[0].name
        # A picture is known by its decoded pixels. Remembering each file's saves decoding the
        # whole folder at every start. `kallos clean` removes this with the features.
        digest = hashlib.sha256(folder.uri.encode()).hexdigest()[:32]
        self._memo_file = self._caches[self._first].folder / f"folder-{digest}.json"
        is_remembered = self._memo_file.is_file()
        self._memo = json.loads(self._memo_file.read()) if is_remembered else {}
        self._last_saved, self._encoded, self._is_exported = time.monotonic(), 0, False
        known = {file: picture for file in files if (picture := self._remembered(file))}
        lacks = np.any([c.missing(list(known.values())) for c in self._caches.values()], axis=0)
        # The picture of each file that has features, and what is wrong with each that cannot.
        self.pictures = dict(itertools.compress(known.items(), ~lacks))
        self.unusable: dict[str, str] = {}
        self.unread = dict.fromkeys(file for file in files if file not in self.pictures)

    def has(self, file: str) -> bool:
        return file in self.pictures

    def want_first(self, files: Iterable[str]) -> None:
        """They need not be in the folder."""
        if wanted := [f for f in files if f not in self.pictures and f not in self.unusable]:
            self.unread = dict.fromkeys(wanted) | self.unread

    def read_some(self) -> None:
        end = time.monotonic() + _SECONDS_A_TURN
        while self.unread and time.monotonic() < end:
            self._read(list(itertools.islice(self.unread, _IMAGES_A_BATCH)))
            if not self.unread or time.monotonic() - self._last_saved > _SECONDS_BETWEEN_SAVES:
                self._memo_file.write(json.dumps(self._memo).encode())
                self._last_saved = time.monotonic()

    def inputs(self, files: Sequence[str]) -> np.ndarray:
        """What the head reads of each: [N, D]."""
        inputs = np.empty((len(files), self.task.head.in_features), np.float32)
        for at, batch in self.batches(files):
            inputs[at] = batch
        return inputs

    def batches(self, files: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions among the files, and their inputs. A large folder's do not fit in memory."""
        pictures = [self.pictures[file] for file in files]
        order = self._caches[self._first].stored_order(pictures)
        for start in range(0, len(order), _IMAGES_A_READ):
            wanted = [pictures[at] for at in order[start : start + _IMAGES_A_READ]]
            found = {name: cache.read(wanted) for name, cache in self._caches.items()}
            rows = {name: np.stack([own[key] for key in wanted]) for name, own in found.items()}
            yield order[start : start + _IMAGES_A_READ], self.task.inputs(rows)

    def _remembered(self, file: str) -> str | None:
        stamp, picture = self._memo.get(file, (None, None))
        return picture if stamp and stamp == Location(file).stamp() else None

    def _identify(self, file: str) -> str:
        if not (picture := self._remembered(file)):
            stamp = Location(file).stamp()
            picture = identify(read_image(Location(file))).picture
            self._memo[file] = stamp, picture
        return picture

    def _read(self, files: list[str]) -> None:
        identified = in_threads(lambda file: attempt(self._identify, file), files)
        found: dict[str, str | Exception] = dict(zip(files, identified, strict=True))
        for column in self.task.precomputed:
            found |= self._fill(column, {f: p for f, p in found.items() if isinstance(p, str)})
        for file, picture in found.items():
            (self.pictures if isinstance(picture, str) else self.unusable)[file] = str(picture)
            del self.unread[file]
        if (
            not self._is_exported
            and min(self._encoded, len(self.unread)) >= _IMAGES_AROUND_AN_EXPORT
        ):
            self._model.export_frozen_encoders()
            self._is_exported = True

    def _fill(self, column: Precomputed, pictures: dict[str, str]) -> dict[str, Exception]:
        """Store the values that the cache lacks. Returns why a file's could not be computed."""
        cache = self._caches[column.name]
        files = list(itertools.compress(pictures, cache.missing(list(pictures.values()))))
        if not files:
            return {}

        def square(file: str) -> Row:
            return {"pixels": column.view.pixels(read_image(Location(file)))}

        rows = list(in_threads(lambda file: attempt(square, file), files))
        values = self._model.precompute(column.name, rows)
        computed = dict(zip(files, values, strict=True))
        failed = {file: value for file, value in computed.items() if isinstance(value, Exception)}
        write_part(cache.folder, {pictures[f]: computed[f] for f in files if f not in failed})
        self._caches[column.name] = FeatureCache.open(cache.folder)
        self._encoded += len(files)
        return failed
