"""Which of a table's columns mean what. Ambiguity is refused, with the option that settles it."""

import re
from dataclasses import dataclass

from kallos.data.targets import PAINTING_ATTRIBUTES, Target
from kallos.errors import Refusal
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.sheets import column_name

ROLES = ("image", "comments", "rater", "id", "group", "split", "dpchallenge_id")
_VOTES = re.compile(r"votes_([0-9]{1,3})")


@dataclass(frozen=True)
class Layout:
    # Positions in a row.
    roles: dict[str, int]
    ratings: list[int]
    target: Target | None
    ignored: list[str]


def is_known(name: str, options: IngestOptions) -> bool:
    named = map(column_name, (*options.target, *options.columns.values()))
    return name in (*ROLES, "score", *PAINTING_ATTRIBUTES, *named) or bool(_VOTES.fullmatch(name))


def find_layout(found: list[str], options: IngestOptions) -> Layout:
    listed = f"The columns found are: {', '.join(filter(None, found))}."
    names = _renamed(found, options, listed)
    if "image" not in names and "comments" not in names:
        raise Refusal(f"The table has no image column. {listed} Name it with --column image=NAME.")
    rating_names, target = _find_target(names, options, listed)
    if target and target.kind == "score":
        target = target.model_copy(update={"name": found[names.index(rating_names[0])]})
    used = [name for name in ROLES if name in names] + rating_names
    for name in used:
        if names.count(name) > 1:
            raise Refusal(f"The table has two columns named {name!r}. {listed} Rename one.")
    return Layout(
        roles={name: names.index(name) for name in ROLES if name in names},
        ratings=[names.index(name) for name in rating_names],
        target=target,
        ignored=[was for was, name in zip(found, names, strict=True) if was and name not in used],
    )


def _renamed(found: list[str], options: IngestOptions, listed: str) -> list[str]:
    given = {column_name(role): column_name(own) for role, own in options.columns.items()}
    # `--column group=` says that no column has that role.
    roles = {own: role for role, own in given.items() if own}
    for own, role in roles.items():
        if not is_known(role, IngestOptions()):
            raise Refusal(f"--column takes {', '.join(ROLES)}, score or votes_N, not {role!r}.")
        if own not in found:
            raise Refusal(f"--column {role}={own}: the table has no column {own!r}. {listed}")
    return [roles.get(name, "" if name in given else name) for name in found]


def _find_target(
    names: list[str], options: IngestOptions, listed: str
) -> tuple[list[str], Target | None]:
    votes = [name for name in names if _VOTES.fullmatch(name)]
    chosen = list(dict.fromkeys(filter(None, map(column_name, options.target))))
    if chosen == ["none"]:
        return [], None
    if chosen == ["votes"] and votes:
        chosen = votes
    if absent := [name for name in chosen if name not in names]:
        raise Refusal(f"--target: the table has no column {absent[0]!r}. {listed}")
    chosen = chosen or _only_candidate(names, votes, listed)
    if not chosen:
        return [], None
    if len(chosen) == 1 and not (chosen == votes and not options.target):
        return chosen, Target(kind="score", scale=options.scale)
    if not set(chosen) <= set(votes):
        return chosen, Target(kind="attributes", names=tuple(chosen), scale=options.scale)

    numbers = sorted(int(name.removeprefix("votes_")) for name in set(chosen))
    if len(numbers) < 2 or numbers != list(range(numbers[0], numbers[-1] + 1)):
        raise Refusal(f"The votes columns must be two or more, numbered without gaps. {listed}")
    low, high = options.scale or (numbers[0], numbers[-1])
    ordered = sorted(set(chosen), key=lambda name: int(name.removeprefix("votes_")))
    return ordered, Target.votes(low, high, len(numbers))


def _only_candidate(names: list[str], votes: list[str], listed: str) -> list[str]:
    painting = [name for name in PAINTING_ATTRIBUTES if name in names]
    score = ["score"] if "score" in names else []
    offers = {"votes": votes, "score": score, ",".join(painting): painting}
    candidates = {option: columns for option, columns in offers.items() if columns}
    if len(candidates) > 1:
        choices = " or ".join(f"--target {option}" for option in candidates)
        raise Refusal(f"The table has more than one target. {listed} Choose {choices}.")
    if candidates:
        return next(iter(candidates.values()))
    if "comments" in names and set(names) <= {*ROLES, ""}:
        return []
    raise Refusal(
        f"The table has no target column (votes_1 … votes_N, or score). {listed} "
        "Name the ratings with --target NAME, or say --target none if there are none."
    )
