"""The HTTP API. Requests are checked and decoded here, on CPU, before any model sees them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect

from kallos.errors import Refusal, TooLarge, or_raise
from kallos.tasks.predictions import Caption, Prediction, check_rater
from kallos.visuals import overlays
from serving import schemas
from serving.access import AccessGuard
from serving.models import ServedModel
from serving.observation import Observer
from serving.release import Release
from serving.uploads import Upload, read_upload

# Each thread may hold a decoded photo of a few hundred megabytes.
_DECODING_THREADS = 4
_HEALTH_SECONDS = 5
_PAGE = Path(__file__).with_name("page")
_PUBLIC = ("/", "/page/*", "/healthz", "/docs", "/openapi.json", "/static-offline-docs/*")
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"


class Api:
    def __init__(
        self, models: Mapping[str, ServedModel], key_digest: bytes | None, max_requests: int
    ) -> None:
        self.models = models
        self.key_digest = key_digest
        self.free_places = max_requests
        self.decoders = ThreadPoolExecutor(_DECODING_THREADS)
        self.observer = Observer()

    def build(self) -> FastAPI:
        app = FastAPIOffline(
            title="Kallos",
            version="1",
            redoc_url=None,
            swagger_ui_parameters={"validatorUrl": None},
        )
        app.add_exception_handler(Refusal, _refused)
        app.add_exception_handler(ClientDisconnect, _gone)
        app.add_exception_handler(Exception, _failed)
        app.add_middleware(AccessGuard, key_digest=self.key_digest, public=_PUBLIC)
        # The guard checks the key. This only tells OpenAPI of it.
        bearer = Depends(HTTPBearer(auto_error=False))
        guarded = APIRouter(dependencies=[bearer], responses=schemas.ERRORS)
        guarded.get("/v1/models")(self.list_models)
        upload: dict[str, Any] = {"openapi_extra": schemas.UPLOAD_BODY}
        guarded.post("/v1/models/{name}/score", **upload)(self.score)
        guarded.post("/v1/models/{name}/caption", **upload)(self.caption)
        guarded.post("/v1/models/{name}/explain", response_class=_Png, **upload)(self.explain)
        app.include_router(guarded)
        app.get("/", include_in_schema=False)(_page)
        app.mount("/page", StaticFiles(directory=_PAGE))
        app.get("/healthz", responses={503: schemas.ERRORS[503]})(self.health)
        return app

    async def list_models(self) -> list[schemas.ServedModel]:
        """What is served."""
        listed: list[schemas.ServedModel] = []
        for model in self.models.values():
            listed.append({**model.release.description})
            if model.rollout_error:
                listed[-1]["rollout_error"] = model.rollout_error
        return listed

    async def health(self) -> dict[str, str]:
        """200 once every model answers."""
        for name, model in self.models.items():
            try:
                await asyncio.wait_for(model.ask("check_health"), _HEALTH_SECONDS)
            except TimeoutError:
                raise HTTPException(503, f"{name} does not answer") from None
            except RuntimeError as error:
                raise HTTPException(503, f"the device of {name} has failed") from error
        return {"status": "ok"}

    async def score(self, name: str, request: Request, rater: str | None = None) -> Prediction:
        """Score one image, with any number of comments, for the crowd or for one rater."""
        async with self._admitted(name, "score", request) as (model, release, upload):
            check_rater(release.description, rater)
            row = await self._decode(release.preprocessing.request, upload.image, upload.comments)
            reply = await model.ask("score", release.source, row | {"rater": rater or ""})
        self.observer.scored(reply)
        return reply

    async def caption(self, name: str, request: Request) -> Caption:
        """The comment that the model's captioner writes for an image."""
        async with self._admitted(name, "caption", request) as (model, release, upload):
            row = await self._decode(release.preprocessing.request, upload.image)
            (caption,) = await model.ask("call", release.source, "caption_rows", [row])
            return or_raise(caption)

    async def explain(self, name: str, request: Request, attribute: str | None = None) -> Response:
        """The image, with the regions that raise its score, or one attribute's, lit up."""
        async with self._admitted(name, "explain", request) as (model, release, upload):
            row = await self._decode(release.preprocessing.request, upload.image, upload.comments)
            heat = await model.ask("call", release.source, "heat_map", row, attribute)
            png = await self._decode(_drawn_over, upload.image, heat)
        version = release.description.get("version")
        return _Png(png, headers={"Kallos-Version": version} if version else None)

    @contextlib.asynccontextmanager
    async def _admitted(
        self, name: str, route: str, request: Request
    ) -> AsyncIterator[tuple[ServedModel, Release, Upload]]:
        if (model := self.models.get(name)) is None:
            served = ", ".join(self.models)
            raise HTTPException(404, f"there is no model {name[:100]!r}; served: {served}")
        # One release for the whole request, even if a roll-out ends meanwhile.
        release = model.release
        with self.observer.timing(release.description, route):
            if route not in release.description["routes"]:
                offered = ", ".join(release.description["routes"])
                raise Refusal(f"the model {name} cannot {route}; it offers {offered}")
            if not self.free_places:
                raise HTTPException(429, "the server is busy", headers={"Retry-After": "1"})
            self.free_places -= 1
            try:
                yield model, release, await read_upload(request)
            finally:
                self.free_places += 1

    async def _decode(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self.decoders.submit(work, *arguments))


class _Png(Response):
    media_type = "image/png"


def _drawn_over(image: bytes, heat: np.ndarray) -> bytes:
    return overlays.as_png(overlays.heat_over(overlays.backdrop(image), heat))


async def _page() -> FileResponse:
    return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})


async def _gone(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "the upload was cut off"}, 400)


async def _refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 400)


async def _failed(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "the server failed on this request; its log has the cause"}, 500)
