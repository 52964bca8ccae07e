"""Serving, from a caller's side: one caller, many, score-many, and a server that is crowded."""

import contextlib
import functools
import io
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import torch
from PIL import Image
from urllib3 import encode_multipart_formdata

import kallos
from benchmarks.baselines import SIGLIP
from benchmarks.materials import Materials
from benchmarks.scoring import plain_server
from benchmarks.timing import Figure, medians_in_turn, seconds
from pipelines.jobs.serve import free_port, serving
from serving.options import ServeOptions

_LIGHT_ENCODER = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_MOST_OVERHEAD = 0.010
_CALLERS, _CALLERS_OF_MANY, _IMAGES_A_CALL = 60, 8, 128
_ROUNDS, _SECONDS_A_ROUND = 3, 2


class _Caller:
    """One connection, with its bodies built beforehand, so that calling takes little of the CPU."""

    def __init__(self, route: str, forms: Sequence[tuple[bytes, str]]) -> None:
        parts = urlsplit(route)
        self.connection, self.path = HTTPConnection(parts.netloc, timeout=300), parts.path
        self.forms = itertools.cycle(forms)

    def status(self) -> int:
        body, kind = next(self.forms)
        self.connection.request("POST", self.path, body, {"Content-Type": kind})
        (reply := self.connection.getresponse()).read()
        return reply.status

    def __call__(self) -> None:
        assert (status := self.status()) == 200, status


def _form(*images: bytes) -> tuple[bytes, str]:
    return encode_multipart_formdata([("image", ("image", image)) for image in images])


def _calls_a_second(route: str, forms: Sequence[tuple[bytes, str]], callers: int) -> float:
    start = time.perf_counter()

    def keep_calling(_: int) -> int:
        call, made = _Caller(route, forms), 0
        with contextlib.closing(call.connection):
            while time.perf_counter() - start < _SECONDS_A_ROUND:
                call()
                made += 1
        return made

    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(keep_calling, range(callers))) / (time.perf_counter() - start)


def _ms(time_taken: float) -> str:
    return f"{1000 * time_taken:,.1f} ms"


def through_http(materials: Materials) -> Iterator[Figure]:
    """A light encoder shows what serving itself costs. With a GPU, `quick`'s own follows."""
    files = sorted((materials.jpegs(_IMAGES_A_CALL).parent / "images").iterdir())
    images = [file.read_bytes() for file in files]
    light = {"model.encoder": _LIGHT_ENCODER, "model.image_size": 64}
    yield from _compare(materials.bundle("quick", "light", **light), _LIGHT_ENCODER, 64, images)
    if torch.cuda.is_available():
        yield from _compare(materials.bundle("quick"), SIGLIP, 224, images)


def _compare(bundle: Path, encoder: str, size: int, images: list[bytes]) -> Iterator[Figure]:
    label = "`quick`" if encoder == SIGLIP else "MobileNetV4"
    predictor, next_image = kallos.load(bundle), itertools.cycle(images).__next__
    with (
        plain_server("benchmarks.plain_server:server", ENCODER=encoder, IMAGE_SIZE=size) as plain,
        serving(ServeOptions(models=[str(bundle)]), "127.0.0.1", free_port()) as address,
    ):
        routes = [f"{at}/v1/models/{predictor.card.name}/score" for at in (plain, address)]
        singles = [_form(image) for image in images]
        calls: list[Callable[[], object]] = [_Caller(route, singles) for route in routes]
        calls.append(lambda: predictor.score(next_image()))
        medians_in_turn(30, *calls)
        theirs, ours, bare = medians_in_turn(2 * len(images), *calls)
        yield Figure(f"Serve {label} to one caller", _ms(theirs), _ms(ours), theirs / ours)
        yield Figure(
            "The same, against its decode and model in Python, plus 10 ms",
            f"{_ms(bare)} + 10 ms",
            _ms(ours),
            ours / (bare + _MOST_OVERHEAD),
            at_most=1,
        )
        for case, ending, forms, callers, each in (
            (f"to {_CALLERS} callers", "", singles, _CALLERS, 1),
            ("by `score-many`", "-many", [_form(*images)], _CALLERS_OF_MANY, len(images)),
        ):
            rounds = [
                [each * _calls_a_second(route + ending, forms, callers) for route in routes]
                for _ in range(_ROUNDS)
            ]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            rates = (f"{rate:,.0f} images/s" for rate in (theirs, ours))
            yield Figure(f"Serve {label} {case}", next(rates), next(rates), ours / theirs)


def crowded(materials: Materials) -> Iterator[Figure]:
    options = ServeOptions(models=[str(materials.bundle("quick"))], max_replicas=1, ingresses=1)
    photo = [_form(next(iter(materials.photos)).read_bytes())]
    with serving(options, "127.0.0.1", free_port()) as address, ThreadPoolExecutor(48) as threads:
        route = f"{address}/v1/models/quick"
        score = _Caller(f"{route}/score", photo)
        (alone,) = medians_in_turn(7, score)
        maps = [threads.submit(_Caller(f"{route}/explain", photo)) for _ in range(2)]
        waits = []
        while not all(each.done() for each in maps):
            waits.append(seconds(score))
        for each in maps:
            each.result()
        case = "A score alone, and the slowest while two heat maps are drawn"
        yield Figure(case, _ms(alone), _ms(max(waits)), max(waits) / alone)

        Image.effect_noise((3400, 2400), 40).convert("RGB").save(file := io.BytesIO(), "BMP")
        upload = functools.partial(_Caller, f"{route}/score", [_form(file.getvalue())])
        (ingress,) = (
            process
            for process in psutil.Process().children(recursive=True)
            if "kallos:ingress" in " ".join(process.cmdline())
        )
        before = peak = ingress.memory_info().rss / 2**20
        together = threading.Barrier(48)

        def send_until_taken() -> None:
            together.wait()
            while (status := upload().status()) == 429:
                time.sleep(1)
            assert status == 200, status

        uploads = [threads.submit(send_until_taken) for _ in range(48)]
        while not all(each.done() for each in uploads):
            peak = max(peak, ingress.memory_info().rss / 2**20)
            time.sleep(0.02)
        for each in uploads:
            each.result()
        case = "The ingress's memory, before and at its peak under 48 uploads of 24 MB"
        yield Figure(case, f"{before:,.0f} MB", f"{peak:,.0f} MB", peak / before)
