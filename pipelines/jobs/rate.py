"""The rate job. It imports no torch, so that rating starts while the model loads."""

import contextlib
import functools
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import uvicorn

from cluster import environment
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.rating.background import BackgroundLearner
from pipelines.rating.folder import Folder
from pipelines.rating.messages import Assignment
from pipelines.rating.server import build_app
from pipelines.rating.session import Session
from pipelines.rating.table import RatingsTable, Scale
from serving.access import is_loopback

USUAL_PORT = 8100
_SECONDS_TO_FINISH_REQUESTS = 2


def open_table(
    folder: Folder, out: Location, rater: str | None, pairs: bool, scale: Scale | None
) -> RatingsTable:
    if not out.is_local:
        raise Refusal("--out must be on this machine, because each rating is added to it at once.")
    if pairs and scale:
        raise Refusal("--scale does not apply to --pairs.")
    if pairs and len(folder.files) < 2:
        raise Refusal(f"--pairs needs two images, and {folder.location} has one.")
    if scale and not 0 <= scale[0] < scale[1] <= 10:
        raise Refusal("--scale takes the lowest rating, then the highest, within 0 to 10.")
    rater = rater and rater.strip()
    # A spreadsheet would run a name such as =ann as a formula.
    if rater is not None and not (rater[:1].isalnum() and rater.isprintable()):
        raise Refusal(f"--rater takes one line that starts with a letter or digit, not {rater!r}.")
    return RatingsTable(out, rater, pairs, scale, folder.as_listed)


@contextlib.contextmanager
def rating(
    folder: Folder,
    table: RatingsTable,
    recipe: str,
    values: Mapping[str, Any],
    host: str,
    port: int | None,
) -> Iterator[str]:
    """Yields the page's address. It is up while the block runs."""
    if not is_loopback(host) and not environment.api_key():
        raise Refusal(f"Rating on {host} reaches other machines, so it needs KALLOS_API_KEY.")
    session = Session(folder.files, table)
    assignment = assignment_for(session, folder, recipe, values)
    with (
        _listen(host, port) as listener,
        BackgroundLearner(functools.partial(_make_learner, assignment), session) as learner,
    ):
        config = uvicorn.Config(
            build_app(folder, session, learner, environment.api_key()),
            log_level="warning",
            proxy_headers=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            learner.stop()
            server.should_exit = True
            thread.join()


def assignment_for(
    session: Session, folder: Folder, recipe: str, values: Mapping[str, Any]
) -> Assignment:
    table = session.table
    scale = None if table.pairs else table.scale
    return Assignment(
        folder.location, session.order, table.file, table.rater, scale, recipe, values
    )


def _make_learner(assignment: Assignment) -> object:
    from pipelines.rating.learner import Learner

    return Learner(assignment)


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise Refusal(
            f"{host}:{port} cannot be used ({error.strerror}). Choose --host or --port."
        ) from None
