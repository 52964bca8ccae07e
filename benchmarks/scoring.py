"""The cases that score."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator

import requests
import torch
from torch import nn

from benchmarks.materials import Materials
from benchmarks.scaling import forget_scored_files
from benchmarks.timing import Figure, medians_in_turn, ms
from kallos.compute.kernels import use_fast_linear
from pipelines.jobs.score import score
from pipelines.jobs.serve import free_port, serving
from serving.options import ServeOptions

# SigLIP base's linear layers and attention over 196 tokens, at two operations a multiply-add.
_GFLOP_AN_IMAGE = 2 * 12 * 196 * (12 * 768**2 + 2 * 196 * 768) / 1e9
_WARM_UP_IMAGES, _TIMED_IMAGES = 48, 192
_REQUESTS = 21


@contextlib.contextmanager
def plain_server(factory: str, **settings: object) -> Iterator[str]:
    """The settings reach it as environment variables."""
    port = str(free_port())
    command = ["-m", "uvicorn", "--factory", factory, "--port", port, "--no-access-log"]
    variables = os.environ | {name: str(value) for name, value in settings.items()}
    with subprocess.Popen([sys.executable, *command], env=variables) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(requests.ConnectionError):
                    requests.get(f"http://127.0.0.1:{port}/docs", timeout=60)
                    break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def serve_one_request(materials: Materials) -> Iterator[Figure]:
    options = ServeOptions(models=[str(materials.bundle(name)) for name in ("mmmb", "quick")])
    small, large = next(iter(materials.photos)).read_bytes(), materials.large_jpeg()
    no_comments: list[list[str]] = [[]]
    with (
        plain_server("benchmarks.baselines:server") as plain,
        serving(options, "127.0.0.1", free_port()) as address,
    ):
        for case, model, image, comments, target in (
            ("Serve `mmmb`, one request with comments", "mmmb", small, materials.comments, 4),
            ("Serve `quick`, one 12 MP JPEG", "quick", large, no_comments, 1.5),
        ):
            calls = [
                _Caller(f"{at}/v1/models/{model}/score", image, comments) for at in (plain, address)
            ]
            medians_in_turn(3, *calls)
            theirs, ours = medians_in_turn(_REQUESTS, *calls)
            yield Figure(case, ms(theirs), ms(ours), theirs / ours, target)


class _Caller:
    def __init__(self, route: str, image: bytes, comments: list[list[str]]) -> None:
        self.route, self.image, self.comments = route, image, itertools.cycle(comments)
        self.session = requests.Session()

    def __call__(self) -> None:
        form = {"comment": next(self.comments)}
        self.session.post(self.route, form, files={"image": self.image}).raise_for_status()


def batch_score(materials: Materials) -> Iterator[Figure]:
    photos = list(map(str, materials.photos))[: _WARM_UP_IMAGES + _TIMED_IMAGES]
    forget_scored_files()
    times = [time.perf_counter() for _ in score(str(materials.bundle("quick")), photos, ())]
    ours = _GFLOP_AN_IMAGE * _TIMED_IMAGES / (times[-1] - times[_WARM_UP_IMAGES - 1])

    side = 2048
    square, layer = torch.randn(side, side), nn.Linear(side, side).requires_grad_(False)
    use_fast_linear(layer)
    usual, fastest = (
        2 * side**3 / 1e9 / taken
        for taken in medians_in_turn(15, lambda: square @ square, lambda: layer(square))
    )
    for name, rate, target in ("torch's", usual, 0.75), ("oneDNN's", fastest, None):
        case = f"Batch-score with `quick`, against {name} fp32 matrix product"
        yield Figure(case, f"{rate:.0f} GFLOP/s", f"{ours:.0f} GFLOP/s", ours / rate, target)
