"""Where a job's work runs: on this process's threads, on this machine's cores, or on Ray.

Jobs do not know which. Gradient training and sweeps are not its concern: they always use Ray.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

from cluster import environment
from cluster.console import say_why_on_the_cpu
from cluster.process_pool import ProcessPool
from cluster.storage import Location
from kallos.compute.threads import in_threads
from kallos.data.rows import joined
from kallos.errors import Refusal

Item = TypeVar("Item")
Batch = TypeVar("Batch")
Result = TypeVar("Result")

# From this many images, the seconds that Ray takes to start are small beside the work.
FEWEST_IMAGES_FOR_RAY = 2000
# Likewise for the half second that plain processes take.
FEWEST_IMAGES_FOR_PROCESSES = 1000


class Model(Protocol):
    def to(self, device: str) -> Any:
        """What `compute` will be given. Called once, in the process that computes."""


class Executor:
    """Lasts for a job. What it starts when first needed stays until the block ends."""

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
        join: bool = False,
    ) -> Iterator[Result]:
        """`compute(model, batch)`, in order, for each batch that `read` makes of an item.

        `read` runs on CPUs, ahead of `compute`, which runs where the model is. With `join`, batches
        are lists, and neighbours are joined until they fill the placed model's `batch_size`.
        """
        if (environment.ray_address() or _has_several_gpus()) and self._needs_ray(images):
            from cluster import ray_data

            return ray_data.run_model(model, items, read, compute, on_this_node, join)
        self.expect(images)
        placed = model.to(device_here())
        batches: Iterable[Any] = self.read(read, items, images)
        if join:
            batches = joined(batches, placed.batch_size)
        return (compute(placed, batch) for batch in batches)

    def read(
        self,
        read: Callable[[Item], Iterable[Batch]],
        items: Sequence[Item],
        images: int,
        on_this_node: bool = False,
    ) -> Iterator[Batch]:
        """The batches that `read` makes of each item, in order. One machine needs no Ray for it."""
        if self._needs_processes(images):
            return self._processes.read(read, items)
        each = self.map(lambda item: list(read(item)), items, images, on_this_node)
        return (batch for batches in each for batch in batches)

    def expect(self, images: int) -> None:
        """Start what will read that many for a model, so that it is ready once the model loads."""
        if self._needs_processes(images):
            self._processes  # noqa: B018

    def device(self) -> str:
        """The kind that a model will run on. A cluster's GPUs may still turn out unusable."""
        if not environment.ray_address():
            return device_here()
        from cluster import capacity

        self.start_ray()
        return "cuda" if capacity.observe().uses_gpus else "cpu"

    def _needs_processes(self, images: int) -> bool:
        return images >= FEWEST_IMAGES_FOR_PROCESSES and not environment.ray_address()

    @cached_property
    def _processes(self) -> ProcessPool:
        return self._session.enter_context(ProcessPool())

    def _needs_ray(self, images: int) -> bool:
        """Starts it, if so. Work on no image at all is never worth sending anywhere."""
        if needed := images >= (1 if environment.ray_address() else FEWEST_IMAGES_FOR_RAY):
            self.start_ray()
        return needed


def _has_several_gpus() -> bool:
    """Ray then gives each an actor."""
    import torch

    return environment.wanted_gpus() not in (0, 1) and torch.cuda.device_count() > 1


def device_here() -> str:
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
