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
        done = {key for part in self._parts() for key, line in part if "error" not in line}
        return [item for item in inputs if _key(item) not in done]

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

    def lines(self, inputs: Sequence[Input]) -> Iterator[Line]:
        return (line for _, line in self.entries(inputs))

    def entries(self, inputs: Sequence[Input]) -> Iterator[tuple[Input, Line]]:
        """Each input with its latest line, in the order in which they were scored."""
        item_of, latest = {_key(item): item for item in inputs}, dict[str, int]()
        for index, part in enumerate(self._parts()):
            latest.update((key, index) for key, _ in part if key in item_of)
        for index, part in enumerate(self._parts()):
            yield from ((item_of[key], line) for key, line in part if latest.get(key) == index)

    def _parts(self) -> Iterator[list[tuple[str, Line]]]:
        return (json.loads(f.read()) for f in self.folder.files() if f.name.endswith(".json"))

    def _write(self, held: list[tuple[str, Line]]) -> None:
        (self.folder / f"{time.time_ns()}.json").write(json.dumps(held).encode())


def _key(item: Input) -> str:
    # A container may give two images one name, and a table one image two rows.
    place = item.image.position if isinstance(item.image, Member) else None
    of_row = (item.id, item.comments, place) if item.id or item.comments else ()
    key = (item.name, item.address, item.stamp, *of_row)
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]
