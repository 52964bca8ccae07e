"""The HTTP API. Requests are checked and decoded here, on CPU, before any model sees them."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect

from kallos.data.rows import Row
from kallos.errors import Refusal, TooLarge, attempt, or_raise
from kallos.tasks.predictions import Caption, Prediction, check_rater
from kallos.visuals import overlays
from serving import schemas
from serving.access import AccessGuard
from serving.admission import Admission
from serving.models import ServedModel
from serving.observation import Observer
from serving.release import Release
from serving.uploads import Upload, read_upload

T = TypeVar("T")
# Each thread may hold a decoded photo of a few hundred megabytes.
DECODING_THREADS = 4
# The batches of score-many that are being decoded or scored: for one request, and for all.
_BATCHES_A_REQUEST = 3
_BATCHES_AN_INGRESS = 16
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
        self.admission = Admission(max_requests)
        # Two pools, so that a single score never queues behind other callers' long work.
        self.decoders = ThreadPoolExecutor(DECODING_THREADS)
        self.long_decoders = ThreadPoolExecutor(DECODING_THREADS)
        self.batch_places = asyncio.Semaphore(_BATCHES_AN_INGRESS)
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
        for route, answer, body, kind in (
            ("models/{name}/score", self.score, schemas.IMAGE_AND_COMMENTS, JSONResponse),
            (
                "models/{name}/score-many",
                self.score_many,
                schemas.IMAGES_AND_COMMENTS,
                JSONResponse,
            ),
            ("models/{name}/caption", self.caption, schemas.IMAGE, JSONResponse),
            ("models/{name}/explain", self.explain, schemas.IMAGE_AND_COMMENTS, _Png),
            ("preview", self.preview, schemas.IMAGE, _Jpeg),
        ):
            guarded.post(f"/v1/{route}", openapi_extra=body, response_class=kind)(answer)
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
            row = await _on(self.decoders, _row, release, upload.image, upload.comments, rater)
            reply = await model.score(release, row)
        self.observer.scored(reply)
        return reply

    async def score_many(
        self, name: str, request: Request, rater: str | None = None
    ) -> list[Prediction | schemas.Failure]:
        """A prediction or an `error` for each image, in their order. Comments apply to all."""
        async with self._admitted(name, "score-many", request) as (model, release, upload):
            check_rater(release.description, rater)
            if not upload.images:
                raise Refusal("send the images as `image` parts of a multipart form")
            own_places, size = asyncio.Semaphore(_BATCHES_A_REQUEST), release.rows_a_pass

            async def decode(image: bytes) -> Row | Refusal:
                arguments = (release, image, upload.comments, rater)
                return await _on(self.long_decoders, attempt, _row, *arguments)

            async def score_batch(start: int) -> list[Prediction | Exception]:
                async with own_places, self.batch_places:
                    rows = await asyncio.gather(*map(decode, upload.images[start : start + size]))
                    return await model.ask("score_many", release.source, rows)

            starts = range(0, len(upload.images), size)
            batches = [asyncio.create_task(score_batch(start)) for start in starts]
            try:
                outcomes = [each for batch in await asyncio.gather(*batches) for each in batch]
            finally:
                for unfinished in batches:
                    unfinished.cancel()
        for outcome in outcomes:
            if not isinstance(outcome, Exception):
                self.observer.scored(outcome)
        return [{"error": str(each)} if isinstance(each, Exception) else each for each in outcomes]

    async def caption(self, name: str, request: Request) -> Caption:
        """The comment that the model's captioner writes for an image."""
        async with self._admitted(name, "caption", request) as (model, release, upload):
            row = await _on(self.long_decoders, release.preprocessing.request, upload.image)
            (caption,) = await model.ask("call", release.source, "caption_rows", [row])
            return or_raise(caption)

    async def explain(self, name: str, request: Request, attribute: str | None = None) -> Response:
        """The image, with the regions that raise its score, or one attribute's, lit up."""
        async with self._admitted(name, "explain", request) as (model, release, upload):
            prepare = release.preprocessing.request
            row = await _on(self.long_decoders, prepare, upload.image, upload.comments)
            heat = await model.ask("call", release.source, "heat_map", row, attribute)
            png = await _on(self.long_decoders, _drawn_over, upload.image, heat)
        version = release.description.get("version")
        return _Png(png, headers={"Kallos-Version": version} if version else None)

    async def preview(self, request: Request) -> Response:
        """A small JPEG of an image, for the formats that browsers cannot show."""
        async with self._uploaded(request, is_long=True) as upload:
            return _Jpeg(await _on(self.long_decoders, _small_jpeg, upload.image or b""))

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
            if (verb := route.removesuffix("-many")) not in release.description["routes"]:
                offered = ", ".join(release.description["routes"])
                raise Refusal(f"the model {name} cannot {verb}; it offers {offered}")
            async with self._uploaded(request, is_long=route != "score") as upload:
                yield model, release, upload

    @contextlib.asynccontextmanager
    async def _uploaded(self, request: Request, is_long: bool) -> AsyncIterator[Upload]:
        with self.admission.place(is_long) as reserve:
            upload = await read_upload(request, reserve)
            try:
                async with _while_connected(request):
                    yield upload
            finally:
                # An error's traceback would hold the bytes until the next garbage collection.
                upload.images.clear()


@contextlib.asynccontextmanager
async def _while_connected(request: Request) -> AsyncIterator[None]:
    """Cancels the block if the caller hangs up, so that nobody waits behind unwanted work."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if scope.expired():
            raise ClientDisconnect from None
        raise


async def _on(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(threads.submit(work, *arguments))


def _row(release: Release, image: bytes | None, comments: list[str], rater: str | None) -> Row:
    return release.preprocessing.request(image, comments) | {"rater": rater or ""}


class _Jpeg(Response):
    media_type = "image/jpeg"


class _Png(Response):
    media_type = "image/png"


def _drawn_over(image: bytes, heat: np.ndarray) -> bytes:
    return overlays.as_png(overlays.heat_over(overlays.backdrop(image), heat))


def _small_jpeg(image: bytes) -> bytes:
    overlays.backdrop(image).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


async def _page() -> FileResponse:
    return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})


async def _gone(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "the caller hung up"}, 400)


async def _refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 400)


async def _failed(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "the server failed on this request; its log has the cause"}, 500)
