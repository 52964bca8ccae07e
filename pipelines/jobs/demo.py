"""The demo: the whole path on synthetic data, with tiny models."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

import requests

from cluster import environment
from cluster.console import results, say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from cluster.ray_session import ray_session
from kallos.synthetic.paintings import SCALE
from pipelines.ingest.job import Source, open_data
from pipelines.ingest.listing import IngestOptions
from pipelines.ingest.synthetic import synthetic_source
from pipelines.jobs.evaluate import evaluate
from pipelines.jobs.serve import free_port, serving
from pipelines.jobs.train import train
from pipelines.output import tables
from pipelines.output.report import render_report
from serving.options import ServeOptions
from training.recipe import load_recipe


@contextlib.contextmanager
def demo() -> Iterator[None]:
    """The server is up while the block runs."""
    say("The demo's images and ratings are synthetic. Its figures say nothing of real ones.")
    with ray_session():
        table, photos = _data_set("photos")
        _, commented = _data_set("commented")
        _, paintings = _data_set("paintings", scale=SCALE)
        quick = _learn("quick-tiny", photos, "demo-photos")
        captioner = _learn("captioner-tiny", commented, "demo-captioner")
        mmmb = _learn("mmmb-tiny", commented, "demo-comments", captioner=captioner)
        convmae = _learn("convmae-tiny", paintings, "demo-convmae")
        aacp = _learn("aacp-tiny", paintings, "demo-paintings", encoder=convmae)
        options = ServeOptions(models=[quick, mmmb, aacp])
        with serving(options, "127.0.0.1", free_port(8000)) as address:
            _show_around(address, min((table.parent / "images").iterdir()))
            yield


def _data_set(kind: str, scale: tuple[float, float] | None = None) -> tuple[Path, DataSet]:
    table = synthetic_source(kind)
    with Executor() as executor:
        return table, open_data(Source(str(table), IngestOptions(scale=scale)), executor)


def _learn(recipe: str, data: DataSet, name: str, **parts: str) -> str:
    chosen = load_recipe(recipe, {"model": parts})
    model = f"{name}/{train(chosen, data, name).version}"
    evaluation = evaluate(model, data)
    (report := environment.home() / "synthetic" / f"{name}.html").write_bytes(
        render_report(evaluation)
    )
    metric = evaluation.task.selection_metric
    figure = f"{tables.label(metric)} {tables.number(evaluation.summary.metrics[metric])}"
    results.print(f"{model} ({recipe}): {figure} on synthetic test rows. See {report}")
    return model


def _show_around(address: str, image: Path) -> None:
    headers = {"Authorization": f"Bearer {key}"} if (key := environment.api_key()) else {}
    for name in ("demo-photos", "demo-comments"):
        route = f"{address}/v1/models/{name}/score"
        reply = requests.post(route, data=image.read_bytes(), headers=headers, timeout=60)
        reply.raise_for_status()
        results.print(f"\n$ curl -F {shlex.quote(f'image=@{image}')} {route}\n{reply.text}")
    results.print(
        f"\nThe page:  {address}/  (images to try are under {image.parents[2]})\n"
        f"The API:   {address}/docs\n"
        "The runs:  kallos ui\n"
        "Your own:  kallos train --data ratings.csv --name photos && kallos serve photos"
    )
