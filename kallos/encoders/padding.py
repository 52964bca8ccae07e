"""Two ways to read rows of unequal length with little padding. Neither changes a result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A GPU's attention kernel copies a mask whose rows are not a multiple of this.
_ALIGNMENT = 16


def length_groups(lengths: Sequence[int], pass_cost: int) -> list[slice]:
    """Cut rising lengths into the passes that cost least, when each is padded to its longest."""
    best: list[tuple[int, list[slice]]] = [(0, [])]
    for end, longest in enumerate(lengths, 1):
        cost, start = min((best[at][0] + (end - at) * longest, at) for at in range(end))
        best.append((cost + pass_cost, [*best[start][1], slice(start, end)]))
    return best[-1][1]


class Packing(NamedTuple):
    # For each place [lines, width]: its row, or -1 if it is empty, and which token of that row.
    rows: np.ndarray
    tokens: np.ndarray
    # Where each row starts among all the places [B].
    starts: np.ndarray


def pack(lengths: np.ndarray) -> Packing:
    """Rows end to end in lines as wide as the longest. Each takes the first line that has room."""
    width = _ALIGNMENT * math.ceil(lengths.max() / _ALIGNMENT)
    rows, tokens = np.full((len(lengths), width), -1), np.zeros((len(lengths), width), dtype=int)
    used, starts = np.zeros_like(lengths), np.zeros_like(lengths)
    for row in np.argsort(-lengths, kind="stable"):
        line = np.argmax(used + lengths[row] <= width)
        places = slice(used[line], used[line] + lengths[row])
        rows[line, places], tokens[line, places] = row, np.arange(lengths[row])
        starts[row], used[line] = line * width + places.start, places.stop
    return Packing(rows[used > 0], tokens[used > 0], starts)
