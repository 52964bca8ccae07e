"""The loop on Ray Train: DDP workers fed by Ray Data, with checkpoints in storage."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import ray
import torch
from ray import train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from cluster.capacity import Workers, decoding_cpus, is_on_loopback
from cluster.data.row_reader import RowReader
from cluster.data.selection import Selection
from cluster.interruption import restoring_ctrl_c
from cluster.ray_internals import one_machine_torch_config
from cluster.storage import Location
from kallos.compute.optimisation import ready_for_training
from kallos.evaluation.metrics import Metrics
from kallos.settings import TrainSettings
from kallos.tasks.task import Task
from training.events import Event
from training.loop import Diverged, Loop
from training.worker import Work, Worker, is_worth_ray_data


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
    # This poll commits each checkpoint and ends the run, and Ray's default is 2 s.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    if is_on_loopback():
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    work = Work(
        settings, reader, splits, workers.threads, is_worth_ray_data(splits), decoding_cpus(workers)
    )
    with _relay(on_event) as events:
        trainer = DataParallelTrainer(
            _run_worker,
            # References, which Ray Train's controller passes on without loading torch.
            train_loop_config={"task": ray.put(task), "work": ray.put(work), "events": events},
            backend_config=_backend_config(workers.count),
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


def _backend_config(workers: int) -> train.BackendConfig:
    if workers == 1:
        # It needs no process group, and the controller starts sooner for not importing torch.
        return train.BackendConfig()
    from ray.train.torch import TorchConfig

    return one_machine_torch_config() if is_on_loopback() else TorchConfig()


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


def _run_worker(config: dict[str, Any]) -> str | None:
    work: Work = ray.get(config["work"])
    context = train.get_context()
    feed = work.feed(
        context.get_world_rank(), context.get_world_size(), context.get_local_world_size()
    )
    with _RayWorker(work, feed, config["events"].put) as worker:
        if train.get_checkpoint() is None:
            # The first rows are decoded while the model is built.
            feed.start(first_epoch=0)
        task = ray.get(config["task"])
        # Ray has made this worker's GPU the current one.
        device = torch.device("cuda" if ray.get_gpu_ids() else "cpu")
        ready_for_training(task, work.settings, device)
        try:
            Loop(task, work.settings, len(work.splits["train"]), worker).run()
        except Diverged as divergence:
            # Raising would have Ray retry a run that is bound to diverge again.
            return str(divergence)
    return None


class _RayWorker(Worker):
    def last_checkpoint(self) -> AbstractContextManager[str | None]:
        last = train.get_checkpoint()
        return last.as_directory() if last else contextlib.nullcontext()

    def save_checkpoint(self, folder: Path | None, metrics: Metrics) -> None:
        train.report(metrics, train.Checkpoint.from_directory(folder) if folder else None)
