"""The Ray Data stream that decodes a worker's rows, on any of the cluster's CPUs."""

from collections.abc import Iterator

from cluster import ray_data
from cluster.data.row_reader import RowReader
from cluster.data.selection import Piece
from kallos.data.rows import Rows, concatenate, count


def decode_on_ray(
    reader: RowReader, workers: int, cpus: int | None, pieces: list[Piece]
) -> Iterator[Rows]:
    """Each piece's rows. Every one of the run's `workers` has a stream, on up to `cpus`."""
    dataset = ray_data.stream(pieces, lambda piece: [reader.read(piece)])
    options = dataset.context.execution_options
    # Half of a job's usual room, because each worker's feed also holds rows.
    options.resource_limits = options.resource_limits.scale(0.5 / workers).copy(cpu=cpus)
    blocks = iter(dataset.iter_batches(batch_size=None, prefetch_batches=0))
    sizes = map(len, pieces)
    for rows, size in zip(blocks, sizes, strict=True):
        # Ray splits a very large block.
        while count(rows) < size:
            rows = concatenate([rows, next(blocks)])
        yield rows
