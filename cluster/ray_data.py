"""Work spread over the cluster by Ray Data, with backpressure and retries."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import ray
from ray.data import DataContext, Dataset, ExecutionOptions, ExecutionResources, TaskPoolStrategy

from cluster import capacity

Batch = dict[str, np.ndarray]
_TASKS_ON_THIS_NODE = 8
_BYTES_AHEAD_A_CPU = 128 * 2**20


def execution_options() -> ExecutionOptions:
    """In order, and never far ahead: by default Ray fills half of its object store."""
    cpus = capacity.embedded_cores() or max(1, capacity.present("CPU"))
    ahead = ExecutionResources.for_limits(object_store_memory=cpus * _BYTES_AHEAD_A_CPU)
    return ExecutionOptions(resource_limits=ahead, preserve_order=True)


def stream(
    items: Sequence[Any], produce: Callable[[Any], Iterator[Batch]], on_this_node: bool = False
) -> Dataset:
    """One task an item. Rows keep the items' order, which makes runs repeatable."""
    context = DataContext.get_current()
    context.execution_options = execution_options()
    context.enable_progress_bars = False

    def produce_all(batch: Batch) -> Iterator[Batch]:
        for item in batch["item"]:
            yield from produce(pickle.loads(item))

    placement = {}
    if on_this_node and capacity.has_several_nodes():
        placement = {
            # A head node often offers no CPUs.
            "num_cpus": 0,
            "compute": TaskPoolStrategy(size=_TASKS_ON_THIS_NODE),
            "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        }
    packed = [{"item": pickle.dumps(item)} for item in items]
    source = ray.data.from_items(packed, override_num_blocks=len(packed))
    return source.map_batches(produce_all, batch_size=None, **placement)


def map_items(
    function: Callable[[Any], Any], items: Sequence[Any], on_this_node: bool = False
) -> Iterator[Any]:
    """`map`, across the cluster."""

    def produce(item: Any) -> Iterator[Batch]:
        yield {"result": np.array([pickle.dumps(function(item))], dtype=object)}

    if items:
        for batch in batches(stream(items, produce, on_this_node)):
            yield from map(pickle.loads, batch["result"])


def batches(dataset: Dataset) -> Iterator[Batch]:
    """Each block as soon as it is ready."""
    return iter(dataset.iter_batches(batch_size=None, prefetch_batches=0))
