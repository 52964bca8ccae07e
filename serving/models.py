"""The ingress's side of each model: which version takes traffic, and how the next one gets to."""

import asyncio
import functools
import logging
from typing import Any

from fastapi import HTTPException
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from cluster import registry
from kallos.data.rows import Row
from kallos.errors import or_raise
from kallos.tasks.predictions import Prediction
from serving.release import Release, Slot, Source
from serving.shared_calls import SharedCalls

_SECONDS_BEFORE_RETRYING_A_VERSION = 120
_log = logging.getLogger("ray.serve")


class ServedModel:
    release: Release

    def __init__(self, slot: Slot, replicas: DeploymentHandle) -> None:
        self.slot = slot
        self.replicas = replicas
        self.rollout_error: str | None = None
        self._scores: SharedCalls[tuple[Source, Row], Prediction | Exception] = SharedCalls(
            functools.partial(self.ask, "score")
        )

    async def start(self) -> None:
        self.release = await self.replicas.load.remote(self.slot.current())

    async def score(self, release: Release, row: Row) -> Prediction:
        return or_raise(await self._scores.ask((release.source, row), release.rows_a_pass))

    async def ask(self, method: str, *arguments: Any) -> Any:
        response = getattr(self.replicas, method).remote(*arguments)
        try:
            return await response
        except asyncio.CancelledError:
            response.cancel()
            raise
        except (RayActorError, DeploymentUnavailableError) as error:
            detail = f"the replica of {self.slot.name} stopped; try again"
            raise HTTPException(503, detail, headers={"Retry-After": "1"}) from error
        except RayTaskError as error:
            raise error.cause from error

    async def follow_alias(self, poll_seconds: float) -> None:
        clock = asyncio.get_running_loop().time
        retry_at: dict[Source, float] = {}
        while True:
            await asyncio.sleep(poll_seconds)
            try:
                wanted = await asyncio.to_thread(registry.resolve, self.slot.reference)
            except Exception as error:
                _log.warning("%s keeps its version: the registry failed: %s", self.slot.name, error)
                continue
            if wanted == self.release.source:
                self.rollout_error = None
            elif clock() >= retry_at.get(wanted, 0) and not await self._switch_to(wanted):
                retry_at[wanted] = clock() + _SECONDS_BEFORE_RETRYING_A_VERSION

    async def _switch_to(self, wanted: Source) -> bool:
        try:
            releases = await self.replicas.broadcast("load", wanted).results_async()
        except Exception as error:
            cause = getattr(error, "cause", error)
            self.rollout_error = f"{wanted} failed to load, so the old version serves: {cause}"
            _log.error(self.rollout_error)
            return False
        self.slot.publish(wanted)
        self.release, self.rollout_error = releases[0], None
        _log.info("Now serving %s", wanted)
        return True
