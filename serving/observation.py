"""Prometheus metrics, which Ray exports with the prefix `ray_`."""

import contextlib
import time
from collections.abc import Iterator

from fastapi import HTTPException
from ray.serve import metrics
from starlette.requests import ClientDisconnect

from kallos.errors import Refusal, TooLarge
from kallos.tasks.predictions import Identity, Prediction

_MODEL = ("model", "version")
# nginx's status for it, which Serve also uses.
_HUNG_UP = 499


class Observer:
    def __init__(self) -> None:
        self.requests = metrics.Counter(
            "kallos_requests", "Requests to a served model", tag_keys=(*_MODEL, "call", "status")
        )
        self.latency = metrics.Histogram(
            "kallos_latency_seconds",
            "From a request's arrival at the ingress to its reply",
            boundaries=[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10],
            tag_keys=(*_MODEL, "call"),
        )
        self.scores = metrics.Histogram(
            "kallos_score",
            "Scores given, as a share of the way from the bottom of the scale to its top",
            boundaries=[step / 20 for step in range(1, 20)],
            tag_keys=_MODEL,
        )

    @contextlib.contextmanager
    def timing(self, model: Identity, call: str) -> Iterator[None]:
        started, status = time.perf_counter(), 500
        try:
            yield
            status = 200
        except HTTPException as error:
            status = error.status_code
            raise
        except Refusal as error:
            status = 413 if isinstance(error, TooLarge) else 400
            raise
        except ClientDisconnect:
            status = _HUNG_UP
            raise
        finally:
            tags = _tags(model) | {"call": call}
            self.requests.inc(tags=tags | {"status": str(status)})
            self.latency.observe(time.perf_counter() - started, tags=tags)

    def scored(self, prediction: Prediction) -> None:
        low, high = prediction["scale"]
        self.scores.observe((prediction["score"] - low) / (high - low), tags=_tags(prediction))


def _tags(reply: Identity) -> dict[str, str]:
    return {"model": reply["model"], "version": reply.get("version", "none")}
