"""Where a job's work runs: in this process if it is small and on one machine, else on Ray.

Jobs do not know which. Gradient training and sweeps are not its concern: they always use Ray.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, Self, TypeVar

from cluster import environment
from cluster.console import say_why_on_the_cpu
from cluster.storage import Location
from kallos.errors import Refusal

Item = TypeVar("Item")
Batch = TypeVar("Batch")
Result = TypeVar("Result")

# From this many images, the seconds that Ray takes to start are small beside the work.
FEWEST_IMAGES_FOR_RAY = 2000
# Each thread may hold a decoded photo of a few hundred megabytes.
_MOST_THREADS = 16


class Model(Protocol):
    def to(self, device: str) -> Any:
        """What `compute` will be given. Called once, in the process that computes."""


class Executor:
    """Lasts for a job. Ray starts when it is first needed, and stays until the block ends."""

    def __init__(self, cpus: int = 2, dashboard: bool = False) -> None:
        """The arguments are what an embedded Ray must offer, should one start."""
        self._cpus, self._dashboard = cpus, dashboard
        self._session = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._session.__exit__(*error)

    def start_ray(self) -> None:
        from cluster.ray_session import ray_session

        self._session.enter_context(ray_session(self._cpus, self._dashboard))

    def require_shared(self, location: Location, what: str) -> None:
        """Refuse a folder on this machine if the work may run on others."""
        if environment.ray_address():
            from cluster import capacity

            self.start_ray()
            capacity.require_shared(location, what)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        images: int,
        on_this_node: bool = False,
    ) -> Iterator[Result]:
        """`function` of each item, in order.

        `images` is how many the work covers in all. `on_this_node` is for work on local files.
        """
        if not self._needs_ray(images):
            return in_threads(function, items)
        from cluster import ray_data

        return ray_data.map_items(function, items, on_this_node)

    def run_model(
        self,
        model: Model,
        items: Sequence[Item],
        read: Callable[[Item], Iterable[Batch]],
        compute: Callable[[Any, Batch], Result],
        images: int,
        on_this_node: bool = False,
    ) -> Iterator[Result]:
        """`compute(model, batch)`, in order, for each batch that `read` makes of an item.

        `read` runs on CPUs, ahead of `compute`, which runs where the model is.
        """
        if not self._needs_ray(images):
            return _run_model_here(model, items, read, compute)
        from cluster import ray_data

        return ray_data.run_model(model, items, read, compute, on_this_node)

    def _needs_ray(self, images: int) -> bool:
        """Starts it, if so. Work on no image at all is never worth sending anywhere."""
        if needed := images >= (1 if environment.ray_address() else FEWEST_IMAGES_FOR_RAY):
            self.start_ray()
        return needed


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a thread pool, never more than a result a thread ahead of the caller."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _run_model_here(
    model: Model,
    items: Sequence[Item],
    read: Callable[[Item], Iterable[Batch]],
    compute: Callable[[Any, Batch], Result],
) -> Iterator[Result]:
    placed = model.to(_device_here())
    for batches in in_threads(lambda item: list(read(item)), items):
        yield from (compute(placed, batch) for batch in batches)


def _device_here() -> str:
    from kallos.compute.devices import has_gpu, why_no_gpu

    if (wanted := environment.wanted_gpus()) == 0:
        return "cpu"
    if not (reason := why_no_gpu()):
        return "cuda"
    if has_gpu():
        say_why_on_the_cpu(reason)
    elif wanted:
        raise Refusal(f"--gpus or KALLOS_GPUS asks for {wanted} GPUs, and this machine has none.")
    return "cpu"
