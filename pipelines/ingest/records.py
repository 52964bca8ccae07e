"""A sheet's rows by role: each one's image, comments, group and split."""

import ast
import contextlib
import hashlib
import json
import warnings
from collections import Counter
from typing import Any

from cluster.data.containers import ImageSource, Member, in_chunks, read_images
from cluster.executor import in_threads
from cluster.storage import Location
from kallos.data.comments import normalise
from kallos.errors import Refusal
from pipelines.ingest import words
from pipelines.ingest.cells import Unreadable, as_name, as_text, is_missing
from pipelines.ingest.columns import find_layout
from pipelines.ingest.listing import IngestOptions, Rejection
from pipelines.ingest.matching import ImageFinder
from pipelines.ingest.reshaping import one_rating_a_row
from pipelines.ingest.sheet import Line, Sheet

_IMAGES_A_TASK = 256


class Expected(Refusal):
    """A row that is set aside though nothing is wrong with it, such as one with no rating."""


class Records:
    def __init__(self, sheet: Sheet, folder: Location, options: IngestOptions) -> None:
        """Paths start from `folder`, unless `--images` names another."""
        self.sheet, self.options = one_rating_a_row(sheet, options), options
        self.layout = find_layout(self.sheet, options)
        self.labels = words.Labels.of(options.map)
        self.image_roles = [r for r in ("image", "image_a", "image_b") if r in self.layout.roles]
        self._finder = ImageFinder(
            Location.of(options.images) if options.images else folder,
            (_as_path(cell) for cell in self._image_cells() if not _is_found(cell)),
        )
        self._originals: dict[Member, Member] = {}

    def notes(self) -> list[str]:
        return [*self.sheet.notes, *self.layout.describe(self.sheet.header), *self._finder.notes()]

    def cell(self, line: Line, role: str) -> Any:
        cell = line.cell(self.layout.roles.get(role))
        if isinstance(cell, Unreadable):
            raise Refusal(f"the {role} cell holds no value: {cell}")
        return cell

    def name(self, line: Line, role: str = "image") -> str:
        """What the table calls the row's image."""
        cell = line.cell(self.layout.roles.get(role))
        if isinstance(cell, Location):
            return as_text(line.cell(self.layout.roles.get("id")))
        return cell.name if isinstance(cell, Member) else _as_path(cell)

    def image(self, line: Line, role: str = "image") -> ImageSource | None:
        if role not in self.layout.roles:
            return None
        if _is_found(cell := self.cell(line, role)):
            return self._originals.get(cell, cell)
        if not (name := _as_path(cell)):
            raise Refusal("the image is blank")
        return self._finder.find(name)

    def comments(self, line: Line) -> list[str]:
        return _comments(self.cell(line, "comments"))

    def text(self, line: Line, role: str) -> str | None:
        return as_text(self.cell(line, role)) or None

    def group(self, line: Line) -> str | None:
        cell = line.cell(self.layout.roles.get("group"))
        return None if is_missing(cell) or str(cell) == "#N/A" else self.text(line, "group")

    def split(self, line: Line) -> str | None:
        split = as_name(cell := self.cell(line, "split"))
        if split not in self.labels.splits and not is_missing(cell):
            raise Refusal(f"the split is not train, val or test: {split[:40]!r}")
        return self.labels.splits.get(split)

    def check_splits(self) -> None:
        cells = (line.cell(self.layout.roles.get("split")) for line in self.sheet.lines)
        found = Counter(as_name(cell) for cell in cells if not is_missing(cell))
        unknown = Counter({name: n for name, n in found.items() if name not in self.labels.splits})
        if words.are_labels(unknown, found.total()):
            raise words.refuse_splits(unknown, self.options.map)

    def rejection(self, line: Line, reason: Refusal) -> Rejection:
        names = [self.name(line, role) for role in (*self.image_roles, "id")]
        item = next(filter(None, names), "")
        return Rejection(line.number, item, str(reason), isinstance(reason, Expected))

    def recognise_repeated_images(self) -> None:
        """Where a container holds an image again for each rating of it, take those as one."""
        members = [
            cell
            for role in self.image_roles
            for line in self.sheet.lines
            if isinstance(cell := line.cell(self.layout.roles[role]), Member)
        ]
        chunks = in_chunks(members, lambda member: member, _IMAGES_A_TASK)
        digests = (digest for found in in_threads(_digests, chunks) for digest in found)
        first: dict[bytes, Member] = {}
        for member, digest in zip(members, digests, strict=True):
            self._originals[member] = first.setdefault(digest, member) if digest else member

    def _image_cells(self) -> list[Any]:
        positions = [self.layout.roles[role] for role in self.image_roles]
        return [line.cell(at) for line in self.sheet.lines for at in positions]


def _is_found(cell: Any) -> bool:
    return isinstance(cell, Member | Location)


def _as_path(cell: Any) -> str:
    return as_text(cell).replace("\\", "/")


def _digests(members: list[Member]) -> list[bytes | None]:
    read = read_images(members)
    return [hashlib.sha256(data).digest() if isinstance(data, bytes) else None for data in read]


def _comments(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.lstrip().startswith("[") and cell.rstrip().endswith("]"):
        # A list as JSON writes it into a cell, or as pandas does.
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                with warnings.catch_warnings(action="ignore"):
                    parsed = parse(cell.strip())
                if isinstance(parsed, list) and all(isinstance(text, str) for text in parsed):
                    "".join(parsed).encode()
                    cell = parsed
                    break
    listed = cell if isinstance(cell, list) else [cell]
    return [comment for text in listed if (comment := normalise(as_text(text)))]
