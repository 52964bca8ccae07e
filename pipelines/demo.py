"""The demo: the whole path on synthetic data, with tiny models."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

import requests

from cluster import settings
from cluster.console import results, say
from cluster.ray_session import ray_session
from kallos.synthetic.photos import write_photos
from pipelines import figures
from pipelines.evaluate import evaluate
from pipelines.ingest.job import ingest
from pipelines.ingest.listing import IngestOptions
from pipelines.report import render_report
from pipelines.serve import free_port, serving
from pipelines.train import train
from serving.options import ServeOptions
from training.dataset import DataSet
from training.recipe import load_recipe


@contextlib.contextmanager
def demo() -> Iterator[None]:
    """The server is up while the block runs."""
    folder = settings.home() / "demo"
    say("The demo's images and ratings are synthetic. Its figures say nothing of real ones.")
    with ray_session():
        photos = _data_set(write_photos(folder / "photos", 300))
        models = [_train_and_evaluate("quick-tiny", photos, "demo-photos", folder)]
        with serving(ServeOptions(models=models), "127.0.0.1", free_port(8000)) as address:
            _show_around(address, min((folder / "photos" / "images").iterdir()))
            yield


def _data_set(table: Path) -> DataSet:
    return ingest(str(table), str(table.with_name("data-set")), IngestOptions())


def _train_and_evaluate(recipe: str, data: DataSet, name: str, folder: Path) -> str:
    model = f"{name}/{train(load_recipe(recipe), lambda: data, name)['version']}"
    evaluation = evaluate(model, lambda: data)
    (report := folder / f"{name}.html").write_bytes(render_report(evaluation))
    metric = evaluation.task.selection_metric
    figure = figures.number(evaluation.summary["metrics"][metric])
    results.print(f"{model} ({recipe}): {metric} {figure} on synthetic test rows. See {report}")
    return model


def _show_around(address: str, image: Path) -> None:
    route = f"{address}/v1/models/demo-photos/score"
    headers = {"Authorization": f"Bearer {key}"} if (key := settings.api_key()) else {}
    reply = requests.post(route, data=image.read_bytes(), headers=headers, timeout=60)
    reply.raise_for_status()
    results.print(
        f"\n$ curl -F {shlex.quote(f'image=@{image}')} {route}\n{reply.text}\n\n"
        f"The API:   {address}/docs\n"
        "The runs:  kallos ui\n"
        "Your own:  kallos train --data ratings.csv --name photos && kallos serve photos"
    )
