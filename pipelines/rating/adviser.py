"""From the answers and the features so far: what to ask next, the figures, and the ranking."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kallos.errors import Refusal
from kallos.models.quick.kernel import MOST_ROWS, Blocks, Kernel
from pipelines.rating import chooser
from pipelines.rating.figures import not_yet
from pipelines.rating.head import ChoicesHead, RatingsHead, images_of
from pipelines.rating.messages import Figures, Images, Judgement, Situation

# A random sample of this many stands in for a larger folder, which bounds time and memory.
_POOL = 1000
_QUESTIONS_PLANNED = 6
# The figures are made again once the answers have changed by this share.
_CHANGE_FOR_NEW_FIGURES = 0.02


class Features(Protocol):
    def has(self, file: str) -> bool: ...

    def inputs(self, files: Sequence[str]) -> np.ndarray: ...

    def batches(self, files: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]: ...


@dataclass(frozen=True)
class _Pool:
    """The images that were asked about and a sample of the others, with their prior covariance."""

    position: dict[str, int]
    covariance: np.ndarray
    noise: float
    # How many answers there were when it was drawn, and how many images had features.
    answers: int
    available: int


class Adviser:
    def __init__(
        self, files: list[str], features: Features, blocks: Blocks, rater: str | None, pairs: bool
    ) -> None:
        """`files` are those that may be asked about, in random order."""
        self.files, self.features, self.blocks = files, features, blocks
        self.rater, self.pairs = rater, pairs
        self._inputs: dict[str, np.ndarray] = {}
        self._pool: _Pool | None = None
        self._measured: set[Judgement] = set()
        self._figures = not_yet("accuracy" if pairs else "srcc")
        self._rng = random.Random(files[0])

    def plan(self, situation: Situation) -> list[Images]:
        judgements, closed = self._usable(situation), set(situation.avoided)
        own = [j.images for j in situation.judgements if j.rater == self.rater]
        # An image is rated once. It may be in many pairs, though not in two that wait together.
        closed.update(*situation.pending[-2:] if self.pairs else (*own, *situation.pending))
        ready = list(filter(self.features.has, self.files))
        available = [file for file in ready if file not in closed]
        if len(available) < 2:
            return []
        pool = self._pool_for(judgements, situation.pending, available, len(ready))
        position, files = pool.position, list(pool.position)
        candidates = np.array([position[file] for file in available if file in position], int)
        if not len(candidates):
            return []

        said = [(j.images, j.value) for j in judgements] + [(q, np.nan) for q in situation.pending]
        said = [(images, value) for images, value in said if all(f in position for f in images)]
        asked = np.array([[position[file] for file in images] for images, _ in said], int)
        if not self.pairs:
            chosen = chooser.choose_images(
                pool.covariance, pool.noise, np.unique(asked), candidates, _QUESTIONS_PLANNED
            )
            return [(files[at],) for at in chosen]
        outcomes = np.array([value for _, value in said[-MOST_ROWS:]])
        pairs = chooser.choose_pairs(
            pool.covariance,
            asked.reshape(-1, 2)[-MOST_ROWS:],
            outcomes,
            candidates,
            _QUESTIONS_PLANNED,
        )
        # Which side an image is on must say nothing about it.
        return [tuple(self._rng.sample([files[a], files[b]], 2)) for a, b in pairs]

    def figures(self, situation: Situation) -> Figures:
        judgements = self._usable(situation)
        if len(self._measured ^ set(judgements)) > _CHANGE_FOR_NEW_FIGURES * len(judgements):
            self._measured = set(judgements)
            empty = not_yet(self._figures.metric)
            self._figures = self.head(judgements).figures() if judgements else empty
        return self._figures

    def ranked(self, situation: Situation) -> list[str]:
        """The files that have features, the best first."""
        judgements = self._usable(situation)
        if len({j.value for j in judgements} | ({0.5} if self.pairs else set())) < 2:
            raise Refusal("The model has too little to go on. Give it a few more answers first.")
        files, slopes = list(filter(self.features.has, self.files)), self.head(judgements).slopes
        scores = np.empty(len(files))
        for at, inputs in self.features.batches(files):
            scores[at] = inputs @ slopes
        return [files[at] for at in np.argsort(-scores)]

    def head(self, judgements: list[Judgement]) -> RatingsHead | ChoicesHead:
        files = images_of(judgements)
        new = [file for file in files if file not in self._inputs]
        self._inputs |= zip(new, self.features.inputs(new), strict=True)
        inputs = np.stack([self._inputs[file] for file in files])
        kind = ChoicesHead if self.pairs else RatingsHead
        return kind(judgements, inputs, self.blocks, self.rater)

    def _usable(self, situation: Situation) -> list[Judgement]:
        """Those that `kallos train` would learn from. Of very many images, the latest."""
        judgements = [
            j
            for j in situation.judgements
            if not j.is_held_out and all(map(self.features.has, j.images))
        ]
        latest = set(images_of(judgements[::-1])[:MOST_ROWS])
        return [j for j in judgements if latest.issuperset(j.images)]

    def _pool_for(
        self, judgements: list[Judgement], pending: list[Images], available: list[str], ready: int
    ) -> _Pool:
        """It takes about a second to draw, so it is kept until it is well out of date."""
        if pool := self._pool:
            has_learned = len(judgements) > pool.answers + min(pool.answers / 2 + 16, _POOL / 4)
            is_whole = ready == len(self.files)
            has_grown = ready > pool.available * (1 if is_whole else 1.25)
            if not has_learned and not (has_grown and pool.available < _POOL + pool.answers):
                return pool
        asked = [*images_of(judgements), *filter(self.features.has, itertools.chain(*pending))]
        files = list(dict.fromkeys([*asked, *available[:_POOL]]))
        kernel = Kernel(self.features.inputs(files), self.blocks)
        variances = kernel.expected_variances()
        if judgements:
            variances = self.head(judgements).variances
        covariance = kernel.covariance(variances, kernel.x, kernel.x)
        position = {file: at for at, file in enumerate(files)}
        self._pool = _Pool(position, covariance, variances.noise, len(judgements), ready)
        return self._pool
