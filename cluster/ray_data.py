"""The executor's work on Ray Data, with backpressure and retries."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import ray
from ray.data import (
    ActorPoolStrategy,
    DataContext,
    Dataset,
    ExecutionOptions,
    ExecutionResources,
    TaskPoolStrategy,
)

from cluster import capacity
from kallos.data.rows import joined
from kallos.errors import Refusal, or_raise

Block = dict[str, np.ndarray]
_TASKS_ON_THIS_NODE = 8
# How many of the readers' batches an actor is given to join.
_BATCHES_JOINED = {"cpu": 2, "cuda": 8}
_BYTES_AHEAD_A_CPU = 128 * 2**20


def execution_options() -> ExecutionOptions:
    """Keep the order, and never run far ahead: by default Ray fills half of its object store."""
    cpus = capacity.embedded_cores() or max(1, capacity.present("CPU"))
    ahead = ExecutionResources.for_limits(object_store_memory=cpus * _BYTES_AHEAD_A_CPU)
    return ExecutionOptions(resource_limits=ahead, preserve_order=True)


def stream(
    items: Sequence[Any], produce: Callable[[Any], Iterable[Block]], on_this_node: bool = False
) -> Dataset:
    """One task an item. Rows keep the items' order, which makes runs repeatable."""
    context = DataContext.get_current()
    context.execution_options = execution_options()
    context.enable_progress_bars = False

    def produce_all(block: Block) -> Iterator[Block]:
        for item in block["item"]:
            yield from produce(pickle.loads(item))

    placement = {}
    if on_this_node and capacity.may_have_several_nodes():
        placement = {
            # A head node often offers no CPUs.
            "num_cpus": 0,
            "compute": TaskPoolStrategy(size=_TASKS_ON_THIS_NODE),
            "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        }
    elif not capacity.present("CPU"):
        capacity.wait_for("Reading the data", [{"CPU": 1}])
    packed = [{"item": pickle.dumps(item)} for item in items]
    source = ray.data.from_items(packed, override_num_blocks=len(packed))
    return source.map_batches(produce_all, batch_size=None, **placement)


def map_items(
    function: Callable[[Any], Any], items: Sequence[Any], on_this_node: bool
) -> Iterator[Any]:
    results = stream(items, lambda item: _packed(lambda: [function(item)]), on_this_node)
    return _unpacked(results)


def run_model(
    model: Any,
    items: Sequence[Any],
    read: Callable[[Any], Iterable[Any]],
    compute: Callable[[Any, Any], Any],
    on_this_node: bool,
    join: bool,
) -> Iterator[Any]:
    """CPU tasks read, and actors that hold the model compute."""
    workers = capacity.plan_inference("Running the model")
    batches = stream(items, lambda item: _packed(lambda: read(item)), on_this_node)
    at_once = _BATCHES_JOINED["cuda" if workers.gpus else "cpu"] if join else None
    results = batches.repartition(target_num_rows_per_block=1).map_batches(
        _ModelActor,
        # The reference is in a list, so that Ray passes it on unread and the plan stays small.
        fn_constructor_args=([ray.put(model)], compute, workers, join),
        batch_size=at_once,
        compute=ActorPoolStrategy(min_size=1, max_size=workers.count),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
    )
    return _unpacked(results)


class _ModelActor:
    def __init__(
        self,
        reference: list[Any],
        compute: Callable[[Any, Any], Any],
        workers: capacity.Workers,
        join: bool,
    ) -> None:
        self.model = ray.get(reference[0]).to("cuda" if workers.gpus else "cpu")
        self.compute, self.threads, self.join = compute, workers.threads, join

    def __call__(self, block: Block) -> Iterator[Block]:
        from kallos.compute.devices import use_threads

        use_threads(self.threads)
        batches = joined(_values(block), self.model.batch_size) if self.join else _values(block)
        yield from _packed(lambda: (self.compute(self.model, batch) for batch in batches))


def _packed(produce: Callable[[], Iterable[Any]]) -> Iterator[Block]:
    """Any values as rows of one column. A refusal travels as a value, or Ray would wrap it."""

    def as_block(value: Any) -> Block:
        return {"value": np.array([pickle.dumps(value, pickle.HIGHEST_PROTOCOL)], dtype=object)}

    try:
        yield from map(as_block, produce())
    except Refusal as refusal:
        yield as_block(refusal)


def _values(block: Block) -> Iterator[Any]:
    return (or_raise(pickle.loads(value)) for value in block["value"])


def _unpacked(dataset: Dataset) -> Iterator[Any]:
    for block in dataset.iter_batches(batch_size=None, prefetch_batches=0):
        yield from _values(block)
