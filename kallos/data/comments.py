"""Comment cleaning after Ghosal et al. 2019, "Aesthetic Image Captioning From Weakly-Labelled
Photographs": drop what says nothing about the picture, and what gives away its rating."""

import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from kallos.errors import Refusal
from kallos.settings import Settings
from kallos.tasks.context import BuildContext

# Scripts written without spaces count one word a character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\w+(?:['’]\w+)*")
_ABOUT_THE_CONTEST = re.compile(
    r"""\b(?:
        scor(?:e|es|ed|ing) | vot(?:e|es|ed|er|ers|ing) | ribbon(?:s|ed|ing)? | congra[dt]\w*
        | (?:under|over)[\s-]?rated | top\s(?:\d+|ten|five|twenty)
        | (?<![/.])\d{1,2}(?:\.\d)?\s?(?:/|out\sof)\s?10(?!\s?(?:s|secs?|seconds?)\b|/)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Penn Treebank tags, cut to two letters: noun, adjective, adverb, verb.
_PAIR_STARTS = ("NN", "JJ", "RB")
_PAIR_ENDS = ("NN", "JJ", "RB", "VB")


def normalise(comment: str) -> str:
    """One line, so that a comment reads the same whatever saved it."""
    return " ".join(unicodedata.normalize("NFC", comment).split())


def words(comment: str) -> list[str]:
    return _WORD.findall(comment.lower())


class CleaningSettings(Settings):
    enabled: bool = True
    min_words: int = Field(2, ge=1)
    max_words: int = Field(300, ge=1)
    # Keep comments whose informativeness lies between these quantiles of `train`.
    informative: tuple[float, float] | None = None


class Informativeness(BaseModel):
    """−½ (Σ ln P(noun) + Σ ln P(descriptive pair)): rare, specific wording scores high."""

    model_config = ConfigDict(frozen=True)

    # −ln P of the terms met more than once. Any other counts as met once.
    surprise: dict[str, float]
    rare_noun: float
    rare_pair: float
    bounds: tuple[float, float] = (0, 0)

    @classmethod
    def fit(
        cls, comments: Callable[[], Iterable[str]], quantiles: tuple[float, float]
    ) -> "Informativeness":
        counts = Counter(term for comment in comments() for term in _terms(comment))
        pairs = sum(n for term, n in counts.items() if " " in term)
        rare_noun, rare_pair = math.log(max(counts.total() - pairs, 1)), math.log(max(pairs, 1))
        surprise = {
            term: (rare_pair if " " in term else rare_noun) - math.log(n)
            for term, n in counts.items()
            if n > 1
        }
        fitted = cls(surprise=surprise, rare_noun=rare_noun, rare_pair=rare_pair)
        scores = [fitted.score(comment) for comment in comments()] or [0]
        return fitted.model_copy(update={"bounds": tuple(np.quantile(scores, quantiles).tolist())})

    def score(self, comment: str) -> float:
        return 0.5 * sum(
            self.surprise.get(term, self.rare_pair if " " in term else self.rare_noun)
            for term in _terms(comment)
        )

    def accepts(self, comment: str) -> bool:
        return self.bounds[0] <= self.score(comment) <= self.bounds[1]


class Cleaning(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: CleaningSettings
    informativeness: Informativeness | None = None

    @classmethod
    def fit(
        cls, settings: CleaningSettings, rows: Callable[[], Iterable[Sequence[str]]]
    ) -> "Cleaning":
        rules = cls(settings=settings)
        if not (settings.enabled and settings.informative):
            return rules
        fitted = Informativeness.fit(
            lambda: (comment for row in rows() for comment in rules.apply(row)),
            settings.informative,
        )
        return cls(settings=settings, informativeness=fitted)

    def apply(self, comments: Sequence[str]) -> list[str]:
        return [comment for comment in map(normalise, comments) if comment and self._keeps(comment)]

    def _keeps(self, comment: str) -> bool:
        if not self.settings.enabled:
            return True
        return (
            self.settings.min_words <= len(words(comment)) <= self.settings.max_words
            and not _ABOUT_THE_CONTEST.search(comment)
            and (self.informativeness is None or self.informativeness.accepts(comment))
        )


def fit_cleaning(context: BuildContext, settings: CleaningSettings) -> Cleaning:
    """Fitted on `train` for a new task, and as its bundle has it otherwise."""

    def fit() -> dict[str, Any]:
        cleaning = Cleaning.fit(settings, context.train.comments)
        if next(training_comments(context, cleaning), None) is None:
            raise Refusal(
                "This recipe learns from comments, and no training row has a usable one. They "
                "belong in a column named `comments`, and must survive model.cleaning."
            )
        return cleaning.model_dump(mode="json")

    return Cleaning.model_validate(context.document("cleaning", fit))


def training_comments(context: BuildContext, cleaning: Cleaning) -> Iterator[str]:
    return (comment for row in context.train.comments() for comment in cleaning.apply(row))


def _terms(comment: str) -> list[str]:
    """The nouns and the descriptive word pairs."""
    from textblob.en import tag  # Slow to import, and most models never need it.

    tagged = [(word, kind[:2]) for word, kind in tag(" ".join(words(comment)), tokenize=False)]
    return [word for word, kind in tagged if kind == "NN"] + [
        f"{first} {second}"
        for (first, first_kind), (second, second_kind) in itertools.pairwise(tagged)
        if first_kind in _PAIR_STARTS and second_kind in _PAIR_ENDS
    ]
