"""The feed, on pieces whose rows are only their numbers."""

import numpy as np
import pyarrow as pa
import pytest

from cluster.data.selection import Piece, Selection
from kallos.errors import Refusal
from kallos.settings import TrainSettings
from tests.support.commands import eventually
from training.feed import Feed

TRAIN, VAL, ALL = 2001, 131, 10**9


def selection(start, stop):
    parts = np.split(np.arange(start, stop), range(256, stop - start, 256))
    return Selection(None, [Piece(pa.table({"key": part}), None) for part in parts if len(part)])


class Decoder:
    def __init__(self):
        self.rows = 0

    def __call__(self, pieces):
        for piece in pieces:
            self.rows += len(piece)
            keys = piece.rows["key"].to_numpy()
            yield {"key": keys, "text": keys.astype(str).astype(object)}


def feed_of(decode, val=VAL, rank=0, workers=1, kept=0, **settings):
    splits = {"train": selection(0, TRAIN), "val": selection(TRAIN, TRAIN + val)}
    settings = TrainSettings(**{"batch_size": 48, "epochs": 3} | settings)
    return Feed(decode, splits, settings, rank, workers, kept)


def keys(batches):
    batches = list(batches)
    assert all(rows["text"].tolist() == list(map(str, rows["key"])) for rows in batches)
    return [rows["key"].tolist() for rows in batches]


def epochs_of(feed, first=0):
    with feed:
        return [(keys(feed.train_batches(n)), keys(feed.val_batches(8))) for n in range(first, 3)]


def joined(batches):
    return [key for batch in batches for key in batch]


@pytest.mark.parametrize(("workers", "val"), [(1, VAL), (2, VAL), (4, 3), (1, 0)])
def test_workers_keep_in_step_and_get_each_row_once(workers, val):
    ranks = [epochs_of(feed_of(Decoder(), val, rank, workers)) for rank in range(workers)]
    size, share = 48 // workers, TRAIN // workers
    for epoch in zip(*ranks, strict=True):
        for train, _ in epoch:
            assert list(map(len, train)) == [size] * (share // size) + [share % size]
        assert sorted(key for train, _ in epoch for key in joined(train)) == [
            *range(share * workers)
        ]
        assert [key for _, own in epoch for key in joined(own)] == [*range(TRAIN, TRAIN + val)]


def test_batches_mix_shards_and_differ_by_epoch_and_seed():
    (first, _), (second, _), _ = epochs_of(feed_of(Decoder()))
    ((other, _), *_) = epochs_of(feed_of(Decoder(), seed=1))
    assert all(len({key // 256 for key in batch}) > 2 for batch in first)
    assert len(set(first[0]) & set(second[0])) < 10 > len(set(first[0]) & set(other[0]))


def test_rows_that_are_kept_are_decoded_once_and_come_in_the_same_order():
    none, some, whole = Decoder(), Decoder(), Decoder()
    streamed = epochs_of(feed_of(none))
    assert epochs_of(feed_of(some, kept=15_000)) == epochs_of(feed_of(whole, kept=ALL)) == streamed
    assert TRAIN + VAL == whole.rows < some.rows < none.rows == 3 * (TRAIN + VAL)
    assert epochs_of(feed_of(Decoder(), kept=ALL), first=1) == streamed[1:]


def test_the_next_epoch_is_decoded_before_it_is_asked_for_but_not_all_of_it():
    with feed_of(decoder := Decoder(), batch_size=256) as feed:
        feed.start(0)
        eventually(lambda: decoder.rows > 1024)
        keys(feed.train_batches(0))
        eventually(lambda: decoder.rows > TRAIN + VAL + 512)
    assert decoder.rows < 2 * (TRAIN + VAL)


def test_a_run_that_max_steps_cuts_short_decodes_little_and_still_gets_val():
    with feed_of(decoder := Decoder(), max_steps=2) as feed:
        batches = feed.train_batches(0)
        assert [len(next(batches)["key"]) for _ in range(2)] == [48, 48]
        assert joined(keys(feed.val_batches(8))) == [*range(TRAIN, TRAIN + VAL)]
    assert decoder.rows <= 256 + VAL


def test_an_error_in_decoding_reaches_the_loop():
    def broken(pieces):
        yield from Decoder()(pieces[:10])
        raise Refusal("the image is truncated")

    with pytest.raises(Refusal, match="truncated"):
        epochs_of(feed_of(broken))
