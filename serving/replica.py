"""A model's replica: it holds the weights, and answers prepared rows in batches."""

import asyncio
import io
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from PIL import Image
from ray import serve
from ray.serve import metrics

import kallos
from kallos.data.rows import Row
from kallos.tasks.predictions import Prediction
from serving.autoscaling import SHARING_A_CALL
from serving.options import ServeOptions
from serving.release import Release, Slot, Source, folder_of

if TYPE_CHECKING:
    from kallos.predictor import Predictor

# The old version answers until every ingress has switched to the new one.
_VERSIONS_KEPT = 2
# Of score-many. A single score may wait for one such pass, and an ingress holds several.
_MOST_ROWS_A_PASS = 64


class ModelReplica:
    async def __init__(  # type: ignore[misc]
        self, slot: Slot, options: ServeOptions, threads: int, has_gpu_share: bool
    ) -> None:
        self.slot, self.threads = slot, threads
        self.device = await asyncio.to_thread(_device, has_gpu_share)
        self.loading: dict[Source, asyncio.Task[Predictor]] = {}
        # One thread computes, which leaves the event loop free to gather the next batch.
        self.computer = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        # A heat map takes as long as thirty scores, so it and captions have a thread of their own.
        self.long_computer = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        # One batch of score-many is at `computer` at a time, so single scores get in between.
        self.turn_of_many = asyncio.Lock()
        self.sharing_a_call = 0
        self.batch_sizes = metrics.Histogram(
            "kallos_batch_size",
            "Images scored by one pass of a model",
            boundaries=[1, 2, 4, 8, 16, 32, 64],
            tag_keys=("model", "version"),
        )
        self._score_batch.set_max_batch_size(options.batch_size)
        await self.load(slot.current())

    async def load(self, source: Source) -> Release:
        """Load and warm a version beside the one in service."""
        predictor = await self._predictor(source)
        for stale in [key for key in self.loading if key not in (source, self.slot.current())]:
            if len(self.loading) > _VERSIONS_KEPT:
                del self.loading[stale]
        rows_a_pass = min(predictor.batch_size, _MOST_ROWS_A_PASS)
        return Release(source, predictor.card.preprocessing, predictor.describe(), rows_a_pass)

    async def check_health(self) -> None:
        """Serve calls this, and replaces a replica that raises."""
        from kallos.compute.devices import check_device

        await asyncio.to_thread(check_device, self.device)

    async def record_autoscaling_stats(self) -> dict[str, int]:
        """Serve calls this, for `replicas_for_the_load`."""
        return {SHARING_A_CALL: self.sharing_a_call}

    async def score(self, requests: list[tuple[Source, Row]]) -> list[Prediction | Exception]:
        ready = [(await self._predictor(source), row) for source, row in requests]
        self.sharing_a_call += len(ready) - 1
        try:
            return await asyncio.gather(*map(self._score_batch, ready))
        finally:
            self.sharing_a_call -= len(ready) - 1

    async def score_many(
        self, source: Source, rows: list[Row | Exception]
    ) -> list[Prediction | Exception]:
        predictor = await self._predictor(source)
        async with self.turn_of_many:
            return await self._score_rows(predictor, rows)

    async def call(self, source: Source, method: str, *arguments: Any) -> Any:
        """Call one of the predictor's methods, without gathering requests into a batch."""
        work = getattr(await self._predictor(source), method)
        return await asyncio.wrap_future(self.long_computer.submit(work, *arguments))

    # A batch is what arrived while the last one computed, so a lone request never waits.
    @serve.batch(batch_wait_timeout_s=0)
    async def _score_batch(self, requests: list[tuple["Predictor", Row]]) -> list[Any]:
        replies: dict[int, Any] = {}
        for predictor in {predictor for predictor, _ in requests}:
            rows = {i: row for i, (wanted, row) in enumerate(requests) if wanted is predictor}
            outcomes = await self._score_rows(predictor, list(rows.values()))
            replies |= zip(rows, outcomes, strict=True)
        return [replies[index] for index in range(len(requests))]

    async def _score_rows(
        self, predictor: "Predictor", rows: Sequence[Row | Exception]
    ) -> list[Prediction | Exception]:
        tags = {"model": self.slot.name, "version": predictor.card.version or "none"}
        self.batch_sizes.observe(len(rows), tags=tags)
        return await asyncio.wrap_future(self.computer.submit(predictor.score_rows, rows))

    async def _predictor(self, source: Source) -> "Predictor":
        if source not in self.loading:
            work = asyncio.to_thread(load_warm, source, self.threads, self.device)
            self.loading[source] = asyncio.create_task(work)
        try:
            return await asyncio.shield(self.loading[source])
        except Exception:
            self.loading.pop(source, None)
            raise


def load_warm(source: Source, threads: int, device: str) -> "Predictor":
    # Warming fixes the number of threads that the graphs run on.
    _use_threads(threads)
    predictor = kallos.load(folder_of(source), device)
    file = io.BytesIO()
    Image.effect_noise((64, 64), 40).save(file, "PNG")
    predictor.warm(file.getvalue())
    return predictor


def _device(has_gpu_share: bool) -> str:
    """Ray shows a node's cards even to a replica that has no share of them."""
    from kallos.compute.devices import why_no_gpu

    if not has_gpu_share:
        return "cpu"
    if reason := why_no_gpu():
        logging.getLogger("ray.serve").warning("Serving on the CPU, not the GPU: %s", reason)
    return "cpu" if reason else "cuda"


def _use_threads(threads: int) -> None:
    # Imported here, so that the ingress never loads torch.
    from kallos.compute.devices import use_threads

    use_threads(threads)
