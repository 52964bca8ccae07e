"""Spoiled copies of some training rows, for a task that learns that they are worse."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.data.row_reader import RowReader
from cluster.data.selection import Piece, Selection, Shard
from cluster.executor import Executor
from kallos.compute.inference import Inference
from kallos.data import flaws
from kallos.data.rows import Rows, concatenate, stable_fractions
from kallos.tasks.task import SpoiledCopies
from training.precompute import reader_for

# Each costs one pass of the encoder for each flaw, the first time.
_MOST_ORIGINALS = 200
# The range of the flaws' strengths, so that what is learned is not one strength alone.
_STRENGTHS = (0.6, 1.2)


def spoiled_copies(
    model: Inference, reader: RowReader, train: Selection, executor: Executor
) -> SpoiledCopies:
    """`reader` gives the originals. Their copies are pictures of their own in the feature cache."""
    originals = train.where(np.arange(len(train)) < _MOST_ORIGINALS)
    copies = with_each_flaw(originals, _STRENGTHS)
    return SpoiledCopies(
        _read(reader_for(model, [copies], executor), copies),
        concatenate([_read(reader, originals)] * len(flaws.FLAWS)),
    )


def with_each_flaw(rows: Selection, strengths: tuple[float, float]) -> Selection:
    """The rows once for each flaw, whose strength is drawn from that range."""
    pieces = [_spoiled(piece, flaw, strengths) for flaw in flaws.FLAWS for piece in rows.pieces]
    return Selection(rows.target, pieces)


def _read(reader: RowReader, rows: Selection) -> Rows:
    return concatenate(list(reader.batches(rows)))


def _spoiled(piece: Piece, flaw: str, strengths: tuple[float, float]) -> Piece:
    names = (f"{picture} {flaw} {strengths} {flaws.VERSION}" for picture in piece.values("picture"))
    pictures = pa.array([hashlib.sha256(name.encode()).hexdigest() for name in names])
    rows = piece.rows.append_column("original", piece.rows["picture"])
    rows = rows.set_column(rows.column_names.index("picture"), "picture", pictures)
    return Piece(rows, _SpoilingShard(piece.shard, flaw, strengths))


@dataclass(frozen=True)
class _SpoilingShard:
    shard: Shard
    flaw: str
    strengths: tuple[float, float]

    def read(self, column: str, rows: pa.Table) -> pa.Array | pa.ChunkedArray:
        own = rows.set_column(rows.column_names.index("picture"), "picture", rows["original"])
        values = self.shard.read(column, own)
        if column != "image":
            return values
        draws = stable_fractions(Piece(rows, self).keys(), "strength")
        pairs = zip(
            values.to_pylist(), np.interp(draws, (0, 1), self.strengths).tolist(), strict=True
        )
        copies = [flaws.spoiled_file(image, self.flaw, strength) for image, strength in pairs]
        return pa.array(copies, pa.large_binary())
