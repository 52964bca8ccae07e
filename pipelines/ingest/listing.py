"""What every source is read into, before any image is opened."""

from dataclasses import dataclass, field
from typing import Literal

from cluster.storage import Location
from kallos.data.targets import Target

Format = Literal["table", "folder", "ava", "photonet", "dpc"]


@dataclass(frozen=True)
class IngestOptions:
    format: Format | None = None
    images: str | None = None
    target: tuple[str, ...] = ()
    scale: tuple[float, float] | None = None
    # The table's own name for each of Kallos's columns.
    columns: dict[str, str] = field(default_factory=dict)
    encoding: str | None = None
    sheet: str | None = None


@dataclass(slots=True)
class Entry:
    """One item: an image or a text, with all that was said of it."""

    id: str
    # The lines of the source that it came from.
    lines: list[int | None]
    image: Location | None = None
    comments: list[str] = field(default_factory=list)
    target: list[float] | None = None
    group: str | None = None
    split: str | None = None
    dpchallenge_id: str | None = None
    hash: str = ""
    size: int = 0

    def rejections(self, reason: str) -> list["Rejection"]:
        return [Rejection(line, str(self.image or self.id), reason) for line in self.lines]


@dataclass(frozen=True, slots=True)
class Rejection:
    line: int | None
    item: str
    # The cause, then optionally a colon and the particulars.
    reason: str
    # True of photos that a public list names and a download lacks, which is no sign of a mistake.
    is_expected: bool = False

    @property
    def cause(self) -> str:
        return self.reason.partition(":")[0]


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    target: Target | None = None
    rater_agreement: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    generated: bool = False
