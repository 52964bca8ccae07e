"""Running a model over many rows: CPU tasks decode, and actors that hold the model compute."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
import torch
from ray.data import ActorPoolStrategy

from cluster import capacity, ray_data
from kallos.compute.devices import place, use_threads
from kallos.data.rows import Rows


def run_model(
    model: Any,
    items: Sequence[Any],
    produce: Callable[[Any], Iterator[Rows]],
    compute: Callable[[Any, Rows], Rows],
    batch_size: int = 32,
    on_this_node: bool = False,
) -> Iterator[Rows]:
    """`compute(model, rows)` for the rows that `produce` makes of each item, in order."""
    workers = capacity.plan_inference("Running the model")
    rows = ray_data.stream(items, produce, on_this_node)
    if capacity.embedded_cores() and not workers.gpus:
        # One actor would use every core of this machine, as this process can without starting one.
        here = _ModelHost(model, compute, workers)
        return map(here, rows.iter_batches(batch_size=batch_size, prefetch_batches=0))
    computed = rows.repartition(target_num_rows_per_block=batch_size).map_batches(
        _ModelActor,
        # In a list, so that Ray hands over the reference and the plan stays small.
        fn_constructor_args=([ray.put(model)], compute, workers),
        batch_size=batch_size,
        compute=ActorPoolStrategy(min_size=1, max_size=workers.count),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
    )
    return ray_data.batches(computed)


class _ModelHost:
    def __init__(
        self, model: Any, compute: Callable[[Any, Rows], Rows], workers: capacity.Workers
    ) -> None:
        device = "cuda" if workers.gpus else "cpu"
        self.model = (
            place(model, device) if isinstance(model, torch.nn.Module) else model.to(device)
        )
        self.compute = compute
        self.threads = workers.threads

    def __call__(self, rows: Rows) -> Rows:
        # Both settings belong to the calling thread.
        use_threads(self.threads)
        with torch.no_grad():
            return self.compute(self.model, rows)


class _ModelActor(_ModelHost):
    def __init__(self, reference: list[Any], *arguments: Any) -> None:
        super().__init__(ray.get(reference[0]), *arguments)
