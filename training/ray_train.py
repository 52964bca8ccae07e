"""The loop on Ray Train: DDP workers fed by Ray Data, with checkpoints in storage."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
from ray import train
from ray.util.queue import Queue

from cluster.capacity import Workers, is_on_loopback
from cluster.data.row_reader import RowReader
from cluster.data.selection import Selection
from cluster.interruption import restoring_ctrl_c
from cluster.ray_internals import one_machine_torch_config
from cluster.storage import Location
from kallos.compute.devices import use_threads
from kallos.compute.optimisation import ready_for_training
from kallos.data.rows import Rows
from kallos.evaluation.metrics import Metrics
from kallos.settings import TrainSettings
from kallos.tasks.task import Task
from training.events import Event
from training.loop import Diverged, Loop
from training.streams import EveryValRow, stream_of

# Shards are in random order already, so a small buffer is enough to vary the batches.
_SHUFFLE_BUFFER_ROWS = 1024


def fit(
    task: Task,
    settings: TrainSettings,
    reader: RowReader,
    splits: dict[str, Selection],
    workers: Workers,
    folder: Location,
    on_event: Callable[[Event], None],
    callbacks: Sequence[Any] = (),
) -> Location:
    """Train to the end, from the checkpoint in `folder` if there is one, and return the last."""
    # A worker waits for this poll at each checkpoint, and Ray's default is 2 s.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    if is_on_loopback():
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    datasets = {name: stream_of(reader, rows) for name, rows in splits.items() if len(rows)}
    with _relay(on_event) as events:
        trainer = train.torch.TorchTrainer(
            _work,
            train_loop_config={
                "task": ray.put(task),
                "settings": settings,
                "rows": {name: len(rows) for name, rows in splits.items()},
                "threads": workers.threads,
                "events": events,
            },
            torch_config=one_machine_torch_config() if is_on_loopback() else None,
            datasets=datasets,
            dataset_config=EveryValRow(),
            scaling_config=train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=bool(workers.gpus),
                resources_per_worker={"CPU": workers.cpus} | ({"GPU": 1} if workers.gpus else {}),
            ),
            run_config=train.RunConfig(
                name="checkpoints",
                storage_path=folder.path,
                storage_filesystem=folder.filesystem,
                # Each checkpoint holds the best weights as well as the latest.
                checkpoint_config=train.CheckpointConfig(num_to_keep=1),
                failure_config=train.FailureConfig(max_failures=settings.retries),
                callbacks=list(callbacks),
            ),
        )
        try:
            with restoring_ctrl_c():
                result = trainer.fit()
        except SystemExit as stop:
            # Ray Train answers Ctrl-C by exiting as though all were well.
            raise KeyboardInterrupt from stop
    if result.return_value:
        raise Diverged(result.return_value)
    return folder / "checkpoints" / Path(result.checkpoint.path).name


@contextlib.contextmanager
def _relay(on_event: Callable[[Event], None]) -> Iterator[Queue]:
    """Bring the first worker's events here, so that workers never wait for MLflow."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    events = Queue(actor_options={"num_cpus": 0, "label_selector": here})

    def drain() -> None:
        while (event := events.get()) is not None:
            on_event(event)

    thread = threading.Thread(target=drain, daemon=True)
    thread.start()
    try:
        yield events
    finally:
        events.put(None)
        thread.join()
        events.shutdown(force=True)


def _work(config: dict[str, Any]) -> str | None:
    use_threads(config["threads"])
    task = ray.get(config["task"])
    ready_for_training(task, config["settings"], train.torch.get_device())
    backend = _RayBackend(config["events"], has_val=config["rows"]["val"] > 0)
    try:
        Loop(task, config["settings"], config["rows"]["train"], backend).run()
    except Diverged as divergence:
        # Raising would have Ray retry a run that is bound to diverge again.
        return str(divergence)
    return None


class _RayBackend:
    def __init__(self, events: Queue, has_val: bool) -> None:
        self.events = events
        self.has_val = has_val

    def train_batches(self, size: int, seed: int) -> Iterable[Rows]:
        return train.get_dataset_shard("train").iter_batches(
            batch_size=size,
            local_shuffle_buffer_size=max(size, _SHUFFLE_BUFFER_ROWS),
            local_shuffle_seed=seed,
        )

    def val_batches(self, size: int) -> Iterable[Rows]:
        return train.get_dataset_shard("val").iter_batches(batch_size=size) if self.has_val else ()

    def last_checkpoint(self) -> AbstractContextManager[str | None]:
        last = train.get_checkpoint()
        return last.as_directory() if last else contextlib.nullcontext()

    def save_checkpoint(self, folder: Path | None, metrics: Metrics) -> None:
        train.report(metrics, train.Checkpoint.from_directory(folder) if folder else None)

    def emit(self, event: Event) -> None:
        self.events.put(event)
