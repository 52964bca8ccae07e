"""Labels in words, and what `--map` says that each stands for: a rating, a split or a side."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kallos.errors import Refusal
from pipelines.ingest.cells import as_name, as_number, is_number

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# 1 if A was chosen, 0 if B was, and a half for a tie.
OUTCOMES = {
    **dict.fromkeys(("a", "left", "image_a"), 1.0),
    **dict.fromkeys(("b", "right", "image_b"), 0.0),
    **dict.fromkeys(("tie", "equal", "draw", "same"), 0.5),
}
# What the advice proposes for words whose order is plain.
_USUAL = {
    **dict.fromkeys(("keep", "keeper", "pick", "true", "yes", "good", "like"), "1"),
    **dict.fromkeys(("reject", "discard", "false", "no", "bad", "dislike"), "0"),
}
_MOST_LABELS = 20


def parse_map(text: str) -> dict[str, str]:
    """`keep=1,reject=0`. A label may itself hold commas."""
    if not re.fullmatch(r"[^=]+=[^=,]+(,[^=]+=[^=,]+)*", text):
        raise Refusal(f"--map takes LABEL=VALUE pairs, as in keep=1,reject=0, not {text!r}.")
    return dict(re.findall(r",?([^=]+)=([^=,]+)", text))


@dataclass
class Labels:
    ratings: dict[str, float] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=lambda: dict(SPLIT_NAMES))
    outcomes: dict[str, float] = field(default_factory=lambda: dict(OUTCOMES))

    @classmethod
    def of(cls, mapping: Mapping[Any, Any]) -> "Labels":
        labels = cls()
        for label, meaning in ((as_name(key), as_name(value)) for key, value in mapping.items()):
            if meaning in SPLIT_NAMES:
                labels.splits[label] = SPLIT_NAMES[meaning]
            elif meaning in OUTCOMES:
                labels.outcomes[label] = OUTCOMES[meaning]
            elif is_number(meaning):
                labels.ratings[label] = as_number(meaning) or 0.0
            else:
                raise Refusal(
                    f"--map {label}={meaning}: a label stands for a number, for train, val or "
                    "test, or for a, b or tie."
                )
        return labels


def are_labels(unknown: Counter[str], rows: int) -> bool:
    """Whether the cells that were not understood are a few labels in wide use, and not slips."""
    is_widespread = 5 * unknown.total() > rows and unknown.total() >= min(rows, 2)
    return is_widespread and len(unknown) <= _MOST_LABELS


def map_option(given: Mapping[Any, Any], proposed: Mapping[str, str]) -> str:
    pairs = {as_name(key): as_name(value) for key, value in given.items()} | dict(proposed)
    return "--map " + shlex.quote(",".join(f"{label}={value}" for label, value in pairs.items()))


def refuse_words(words: Counter[str], given: Mapping[Any, Any]) -> Refusal:
    proposed = {word: _USUAL.get(word, "NUMBER") for word in sorted(words)}
    return Refusal(
        f"The ratings are words: {', '.join(proposed)}. Give each its number, as in "
        f"{map_option(given, proposed)}"
    )


def refuse_splits(values: Counter[str], given: Mapping[Any, Any]) -> Refusal:
    commonest, *others = sorted(values, key=lambda value: (-values[value], value))
    held_out = ["val", "test"] if len(others) > 1 else ["test"]
    proposed = dict.fromkeys([commonest, *sorted(others)], "train")
    proposed |= zip(sorted(others), held_out, strict=False)
    return Refusal(
        f"The split column holds {', '.join(sorted(values))}, and not train, val or test. Say "
        f"which is which, as in {map_option(given, proposed)}, or ignore it with --column split="
    )
