"""A header and numbered rows: the form that every table takes, whatever file it came from."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipelines.ingest.cells import as_name, as_text, is_missing

_ROWS_SAMPLED = 500


class Line(NamedTuple):
    number: int
    cells: list[Any]
    # Why its cells cannot be trusted.
    fault: str | None = None

    def cell(self, position: int | None) -> Any:
        return self.cells[position] if position is not None and position < len(self.cells) else None


@dataclass
class Sheet:
    # As written. A column with no name has an empty one.
    header: list[str]
    lines: list[Line]
    delimiter: str | None = None
    # The column for a role, where the kind of file says which it is. `--column` overrules it.
    defaults: dict[str, str] = field(default_factory=dict)
    # True where it describes a collection of images, which need not be rated.
    may_be_unrated: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_records(cls, records: Iterable[tuple[int, Mapping[str, Any]]]) -> "Sheet":
        header: list[str] = []
        by_key: dict[str, int] = {}
        by_name: dict[str, int] = {}
        lines = []
        for number, record in records:
            for key in record:
                if key not in by_key:
                    by_key[key] = by_name.setdefault(as_name(key), len(header))
                    header += [as_text(key)] * (by_key[key] == len(header))
            cells = [None] * len(header)
            for key, value in record.items():
                cells[by_key[key]] = value
            lines.append(Line(number, cells))
        return cls(header, lines)

    @property
    def columns(self) -> list[str]:
        return list(map(as_name, self.header))

    def sample(self) -> list[Line]:
        """Some lines from all over it, to tell what a column holds."""
        # An odd step, because an experiment's log often has its ratings on every other line.
        return self.lines[:: math.ceil(len(self.lines) / _ROWS_SAMPLED) | 1]

    def values(self, position: int) -> list[Any]:
        """The sample's cells in that column, less the missing ones."""
        return [cell for line in self.sample() if not is_missing(cell := line.cell(position))]

    def add_column(self, name: str, value: Any) -> None:
        for line in self.lines:
            line.cells[:] = [*map(line.cell, range(len(self.header))), value]
        self.header.append(name)


def join(sheets: Sequence[Sheet]) -> Sheet:
    """One below the other, with their columns matched by name."""
    if len(sheets) == 1:
        return sheets[0]
    first = sheets[0]
    joined = Sheet([], [], first.delimiter, first.defaults, first.may_be_unrated)
    joined.notes = list(dict.fromkeys(note for sheet in sheets for note in sheet.notes))
    known: dict[tuple[str, int], int] = {}
    for sheet in sheets:
        source, seen = {}, Counter[str]()
        for position, name in enumerate(sheet.columns):
            # Two columns of one name stay two, so that using one is still refused.
            seen[name] += 1
            if (name, seen[name]) not in known:
                known[name, seen[name]] = len(joined.header)
                joined.header.append(sheet.header[position])
            source[known[name, seen[name]]] = position
        order = [source.get(position) for position in range(len(joined.header))]
        joined.lines += [line._replace(cells=list(map(line.cell, order))) for line in sheet.lines]
    return joined
