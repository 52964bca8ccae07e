"""Time and memory at ten times the rows, on synthetic photos and tiny models."""

import contextlib
import io
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import requests
from PIL import Image

from benchmarks.materials import Materials
from benchmarks.timing import Figure
from cluster import environment
from cluster.data.file_cache import SCORED
from pipelines.jobs.serve import free_port, serving
from serving.options import ServeOptions

# Both are large enough to leave the command's own process, even after the split.
_SIZES = (2_400, 24_000)
FLAT = 1.15
_REQUESTS = 5000


def _megabytes(root: psutil.Process) -> float:
    """Of the process and all below it, with shared pages counted once."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 2**20


def measure_command(*arguments: object) -> tuple[float, float]:
    """A command's seconds and peak megabytes."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, "-m", "pipelines", *map(str, arguments)]) as command:
        watched = psutil.Process(command.pid)
        while command.poll() is None:
            peak = max(peak, _megabytes(watched))
            with contextlib.suppress(subprocess.TimeoutExpired):
                command.wait(2)
    assert command.returncode == 0, arguments
    return time.perf_counter() - start, peak


def forget_scored_files() -> None:
    """So that the next scoring runs its encoder."""
    (environment.storage() / SCORED).remove_folder()


def _jpeg(index: int) -> bytes:
    """Blotches, which are quick to draw and never copies of one another."""
    blotches = np.random.default_rng(index).integers(256, size=(12, 16, 3), dtype=np.uint8)
    Image.fromarray(blotches).resize((320, 240)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_table(folder: Path, rows: int) -> Path:
    folder.mkdir()
    for number in range(rows):
        (folder / f"{number}.jpg").write_bytes(_jpeg(number))
    lines = (f"{number}.jpg,{number % 200}\n" for number in range(rows))
    (table := folder.with_suffix(".csv")).write_text("image,score\n" + "".join(lines))
    return table


def ten_times_the_rows(materials: Materials) -> Iterator[Figure]:
    tiny = ["model.encoder=timm/test_resnet", "model.pretrained=false", "model.image_size=128"]
    # Into a second epoch, so that the first keeps its decoded rows.
    tiny += ["train.epochs=2", "train.max_steps=640", "train.batch_size=32"]
    measured: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for rows in _SIZES:
        images, data = materials.scratch / f"rows-{rows}", materials.scratch / f"set-{rows}"
        table = write_table(images, rows)
        measured["ingest"].append(
            measure_command("ingest", table, "--images", images, "--out", data)
        )
        options = [part for setting in tiny for part in ("--set", setting)]
        for recipe in ("quick", "nima"):
            arguments = ("--data", data, "--name", f"{recipe}-{rows}", *options)
            measured[f"train {recipe}"].append(measure_command("train", recipe, *arguments))
        # The smaller table's files are among the larger's, and must not be known already.
        forget_scored_files()
        for recipe in ("quick", "nima"):
            out = data / f"{recipe}.parquet"
            measured[f"score {recipe}"].append(
                measure_command("score", f"{recipe}-{rows}", images, "--out", out)
            )
    sizes = f"at {_SIZES[0]:,} and {_SIZES[1]:,} rows"
    (few, _), (many, _) = measured["ingest"]
    yield Figure(
        f"Time of `ingest` {sizes}", f"{few:.0f} s", f"{many:.0f} s", many / few, at_most=11
    )
    for command, ((_, few), (_, many)) in measured.items():
        case = f"Peak memory of `{command}` {sizes}"
        yield Figure(case, f"{few:,.0f} MB", f"{many:,.0f} MB", many / few, at_most=FLAT)


def many_requests(materials: Materials) -> Iterator[Figure]:
    options = ServeOptions(models=[str(materials.bundle("quick-tiny"))], max_replicas=1)
    image, sizes = _jpeg(0), []
    with serving(options, "127.0.0.1", free_port()) as address, ThreadPoolExecutor(8) as threads:

        def call(_: int) -> None:
            requests.post(f"{address}/v1/models/quick-tiny/score", image).raise_for_status()

        for requests_made in (_REQUESTS // 10, _REQUESTS):
            list(threads.map(call, range(requests_made)))
            sizes.append(sum(map(_megabytes, psutil.Process().children())))
    case = f"The server's memory, before and after {_REQUESTS:,} requests"
    yield Figure(
        case, f"{sizes[0]:,.0f} MB", f"{sizes[1]:,.0f} MB", sizes[1] / sizes[0], at_most=1.05
    )
