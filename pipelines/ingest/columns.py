"""Which of a table's columns mean what. Ambiguity is refused, with the option that settles it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from cluster.data.containers import Member
from kallos.data.targets import PAINTING_ATTRIBUTES, Target
from kallos.errors import Refusal
from pipelines.ingest import histograms
from pipelines.ingest.cells import as_name, is_image_name, is_number
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.sheet import Sheet

CHOICE_ROLES = ("image_a", "image_b", "winner")
ROLES = ("image", *CHOICE_ROLES, "comments", "rater", "id", "group", "split", "dpchallenge_id")
_VOTES = re.compile(r"votes_([0-9]{1,3})")
# A column that is given one of these roles also keeps the role that its own name gives it.
_ADDED_ROLES = ("group", "id")
_MOST_NAMES_SHOWN = 40


@dataclass(frozen=True)
class Layout:
    # Positions in a row.
    roles: dict[str, int]
    ratings: list[int]
    target: Target | None

    def describe(self, header: list[str]) -> list[str]:
        taken = [f"{role} = {header[at]}" for role, at in self.roles.items()]
        if self.target and self.ratings:
            kind = "rating" if self.target.kind == "score" else self.target.kind
            taken.append(f"{kind} = {listed([header[at] for at in self.ratings])}")
        used = {*self.roles.values(), *self.ratings}
        ignored = [name for at, name in enumerate(header) if name and at not in used]
        notes = [f"Columns taken: {'; '.join(taken)}"]
        return [*notes, f"Columns not used: {listed(ignored)}"] if ignored else notes


def is_known(name: str, options: IngestOptions) -> bool:
    named = map(as_name, options.columns.values())
    return (
        _is_role(name)
        or name in named
        or any(name in _runs(pieces) for pieces in (options.target, options.raters))
    )


def find_layout(sheet: Sheet, options: IngestOptions) -> Layout:
    columns = _Columns(sheet, options)
    columns.find_images()
    roles = {role: columns.only(role) for role in ROLES if role in columns.places}
    if columns.are_choices:
        if absent := [role for role in CHOICE_ROLES if role not in roles]:
            raise columns.refusal(
                f"A table of choices needs {absent[0]}.", f"Name it with --column {absent[0]}=NAME."
            )
        if options.target and not columns.wants_none:
            raise Refusal("--target does not apply to a table of choices. Name --column winner=.")
        kept = {role: at for role, at in roles.items() if role not in ("image", "id", "comments")}
        return Layout(kept, [], None if columns.wants_none else Target(kind="choices"))
    roles = {role: at for role, at in roles.items() if role not in CHOICE_ROLES}
    return Layout(roles, *columns.find_target(set(roles.values())))


def names_in(pieces: Sequence[str], columns: Sequence[str]) -> list[str]:
    """An option's list of names, in which a comma may also be part of a column's name."""
    names, at = [], 0
    while at < len(pieces):
        runs = {end: as_name(",".join(pieces[at:end])) for end in range(len(pieces), at, -1)}
        at = next((end for end, name in runs.items() if name in columns), at + 1)
        names.append(runs[at])
    return list(dict.fromkeys(filter(None, names)))


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(" ".join(name.split()) for name in names[:_MOST_NAMES_SHOWN])
    more = len(names) - _MOST_NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def _is_role(name: str) -> bool:
    return name in (*ROLES, "score", *PAINTING_ATTRIBUTES) or bool(_VOTES.fullmatch(name))


def _runs(pieces: Sequence[str]) -> set[str]:
    """Each piece, and the few that may be one name with commas in it."""
    ends = ((start, start + length) for start in range(len(pieces)) for length in range(1, 6))
    return {as_name(",".join(pieces[start:end])) for start, end in ends}


class _Columns:
    """A sheet's columns, under the names that they have and those that `--column` gives them."""

    def __init__(self, sheet: Sheet, options: IngestOptions) -> None:
        self.sheet, self.options, self.found = sheet, options, sheet.columns
        self.wants_none = list(map(as_name, options.target)) == ["none"]
        asked = {as_name(role): as_name(own) for role, own in options.columns.items()}
        self.given = {role: as_name(own) for role, own in sheet.defaults.items()} | asked
        self.places: dict[str, list[int]] = {}
        moved = {own for role, own in self.given.items() if role not in _ADDED_ROLES}
        for position, name in enumerate(self.found):
            if name and name not in self.given and not (name in moved and _is_role(name)):
                self.places.setdefault(name, []).append(position)
        for role, own in self.given.items():
            if not _is_role(role):
                raise Refusal(f"--column takes {', '.join(ROLES)}, score or votes_N, not {role!r}.")
            if own and own not in self.found:
                raise self.refusal(f"--column {role}={own}: the table has no column {own!r}.")
            # `--column group=` says that no column has that role.
            if own:
                self.places[role] = [at for at, name in enumerate(self.found) if name == own]

    @property
    def are_choices(self) -> bool:
        named = self.places.keys() & set(CHOICE_ROLES)
        has_other_items = bool(self.places.keys() & {"image", "comments"})
        return len(named) == len(CHOICE_ROLES) or (bool(named) and not has_other_items)

    def refusal(self, cause: str, advice: str = "") -> Refusal:
        found = f"The columns found are: {listed(list(filter(None, self.found)))}."
        return Refusal(" ".join(filter(None, (cause, *self.sheet.notes, found, advice))))

    def only(self, name: str) -> int:
        if len(self.places[name]) > 1:
            own = self.found[self.places[name][0]]
            raise self.refusal(f"The table has two columns named {own!r}.", "Rename one.")
        return self.places[name][0]

    def find_images(self) -> None:
        """Where no column is named `image`, the only one that holds images is it."""
        if "image" in self.places:
            return
        holding = [at for at, name in enumerate(self.found) if name and self._holds_images(at)]
        if self.are_choices:
            holding = [at for at in holding if at not in self.places.get("winner", ())]
            if len(holding) == 2 and not {"image_a", "image_b"} & self.places.keys():
                options = (
                    f"--column {shlex.quote(f'image_{side}={self.found[at]}')}"
                    for side, at in zip("ab", holding, strict=True)
                )
                raise self.refusal("A table of choices needs image_a.", f"Add {' '.join(options)}.")
            return
        # A table of comments may name its photos without having them.
        needs_none = "comments" in self.places and not self.sheet.may_be_unrated
        if len(holding) == 1 and "image" not in self.given and not needs_none:
            self.places["image"] = holding
        elif "comments" not in self.places:
            advice = "Name it with --column image=NAME."
            if len(holding) > 1:
                advice += " For choices, name image_a, image_b and winner in the same way."
            raise self.refusal("The table has no image column.", advice)

    def find_target(self, taken: set[int]) -> tuple[list[int], Target | None]:
        if self.wants_none:
            return [], None
        free = [at for at, name in enumerate(self.found) if name and at not in taken]
        chosen = names_in(self.options.target, self.found)
        if chosen == ["votes"] and (self._votes() or "votes" not in self.places):
            return self._named_histogram() if self._votes() else self._only_series(free)
        if absent := [name for name in chosen if name not in self.places]:
            raise self.refusal(f"--target: the table has no column {absent[0]!r}.")
        if not chosen:
            return self._only_candidate(free)
        if len(chosen) > 1 and set(chosen) <= set(self._votes()):
            return self._named_histogram(chosen)
        positions = list(map(self.only, chosen))
        for series in histograms.series_among(self.found, positions):
            if len(series.positions) == len(positions):
                verdict = histograms.holds_votes(series, self.sheet, self.options.scale)
                if verdict == "yes":
                    return self._histogram(series)
                if verdict == "maybe":
                    raise Refusal(
                        f"{listed(chosen)} may be counts of votes, or attributes. For votes, say "
                        "--target votes. For attributes, add their --scale LOW HIGH."
                    )
        return self._scores(chosen, as_attributes=len(chosen) > 1)

    def _only_candidate(self, free: list[int]) -> tuple[list[int], Target | None]:
        if "score" in self.sheet.defaults and "score" in self.places:
            return self._scores(["score"], as_attributes=False)
        votes, score = self._votes(), ["score"] if "score" in self.places else []
        painting = [name for name in PAINTING_ATTRIBUTES if name in self.places]
        offers = {"votes": votes, "score": score, ",".join(painting): painting}
        if len(options := [option for option, names in offers.items() if names]) > 1:
            choices = " or ".join(f"--target {option}" for option in options)
            raise self.refusal("The table has more than one target.", f"Choose {choices}.")
        if votes or score:
            return self._named_histogram() if votes else self._scores(score, as_attributes=False)
        numeric = [at for at in free if self._holds_numbers(at)]
        # One of AACP's names is an everyday word too, and may be a measurement beside the rating.
        has_rival = any(self.found[at] not in painting for at in numeric)
        if painting and (len(painting) == len(PAINTING_ATTRIBUTES) or not has_rival):
            return self._scores(painting, as_attributes=len(painting) > 1)
        every = histograms.series_among(self.found, free)
        sure = [one for one in every if histograms.holds_votes(one, self.sheet, None) == "yes"]
        if len(sure) == 1:
            return self._histogram(sure[0])
        if ("comments" in self.places and not free) or (self.sheet.may_be_unrated and not numeric):
            return [], None
        raise self._no_target([self.found[at] for at in numeric], bool(every))

    def _no_target(self, numeric: list[str], has_series: bool) -> Refusal:
        example = next((name for name in numeric if name in ("mos", "rating")), None)
        example = example or (numeric[0] if len(numeric) == 1 else None)
        advice = f"Name the ratings with --target {shlex.quote(example or 'NAME')}"
        advice += ", or say --target none if there are none."
        if has_series:
            advice += " If the numbered columns count votes, say --target votes."
        if len(numeric) > 1:
            names = ",".join(numeric) if len(numeric) <= _MOST_NAMES_SHOWN else "NAME,NAME"
            advice += f" If each column is one person's, say --raters {shlex.quote(names)}."
        return self.refusal("The table has no target column (votes_1 … votes_N, or score).", advice)

    def _scores(self, names: list[str], as_attributes: bool) -> tuple[list[int], Target]:
        positions, scale = list(map(self.only, names)), self.options.scale
        if as_attributes:
            return positions, Target(kind="attributes", names=tuple(names), scale=scale)
        return positions, Target(kind="score", name=self.found[positions[0]], scale=scale)

    def _votes(self) -> list[str]:
        return [name for name in self.places if _VOTES.fullmatch(name)]

    def _named_histogram(self, names: list[str] | None = None) -> tuple[list[int], Target]:
        names = names or self._votes()
        found = histograms.series_among(names, range(len(names)))
        if not found:
            raise self.refusal("The votes columns must be two or more, numbered without gaps.")
        positions = [self.only(names[at]) for at in found[0].positions]
        return self._histogram(histograms.Series("votes", found[0].numbers, positions))

    def _only_series(self, free: list[int]) -> tuple[list[int], Target]:
        if len(every := histograms.series_among(self.found, free)) != 1:
            raise self.refusal(
                "--target votes needs one run of numbered columns, such as c1 to c5.",
                "Name the bins with --column votes_1=NAME --column votes_2=NAME and so on.",
            )
        return self._histogram(every[0])

    def _histogram(self, series: histograms.Series) -> tuple[list[int], Target]:
        low, high = self.options.scale or series.ratings
        return series.positions, Target.votes(low, high, len(series.positions))

    def _holds_images(self, position: int) -> bool:
        values = self.sheet.values(position)
        images = sum(isinstance(cell, Member) or is_image_name(cell) for cell in values)
        return 3 * images > len(values)

    def _holds_numbers(self, position: int) -> bool:
        values = self.sheet.values(position)
        return 2 * sum(map(is_number, values)) > len(values)
