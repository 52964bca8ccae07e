"""Corpus BLEU-4 from a few counts a row, so that it is computed once over all rows."""

import math
from collections.abc import Sequence

import numpy as np

from kallos.data.comments import words

_ORDERS = 4


def counts(caption: str, references: Sequence[str]) -> list[int]:
    """Matched n-grams, all n-grams, and the two lengths. Zeros where there is no reference."""
    from sacrebleu.metrics import BLEU

    if not references:
        return [0] * (2 * _ORDERS + 2)
    first, *others = (" ".join(words(text)) for text in (caption, *references))
    found = BLEU(tokenize="none", effective_order=True).sentence_score(first, others)
    return [*found.counts, *found.totals, found.sys_len, found.ref_len]


def bleu4(rows_of_counts: np.ndarray) -> float:
    """Corpus BLEU-4 on 0 to 1, without smoothing."""
    from sacrebleu.metrics import BLEU

    *grams, length, reference_length = rows_of_counts.sum(axis=0).tolist()
    if not reference_length:
        return math.nan
    return BLEU.compute_bleu(grams[:_ORDERS], grams[_ORDERS:], length, reference_length).score / 100
