"""The table of ratings. It is read as `kallos train` reads it, and added to in its own layout.

Every change is made under a lock on the file, so several processes may share it.
"""

import codecs
import contextlib
import csv
import fcntl
import io
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest.cells import as_name, as_number, as_text, is_image_name, is_number
from pipelines.ingest.choices import outcome_of
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.records import Records
from pipelines.ingest.sheet import Line
from pipelines.ingest.table import open_table
from pipelines.rating.messages import Images, Judgement

Scale = tuple[int, int]
USUAL_SCALE = (1, 5)
_RATINGS_HEADER = ["image", "score", "rater", "scale", "picked", "split"]
_CHOICES_HEADER = ["image_a", "image_b", "winner", "rater", "picked", "split"]
_WINNERS = {1.0: "a", 0.0: "b", 0.5: "tie"}
# In words, because a spreadsheet would turn 1-5 into a date.
_SCALE = re.compile(r"([0-9]|10) to ([1-9]|10)")
_LINE_END = re.compile(rb"\r\n|\n|\r")


class RatingsTable:
    def __init__(
        self,
        file: Location,
        rater: str | None,
        pairs: bool,
        scale: Scale | None,
        as_listed: Callable[[str], str] = str,
    ) -> None:
        """Without a `scale`, the table's own is taken. The file is made with the first rating."""
        self.file, self.rater, self.pairs, self._as_listed = file, rater, pairs, as_listed
        self._declared, self._path = scale, Path(file.path).resolve()
        # Someone else's table may have no column that says so.
        self._picked_at_random: set[Images] = set()
        self._stamp: object = None
        self._start_empty()
        if self._path.exists():
            self._catch_up()
        self._declared = self.scale

    @property
    def scale(self) -> Scale:
        return self._declared or USUAL_SCALE

    def has_answered(self, images: Images) -> bool:
        return frozenset(images) in self._answered

    @property
    def answers(self) -> int:
        """How many questions this rater has answered."""
        return len(self._answered)

    def add(self, images: Images, value: float, is_random: bool) -> Judgement:
        """It is on disk when this returns. If this raises, the table is as it was."""
        with self._locked() as file:
            if self.has_answered(images) and not self.pairs and "rater" not in self._places:
                raise Refusal(f"{self.file} has been given a rating of this image. Skip it.")
            split = self._splits.get(images[0], "train")
            judgement = Judgement(images, value, self.rater, is_random, split != "train")
            size = file.seek(0, os.SEEK_END)
            if size:
                # An editor, or a write that was cut short, may have left the last line open.
                is_closed = os.pread(file.fileno(), 1, size - 1) in b"\r\n"
                content = b"" if is_closed else self._line_end
            else:
                content = codecs.BOM_UTF8 + self._encoded(self._header)
            content += self._row(judgement)
            try:
                while content:
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
                if not size:
                    _sync(self._path.parent)
            except OSError:
                file.truncate(size)
                raise
            self._stamp = _stamp(file)
        self._picked_at_random |= {images} if is_random else set()
        self._note(judgement)
        return judgement

    def take_back(self, judgement: Judgement) -> None:
        """Remove a row that `add` wrote. Every other row keeps its bytes."""
        with self._locked() as file:
            file.seek(0)
            content, row = file.read(), self._row(judgement)
            if content.endswith(self._line_end + row):
                file.truncate(len(content) - len(row))
                os.fsync(file.fileno())
                self._stamp = _stamp(file)
                self._set(self.judgements[: -1 if self.judgements[-1:] == [judgement] else None])
            else:
                # Others have added rows since, or a spreadsheet has saved it in its own way.
                own = [at for at, found in self._read(file) if found[:3] == judgement[:3]]
                if not own:
                    raise Refusal(f"That row of {self.file} has been changed since. Edit it there.")
                lines = content.splitlines(keepends=True)
                self._replace(b"".join(lines[: own[-1].start - 1] + lines[own[-1].stop - 1 :]))
        self._picked_at_random.discard(judgement.images)
        self._catch_up()

    def _catch_up(self) -> None:
        with self._locked():
            pass

    @contextlib.contextmanager
    def _locked(self) -> Iterator[IO[bytes]]:
        """The file that now has the table's name, with whatever others did to it read in."""
        try:
            while True:
                with self._path.open("a+b", buffering=0) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    if os.path.samestat(os.fstat(file.fileno()), self._path.stat()):
                        if _stamp(file) != self._stamp:
                            self._read(file)
                        yield file
                        return
        except OSError as error:
            raise Refusal(f"{self.file} cannot be written to: {error.strerror or error}") from error

    def _replace(self, content: bytes) -> None:
        with Location(str(self._path)).draft() as draft:
            draft.write_bytes(content)
            shutil.copymode(self._path, draft)
            # Raters with accounts of their own share a table through its group.
            with contextlib.suppress(PermissionError):
                os.chown(draft, -1, self._path.stat().st_gid)
            _sync(draft)
        _sync(self._path.parent)

    def _start_empty(self) -> None:
        self._header = _CHOICES_HEADER if self.pairs else _RATINGS_HEADER
        self._places = {name: at for at, name in enumerate(self._header)}
        self._delimiter, self._line_end = ",", b"\r\n"
        self._splits: dict[str, str] = {}
        self._set([])

    def _set(self, judgements: list[Judgement]) -> None:
        self.judgements: list[Judgement] = []
        self._answered: set[frozenset[str]] = set()
        for judgement in judgements:
            self._note(judgement)

    def _note(self, judgement: Judgement) -> None:
        self.judgements.append(judgement)
        if judgement.rater == self.rater:
            self._answered.add(frozenset(judgement.images))

    def _read(self, file: IO[bytes]) -> list[tuple[range, Judgement]]:
        """Returns each judgement with the numbers of the lines that it stands on."""
        found = []
        if os.fstat(file.fileno()).st_size:
            records = self._records()
            self._adopt_layout(records, os.pread(file.fileno(), 2**16, 0))
            for line in records.sheet.lines:
                # `kallos train` sets such a row aside too, and says why.
                with contextlib.suppress(Refusal):
                    height = 1 + "".join(line.cells).count("\n")
                    lines = range(line.number, line.number + height)
                    found.append((lines, self._judgement(records, line)))
            if not self.pairs:
                self._check_scale(records, [judgement.value for _, judgement in found])
            self._set([judgement for _, judgement in found])
        else:
            self._start_empty()
        self._stamp = _stamp(file)
        return found

    def _records(self) -> Records:
        try:
            sheet = open_table(self.file, IngestOptions())
            records = Records(sheet, self.file.parent, IngestOptions())
        except Refusal as reason:
            # Its advice is about options of `kallos ingest`.
            cause = str(reason).split(". ")[0].rstrip(".")
            raise self._unfit(f"{cause}. It must be a UTF-8 table of images and scores") from None
        kind = records.layout.target.kind if records.layout.target else None
        if records.sheet.notes or not records.sheet.delimiter:
            raise self._unfit("It must have one header, and a row for each rating")
        if kind not in ("score", "choices") or not records.image_roles:
            raise self._unfit("It must have the columns image and score, or be a table of choices")
        if self.pairs != (kind == "choices"):
            raise self._unfit(
                "It holds ratings. Leave out --pairs"
                if self.pairs
                else "It holds choices between pairs. Add --pairs"
            )
        if self.rater and "rater" not in records.layout.roles:
            raise self._unfit("It has no rater column. Add one, or leave out --rater")
        return records

    def _adopt_layout(self, records: Records, start: bytes) -> None:
        sheet, layout, own = records.sheet, records.layout, ("scale", "picked")
        self._header, self._delimiter = sheet.header, sheet.delimiter or ","
        self._places = {name: at for at, name in enumerate(sheet.columns) if name in own}
        self._places |= layout.roles | ({} if self.pairs else {"score": layout.ratings[0]})
        self._line_end = end[0] if (end := _LINE_END.search(start)) else b"\r\n"

    def _judgement(self, records: Records, line: Line) -> Judgement:
        if line.fault:
            raise Refusal(line.fault)
        images = tuple(self._as_listed(str(records.image(line, r))) for r in records.image_roles)
        if self.pairs:
            value: float | None = outcome_of(records, line, Counter())
        else:
            cell = line.cell(self._places["score"])
            value = as_number(cell) if is_number(cell) else None
        if value is None or len(set(images)) < len(images):
            raise Refusal("the row has no rating")
        split = records.split(line) or "train"
        if not self.pairs:
            # A picture in two splits would lose its rows.
            self._splits[images[0]] = split
        is_random = as_name(line.cell(self._places.get("picked"))) == "random"
        is_random |= images in self._picked_at_random
        return Judgement(images, value, records.text(line, "rater"), is_random, split != "train")

    def _check_scale(self, records: Records, values: list[float]) -> None:
        cells = {as_text(line.cell(self._places.get("scale"))) for line in records.sheet.lines}
        for match in filter(None, map(_SCALE.fullmatch, sorted(cells))):
            scale = int(match[1]), int(match[2])
            self._declared = self._declared or scale
            if scale != self._declared:
                raise self._unfit(
                    "Its ratings are on {} to {}, not {} to {}".format(*scale, *self.scale)
                )
        low, high = self.scale
        if values and not low <= min(values) <= max(values) <= high:
            raise self._unfit(
                f"Its ratings run from {min(values):g} to {max(values):g}, beyond {low} to {high}. "
                "Name their scale with --scale LOW HIGH"
            )

    def _unfit(self, why: str) -> Refusal:
        return Refusal(f"Nothing can be added to {self.file}. {why}, or choose another --out.")

    def _row(self, judgement: Judgement) -> bytes:
        names = list(map(self._cell_for, judgement.images))
        if self.pairs:
            said = {"image_a": names[0], "image_b": names[1], "winner": _WINNERS[judgement.value]}
        else:
            scale = "{} to {}".format(*self.scale)
            said = {"image": names[0], "score": f"{judgement.value:g}", "scale": scale}
        said |= {
            "rater": self.rater or "",
            "picked": "random" if judgement.is_random else "model",
            # Left blank, a fifth of the ratings would be held out, and more of the choices.
            "split": self._splits.get(judgement.images[0], "train"),
        }
        cells = {self._places[name]: text for name, text in said.items() if name in self._places}
        return self._encoded([cells.get(at, "") for at in range(len(self._header))])

    def _cell_for(self, file: str) -> str:
        """With `./` before it, a name is the same path, and neither a formula nor a number."""
        name = os.path.relpath(file, self.file.parent.path)
        is_plain = name.startswith("../") or (name[0].isalnum() and is_image_name(name))
        return name if is_plain else f"./{name}"

    def _encoded(self, cells: list[str]) -> bytes:
        # A spreadsheet in another country parts a bare cell at its own delimiter.
        has_marks = any(mark in cell for cell in cells for mark in ",;\t")
        text = io.StringIO()
        csv.writer(
            text,
            delimiter=self._delimiter,
            lineterminator="",
            quoting=csv.QUOTE_ALL if has_marks else csv.QUOTE_MINIMAL,
        ).writerow(cells)
        return text.getvalue().encode() + self._line_end


def _stamp(file: IO[bytes]) -> object:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _sync(path: Path) -> None:
    """A file's content, or a folder's names, so that they outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
