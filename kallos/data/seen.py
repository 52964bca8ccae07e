"""What a bundle remembers of its training rows, so that it is never judged on one of them."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from pydantic import BaseModel

from kallos.data.copies import near_pairs
from kallos.data.rows import stable_number

# The columns of a data set that a row is recognised by.
COLUMNS = ["hash", "picture", "perceptual_hash", "group", "dpchallenge_id"]
_PERCEPTUAL = "dct:"


class Seen(BaseModel):
    """The rows that a model or its submodels trained on, as `keys_of` gives them."""

    rated: set[str] = set()
    pixels_only: set[str] = set()

    def trained_on(self, learns_from_people: bool) -> set[str]:
        """The rows that are spoiled for judging a model. One that learns from pixels alone has
        trained on any row whose pixels it has seen."""
        return self.rated if learns_from_people else self.pixels_only

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            rated=self.rated | other.rated, pixels_only=self.pixels_only | other.pixels_only
        )


def keys_of(row: Mapping[str, Any]) -> set[str]:
    """Its file, its picture, its near-copies, its group, and its photo in AVA or DPC-Captions."""
    keys = {row["hash"][:16], row["picture"][:16]}
    if row["perceptual_hash"]:
        keys.add(_PERCEPTUAL + row["perceptual_hash"])
    if row["group"]:
        # Hashed, because a group is often a person's name and a bundle is passed around.
        keys.add(f"group:{stable_number(row['group']):x}")
    if row["dpchallenge_id"]:
        keys.add(f"dpchallenge:{row['dpchallenge_id']}")
    return keys


def with_near_copies(keys: Set[str], perceptual_hashes: Sequence[str | None]) -> Set[str]:
    """The keys, and one more for each of the hashes that is near a known one."""
    known = (key.removeprefix(_PERCEPTUAL) for key in keys if key.startswith(_PERCEPTUAL))
    near = near_pairs(filter(None, perceptual_hashes), known)
    return keys | {_PERCEPTUAL + found for found, _ in near}


def are_new(keys: Set[str], rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    return np.array([keys.isdisjoint(keys_of(row)) for row in rows], dtype=bool)
