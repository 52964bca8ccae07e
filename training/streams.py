"""The Ray Data streams that feed training. It needs no torch, so Ray's helpers start fast."""

from typing import Any

from ray import train
from ray.data import Dataset

from cluster import ray_data
from cluster.data.row_reader import RowReader
from cluster.data.selection import Selection

# A split below this size is decoded once and kept. A larger one streams every epoch.
_MOST_BYTES_KEPT = 256 * 2**20
_ROWS_A_BLOCK = 64


def stream_of(reader: RowReader, selection: Selection) -> Dataset:
    dataset = ray_data.stream(selection.pieces, lambda piece: [reader.read(piece)])
    dataset = dataset.repartition(target_num_rows_per_block=_ROWS_A_BLOCK)
    row_bytes = sum(column.nbytes for column in reader.sample(selection, 1).values())
    return dataset.materialize() if row_bytes * len(selection) < _MOST_BYTES_KEPT else dataset


class EveryValRow(train.DataConfig):
    """Ray's equal split drops rows. Training needs it, to keep in step; evaluation must not."""

    def configure(
        self, datasets: dict[str, Dataset], world_size: int, *args: Any, **kwargs: Any
    ) -> list[dict[str, Any]]:
        splits = {}
        for name, dataset in datasets.items():
            dataset = dataset.copy(dataset)
            dataset.context.execution_options = ray_data.execution_options()
            splits[name] = dataset.streaming_split(world_size, equal=name == "train")
        return [{name: parts[rank] for name, parts in splits.items()} for rank in range(world_size)]
