"""Telling when two files hold the same picture, or nearly the same. It needs no torch."""

import hashlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from kallos.data import images
from kallos.data.rows import stable_number

# Of a hash's 256 bits, saving again and resizing move up to 14, and another exposure of the same
# shot a few dozen. Unrelated photos, drawings and web pages lie beyond 60.
MOST_BITS_APART = 48
_SIDE, _FREQUENCIES = 64, 16
_COSINES = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)
# In grey levels. Below it, as on a blank page, the hash's bits would be rounding noise.
_LEAST_DETAIL = 1e-3
# Two hashes are compared only if they agree on every bit of some band. A band has just enough bits
# that few agree by chance. Even among a million, a pair 14 bits apart is all but never missed.
_BANDS = 64
_BIT_ORDERS = [sorted(range(256), key=lambda bit: stable_number(n, bit)) for n in range(_BANDS)]
# Keeps the work linear even where thousands of images are alike.
_MOST_CANDIDATES_A_BAND = 16
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class Identity(NamedTuple):
    # SHA-256 of the upright sRGB pixels, which no change to a file's tags alters.
    picture: str
    # A 256-bit DCT hash in hex, which survives saving again and resizing. None if it is blank.
    perceptual_hash: str | None


def identify(data: bytes) -> Identity:
    """Decodes the whole file, and so refuses one that is damaged anywhere."""
    picture = images.decode(data)
    digest = hashlib.sha256(repr(picture.size).encode())
    digest.update(picture.tobytes())
    return Identity(digest.hexdigest(), _perceptual_hash(picture))


def near_pairs(hashes: Iterable[str], others: Iterable[str]) -> set[tuple[str, str]]:
    """Pairs of a perceptual hash and a near one of `others`, without comparing all with all.

    A hash with very many near ones is paired with only some of them.
    """
    first, second = sorted(set(hashes)), sorted(set(others))
    ours, theirs = _as_bytes(first), _as_bytes(second)
    found = []
    for order_of_bits in _BIT_ORDERS if first and second else ():
        bits = order_of_bits[: len(second).bit_length()]
        our_keys, their_keys = _band_keys(ours, bits), _band_keys(theirs, bits)
        queries, order = np.argsort(our_keys), np.argsort(their_keys, kind="stable")
        starts, ends = (
            np.searchsorted(their_keys[order], our_keys[queries], side) for side in _SIDES
        )
        for _ in range(_MOST_CANDIDATES_A_BAND):
            left = starts < ends
            queries, starts, ends = queries[left], starts[left], ends[left]
            differing = ours.view(np.uint64)[queries] ^ theirs.view(np.uint64)[order[starts]]
            near = np.bitwise_count(differing).sum(axis=1) <= MOST_BITS_APART
            found.append(queries[near] * len(second) + order[starts[near]])
            if not ((starts := starts + 1) < ends).any():
                break
        found = [np.unique(np.concatenate(found))]
    pairs = (divmod(pair, len(second)) for numbers in found for pair in numbers.tolist())
    return {(first[index], second[other]) for index, other in pairs}


def _perceptual_hash(picture: Image.Image) -> str | None:
    grey = picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=4)
    coefficients = (_COSINES @ np.asarray(grey, float) @ _COSINES.T).flatten() / _SIDE**2
    if np.median(np.abs(coefficients)) < _LEAST_DETAIL:
        return None
    return np.packbits(coefficients > np.median(coefficients)).tobytes().hex()


def _as_bytes(hashes: list[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(-1, 32)


def _band_keys(hashes: np.ndarray, bits: list[int]) -> np.ndarray:
    """A number for each hash that is the same where the band's bits are."""
    mask = np.zeros(256, dtype=bool)
    mask[bits] = True
    words = hashes.view(np.uint64) & np.packbits(mask).view(np.uint64)
    keys = np.zeros(len(hashes), np.uint64)
    for word in words.T:
        keys = (keys ^ word) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
    return keys
