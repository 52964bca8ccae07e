"""Running a model over many rows: CPU tasks decode, and actors that hold the model compute."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
import torch
from ray.data import ActorPoolStrategy

from cluster import capacity, parallel
from kallos.rows import Rows

_ROWS_A_BATCH = 32


def run_on_actors(
    model: Any,
    items: Sequence[Any],
    produce: Callable[[Any], Iterator[Rows]],
    compute: Callable[[Any, Rows], Rows],
) -> Iterator[Rows]:
    """`compute(model, rows)` for the rows that `produce` makes of each item, in order."""
    workers = capacity.plan_inference("Running the model")
    dataset = (
        parallel.stream(items, produce)
        .repartition(target_num_rows_per_block=_ROWS_A_BATCH)
        .map_batches(
            _ModelActor,
            # In a list, so that Ray hands over the reference and the plan stays small.
            fn_constructor_args=([ray.put(model)], compute, workers),
            batch_size=_ROWS_A_BATCH,
            compute=ActorPoolStrategy(min_size=1, max_size=workers.count),
            num_cpus=workers.cpus,
            num_gpus=workers.gpus,
        )
    )
    return parallel.batches(dataset)


class _ModelActor:
    def __init__(
        self, model: list[Any], compute: Callable[[Any, Rows], Rows], workers: capacity.Workers
    ) -> None:
        self.model = ray.get(model[0]).to("cuda" if workers.gpus else "cpu")
        self.compute = compute
        self.threads = workers.threads

    def __call__(self, rows: Rows) -> Rows:
        # Both settings belong to the calling thread.
        torch.set_num_threads(self.threads)
        with torch.no_grad():
            return self.compute(self.model, rows)
