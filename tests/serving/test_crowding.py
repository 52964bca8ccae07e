"""One caller's work must not hold up another's. The replica and the API run in this process."""

import asyncio
import contextlib
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fastapi import HTTPException
from starlette.requests import ClientDisconnect

from cluster.planning import Cluster
from serving import replica
from serving.admission import Admission
from serving.api import _while_connected
from serving.application import ingress_range
from serving.options import ServeOptions
from serving.release import Slot


def test_a_score_is_answered_while_a_heat_map_is_still_being_drawn(toys, monkeypatch):
    folder = toys.bundle("quick-tiny")
    monkeypatch.setattr(Slot, "current", lambda slot: Path(folder))
    monkeypatch.setattr(
        replica.metrics,
        "Histogram",
        lambda *_, **__: SimpleNamespace(observe=lambda *_, **__: None),
    )
    started, may_end = threading.Event(), threading.Event()

    async def score_behind_a_heat_map():
        served = object.__new__(replica.ModelReplica)
        await served.__init__(
            Slot.of(str(folder), "test"), ServeOptions(models=["m"]), torch.get_num_threads(), False
        )
        predictor = await served._predictor(folder)
        predictor.heat_map = lambda: (started.set(), may_end.wait(20))
        drawing = asyncio.create_task(served.call(folder, "heat_map"))
        await asyncio.to_thread(started.wait)
        rows = [predictor.prepare(toys.image_for("quick-tiny"))]
        (reply,) = await served.score_many(folder, rows)
        was_drawing = not drawing.done()
        may_end.set()
        await drawing
        return "score" in reply and was_drawing

    assert asyncio.run(score_behind_a_heat_map())


def test_long_requests_leave_places_for_scores():
    admission = Admission(max_requests=4)
    with contextlib.ExitStack() as held:
        for is_long in (True, False):
            for _ in range(2):
                held.enter_context(admission.place(is_long))(1000)
            with pytest.raises(HTTPException, match="429"):
                held.enter_context(admission.place(is_long))
    assert (admission.requests, admission.long_requests, admission.held_bytes) == (0, 0, 0)


def test_work_stops_when_its_caller_hangs_up():
    async def hang_up():
        return {"type": "http.disconnect"}

    async def work():
        async with _while_connected(SimpleNamespace(receive=hang_up)):
            await asyncio.sleep(20)

    with pytest.raises(ClientDisconnect):
        asyncio.run(work())


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (Cluster([{"CPU": 8}], embedded_cores=2), (1, 1)),
        (Cluster([{"CPU": 16}], embedded_cores=16), (4, 4)),
        (Cluster([{"CPU": 0}], can_grow=True), (1, 2)),
        (Cluster([{"CPU": 16}] * 2), (1, 8)),
    ],
)
def test_ingresses_follow_the_cores_that_can_decode(cluster, expected):
    listens = cluster.embedded_cores is not None
    assert ingress_range(ServeOptions(models=["m"]), cluster, listens) == expected
