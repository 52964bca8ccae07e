"""Whole words as numbers, for the models that learn their own embeddings."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kallos.data.comments import words

PAD, UNKNOWN, START, END = range(4)
_RESERVED = 4


class Vocabulary:
    def __init__(self, known: Sequence[str]) -> None:
        self.known = known
        self.numbers = {word: number for number, word in enumerate(known, _RESERVED)}

    def __len__(self) -> int:
        return _RESERVED + len(self.known)

    def encode(self, text: str) -> list[int]:
        return [self.numbers.get(word, UNKNOWN) for word in words(text)]

    def decode(self, numbers: Iterable[int]) -> list[str]:
        return [self.known[number - _RESERVED] for number in numbers if number >= _RESERVED]


def commonest_words(comments: Iterable[str], most: int) -> list[str]:
    counts = Counter(word for comment in comments for word in words(comment))
    return sorted(counts, key=lambda word: (-counts[word], word))[:most]


def pad(sequences: Sequence[Sequence[int]], at_least: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Numbers [B, T], padded to the longest, and where they are real [B, T]."""
    lengths = np.array([len(sequence) for sequence in sequences])
    mask = np.arange(max(lengths.max(), at_least)) < lengths[:, None]
    numbers = np.full(mask.shape, PAD)
    numbers[mask] = [number for sequence in sequences for number in sequence]
    return numbers, mask
