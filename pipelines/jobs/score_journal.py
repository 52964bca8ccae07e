"""The journal that lets a scoring job resume."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cluster import environment, leases
from cluster.data.containers import Member
from cluster.storage import Location
from pipelines.jobs.inputs import Input
from pipelines.output.score_table import Line

_MOST_LINES_A_PART = 2048
_MOST_SECONDS_A_PART = 20


@dataclass(frozen=True)
class Journal:
    """Lines in storage, each under its file's address, size and time."""

    folder: Location

    @classmethod
    def open(
        cls, out: Location, model_digest: str, comments: Sequence[str], rater: str | None
    ) -> "Journal":
        leases.hold("scores")
        asked = (out.uri, model_digest, list(comments), *filter(None, [rater]))
        name = hashlib.sha256(repr(asked).encode()).hexdigest()
        (folder := environment.storage() / "scores" / name[:24]).check_writable()
        return cls(folder)

    def lacks(self, inputs: Sequence[Input]) -> list[Input]:
        """A file that failed is tried again."""
        done = {key for file in self._files() for key, line in _read(file) if "error" not in line}
        return [item for item in inputs if not done or _key(item) not in done]

    def record(self, inputs: Sequence[Input], lines: Iterable[Line]) -> None:
        held: list[tuple[str, Line]] = []
        last_written = time.monotonic()
        try:
            for item, line in zip(inputs, lines, strict=True):
                held.append((_key(item), line))
                overdue = time.monotonic() - last_written > _MOST_SECONDS_A_PART
                if overdue or len(held) == _MOST_LINES_A_PART:
                    self._write(held)
                    held, last_written = [], time.monotonic()
        finally:
            if held:
                self._write(held)

    def of(self, inputs: Sequence[Input]) -> "Recorded":
        item_of, latest = {_key(item): item for item in inputs}, dict[str, int]()
        files = self._files()
        for index, part in enumerate(map(_read, files)):
            latest.update((key, index) for key, _ in part if key in item_of)
        return Recorded(files, item_of, latest)

    def _files(self) -> list[Location]:
        return [file for file in self.folder.files() if file.name.endswith(".json")]

    def _write(self, held: list[tuple[str, Line]]) -> None:
        (self.folder / f"{time.time_ns()}.json").write(json.dumps(held).encode())


@dataclass(frozen=True)
class Recorded:
    """Some inputs' latest lines, in the order in which they were scored. They stay in storage."""

    parts: list[Location]
    # These two are by key.
    inputs: dict[str, Input]
    latest_part: dict[str, int]

    def entries(self) -> Iterator[tuple[Input, Line]]:
        for index, part in enumerate(map(_read, self.parts)):
            current = (entry for entry in part if self.latest_part.get(entry[0]) == index)
            yield from ((self.inputs[key], line) for key, line in current)

    def lines(self) -> Iterator[Line]:
        return (line for _, line in self.entries())


def _read(part: Location) -> list[tuple[str, Line]]:
    return json.loads(part.read())


def _key(item: Input) -> str:
    # A container may give two images one name, and a table one image two rows.
    place = item.image.position if isinstance(item.image, Member) else None
    of_row = (item.id, item.comments, place) if item.id or item.comments else ()
    key = (item.name, item.address, item.stamp, *of_row)
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]
