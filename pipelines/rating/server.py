"""The page and its API. An image is asked for by its number, and never by a path."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

import serving
from kallos.errors import Refusal
from pipelines.rating.folder import Folder
from pipelines.rating.messages import Registered
from pipelines.rating.session import OutOfDate, Session
from serving.access import AccessGuard, digest_of

_PAGE = Path(__file__).with_name("page")
_SHARED_STYLES = Path(serving.__file__).with_name("page") / "style.css"
_LARGE_SIDE, _SMALL_SIDE = 2048, 480
_BEST_SHOWN = 12
_MOST_BODY_BYTES = 4096
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # An image's number means another file once the folder has changed.
    "Cache-Control": "no-store",
}


class LiveModel(Protocol):
    problem: str | None

    def ranked(self, most: int) -> list[str]: ...

    def register(self, name: str) -> Registered: ...


class Undoing(BaseModel):
    question: str


class Answering(BaseModel):
    question: str
    # None skips.
    value: float | None


class Registering(BaseModel):
    name: str


def build_app(folder: Folder, session: Session, model: LiveModel, key: str | None) -> FastAPI:
    app, table = FastAPI(openapi_url=None), session.table
    numbers = {file: number for number, file in enumerate(folder.files)}

    def described(file: str) -> dict[str, Any]:
        return {"number": numbers[file], "name": folder.name_of(file)}

    @app.get("/")
    def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/page/shared.css")
    def shared_styles() -> Response:
        return FileResponse(_SHARED_STYLES)

    @app.get("/api/state")
    def state() -> dict[str, Any]:
        with session.lock:
            last = session.history[-1] if session.history else None
            return {
                "folder": folder.location.name,
                "table": table.file.name,
                "rater": table.rater,
                "pairs": table.pairs,
                "scale": table.scale,
                "model_name": _model_name(folder.location.name),
                "answers": table.answers,
                "skipped": sum(answer.value is None for answer in session.history),
                "questions": [
                    {"id": question.id, "images": list(map(described, question.images))}
                    for question in session.waiting
                ],
                "last": last and {"id": last.question.id, "value": last.value},
            }

    @app.get("/api/progress")
    def progress() -> dict[str, Any]:
        return {
            "images": len(folder.files),
            "images_read": session.advice.images_read,
            "unusable": len(session.unusable),
            "figures": session.advice.figures,
            "problem": model.problem,
        }

    @app.get("/api/images/{number}")
    def image(number: int, small: bool = False) -> Response:
        if not 0 <= number < len(folder.files):
            raise HTTPException(404, "There is no such image.")
        file = folder.files[number]
        try:
            jpeg = folder.preview(file, _SMALL_SIDE if small else _LARGE_SIDE)
        except Refusal as reason:
            session.set_aside({file: str(reason)})
            raise HTTPException(410, f"Passed over {folder.name_of(file)}: {reason}") from None
        return Response(jpeg, media_type="image/jpeg")

    @app.post("/api/answer")
    def answer(given: Answering) -> dict[str, Any]:
        session.answer(given.question, given.value)
        return state()

    @app.post("/api/undo")
    def undo(given: Undoing) -> dict[str, Any]:
        session.undo(given.question)
        return state()

    @app.post("/api/best")
    def best() -> dict[str, Any]:
        # Two more, because those on screen are left out.
        shown = session.reveal(model.ranked(_BEST_SHOWN + 2), _BEST_SHOWN)
        own = [j for j in session.situation().judgements if j.rater == table.rater]
        given = {j.images: j.value for j in own}
        return {"best": [described(file) | {"rating": given.get((file,))} for file in shown]}

    @app.post("/api/register")
    def register(given: Registering) -> Registered:
        return model.register(given.name)

    @app.exception_handler(Refusal)
    def refused(_: Request, reason: Refusal) -> Response:
        return JSONResponse({"detail": str(reason)}, 409 if isinstance(reason, OutOfDate) else 400)

    app.mount("/page", StaticFiles(directory=_PAGE))
    app.middleware("http")(_bounded_and_private)
    app.add_middleware(
        AccessGuard, key_digest=digest_of(key) if key else None, public=["/", "/page/*"]
    )
    return app


async def _bounded_and_private(
    request: Request, respond: Callable[[Request], Awaitable[Response]]
) -> Response:
    length = int(request.headers.get("content-length", 0))
    if length > _MOST_BODY_BYTES or "transfer-encoding" in request.headers:
        return JSONResponse({"detail": f"A request is at most {_MOST_BODY_BYTES} bytes."}, 413)
    response = await respond(request)
    response.headers.update(_HEADERS)
    return response


def _model_name(folder_name: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", folder_name))[:100].lower() or "photos"
