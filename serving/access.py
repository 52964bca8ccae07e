"""Who may call: this machine and the server's own page, or with a key, whoever has it.

It imports neither Ray nor torch, so any of Kallos's pages can stand behind it.
"""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class AccessGuard:
    """ASGI middleware: `app.add_middleware(AccessGuard, key_digest=..., public=["/", "/page/*"])`.

    `public` has the patterns of the paths that hold no data and change nothing, such as the page
    that asks for the key. Every other path is guarded.
    """

    def __init__(self, app: ASGIApp, key_digest: bytes | None, public: Sequence[str] = ()) -> None:
        self.app, self.key_digest, self.public = app, key_digest, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] != "lifespan" and not self._is_public(scope):
            try:
                self._check(HTTPConnection(scope))
            except HTTPException as error:
                answer = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        await answer(scope, receive, send)

    def _is_public(self, scope: Scope) -> bool:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        return any(fnmatchcase(path, pattern) for pattern in self.public)

    def _check(self, request: HTTPConnection) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else None
        check_access(self.key_digest, bearer or None, request.client.host if request.client else "")
        # A browser never adds the key by itself, so with a key any Host and Origin are safe.
        if self.key_digest is None:
            _check_is_own_page(request)


def digest_of(key: str) -> bytes:
    """Replicas hold this and not the key, because Ray's dashboard shows their arguments."""
    return hashlib.sha256(key.encode()).digest()


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_access(key_digest: bytes | None, token: str | None, client_host: str) -> None:
    if key_digest is None:
        # `serve deploy` picks the address that is bound, so the caller's is checked too.
        if not is_loopback(client_host):
            raise _denied("this server has no KALLOS_API_KEY, so it answers only its own machine")
    elif token is None:
        raise _denied("this server needs its API key, sent as `Authorization: Bearer KEY`")
    elif not hmac.compare_digest(digest_of(token), key_digest):
        raise _denied("the API key is wrong")


def _check_is_own_page(request: HTTPConnection) -> None:
    """Any site that is open in a browser on this machine can send requests to loopback."""
    host = request.headers.get("host", "localhost").lower()
    # A site can point its own name at 127.0.0.1, and is then the same origin as the server.
    if not _names_this_machine(host):
        raise HTTPException(
            403,
            f"this server has no KALLOS_API_KEY, so it answers only as localhost or 127.0.0.1, "
            f"and not as {host[:100]!r}",
        )
    origin = request.headers.get("origin")
    is_foreign = origin is not None and origin.lower().partition("://")[2] != host
    # An <img> or a link sends no Origin.
    if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise HTTPException(
            403, "this server has no KALLOS_API_KEY, so it answers no other site's page"
        )


def _names_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name == "0.0.0.0" or name.endswith(".localhost")


def _denied(detail: str) -> HTTPException:
    return HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
