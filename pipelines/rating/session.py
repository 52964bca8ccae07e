"""One rater's sitting: the questions that wait, their answers, and undoing those."""

import random
import secrets
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from cluster.console import say
from kallos.errors import Refusal
from pipelines.rating.messages import Advice, Images, Judgement, Situation
from pipelines.rating.table import RatingsTable

# Of the questions, at least this many are drawn at random, to measure the model on.
RANDOM_SHARE = 1 / 3
# The one on screen, and those whose images the page loads meanwhile.
_QUESTIONS_WAITING = 3


class OutOfDate(Refusal):
    """The page asks about a question that is no longer the current one."""


@dataclass(frozen=True)
class Question:
    images: Images
    is_random: bool
    # New each time that it is asked, so that an answer can only be to what was on screen.
    id: str = field(default_factory=lambda: secrets.token_hex(8), init=False)


@dataclass(frozen=True)
class Answer:
    question: Question
    # None for a skip.
    judgement: Judgement | None

    @property
    def value(self) -> float | None:
        return self.judgement.value if self.judgement else None


class Session:
    """Any thread may call its methods. To read its fields together, hold `lock`."""

    def __init__(self, files: list[str], table: RatingsTable, seed: int | None = None) -> None:
        self.table, self._rng = table, random.Random(seed)
        # Features are computed in this order too, so the first of them are a fair sample.
        self.order = self._rng.sample(files, len(files))
        self.lock, self.changed = threading.RLock(), threading.Event()
        self.waiting = deque[Question]()
        self.history: list[Answer] = []
        self.unusable: dict[str, str] = {}
        self.advice = Advice()
        self._pictures: dict[str, str] = {}
        self._revealed: set[str] = set()
        self._at_random = self._random_pairs() if table.pairs else ((f,) for f in self.order)
        self._put_off = deque[Images]()
        self._top_up()

    def answer(self, question_id: str, value: float | None) -> None:
        """None skips. Sending the last answer again changes nothing, so a page may retry."""
        with self.lock:
            last = self.history[-1] if self.history else None
            if last and (last.question.id, last.value) == (question_id, value):
                return
            if not self.waiting or self.waiting[0].id != question_id:
                raise OutOfDate("That was not the current question.")
            question, judgement = self.waiting[0], None
            if value is not None:
                low, high = self.table.scale
                if value not in ((0, 0.5, 1) if self.table.pairs else range(low, high + 1)):
                    raise Refusal(f"{value:g} is not one of the answers.")
                judgement = self.table.add(question.images, value, question.is_random)
            self.history.append(Answer(self.waiting.popleft(), judgement))
            self._top_up()

    def undo(self, question_id: str) -> None:
        """Only this sitting's answers. What the table held before is never changed."""
        with self.lock:
            if not self.history or (last := self.history[-1]).question.id != question_id:
                raise OutOfDate("That was not the last answer.")
            if last.judgement:
                self.table.take_back(last.judgement)
            self.history.pop()
            is_fair = last.question.is_random and self._revealed.isdisjoint(last.question.images)
            self.waiting.appendleft(replace(last.question, is_random=is_fair))
            self._top_up()

    def set_aside(self, reasons: dict[str, str]) -> None:
        with self.lock:
            for file in reasons.keys() - self.unusable.keys():
                say(f"Passed over {file}: {reasons[file]}")
            self.unusable |= reasons
            self._top_up()

    def reveal(self, ranked: Iterable[str], most: int) -> list[str]:
        """The best to show. Their rank would sway a rating, so they are then asked about last."""
        with self.lock:
            on_screen = self.waiting[0].images if self.waiting else ()
            shown = [file for file in ranked if file not in on_screen][:most]
            self._revealed.update(shown)
            for question in list(self.waiting)[1:]:
                if not self._revealed.isdisjoint(question.images):
                    self.waiting.remove(question)
                    self._put_off.append(question.images)
            self._top_up()
            return shown

    def situation(self) -> Situation:
        with self.lock:
            pending = [answer.question.images for answer in self.history if not answer.judgement]
            pending += [question.images for question in self.waiting]
            avoided = frozenset(self._revealed | self.unusable.keys())
            return Situation(list(self.table.judgements), pending, avoided)

    def take(self, advice: Advice) -> None:
        with self.lock:
            self.advice = advice
            self._pictures |= advice.pictures
            if advice.unusable:
                self.set_aside(advice.unusable)

    def _top_up(self) -> None:
        self.waiting = deque(q for q in self.waiting if self._is_open(q.images))
        while len(self.waiting) < _QUESTIONS_WAITING and (question := self._next()):
            self.waiting.append(question)
        self.changed.set()

    def _next(self) -> Question | None:
        asked = [*(answer.question for answer in self.history), *self.waiting]
        answered = (j.images for j in self.table.judgements if j.rater == self.table.rater)
        taken = set(map(self._as_pictures, (*answered, *(question.images for question in asked))))

        def is_new(images: Images) -> bool:
            pictures = self._as_pictures(images)
            return self._is_open(images) and pictures not in taken and len(pictures) == len(images)

        if sum(question.is_random for question in asked) >= RANDOM_SHARE * (len(asked) + 1):
            for images in filter(is_new, self.advice.plan):
                if self._revealed.isdisjoint(images):
                    return Question(images, is_random=False)
        for images in filter(is_new, self._at_random):
            if self._revealed.isdisjoint(images):
                return Question(images, is_random=True)
            self._put_off.append(images)
        while self._put_off:
            if is_new(images := self._put_off.popleft()):
                return Question(images, is_random=False)
        return None

    def _is_open(self, images: Images) -> bool:
        return not self.table.has_answered(images) and self.unusable.keys().isdisjoint(images)

    def _as_pictures(self, images: Images) -> frozenset[str]:
        """So that a copy of an image is not asked about again."""
        return frozenset(self._pictures.get(file, file) for file in images)

    def _random_pairs(self) -> Iterator[Images]:
        """Every pair once, in rounds in which no image comes twice."""
        count = len(self.order)
        for gap in range(1, count):
            for first in sorted(range(count - gap), key=lambda at: at // gap % 2):
                yield tuple(self._rng.sample([self.order[first], self.order[first + gap]], 2))
