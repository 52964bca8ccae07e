"""Back-pressure: how many requests, and how many uploaded bytes, one ingress holds at once."""

import contextlib
from collections.abc import Callable, Iterator

from fastapi import HTTPException

from serving.uploads import MAX_BODY_BYTES

MAX_HELD_BYTES = 2 * MAX_BODY_BYTES
# Large uploads leave this much free, so that they never keep an ordinary photo out.
_KEPT_FOR_SMALL_UPLOADS = 32 * 2**20
_SMALL_UPLOAD = 8 * 2**20


class Admission:
    def __init__(self, max_requests: int) -> None:
        self.max_requests = max_requests
        self.requests = self.long_requests = self.held_bytes = 0

    @contextlib.contextmanager
    def place(self, is_long: bool) -> Iterator[Callable[[int], None]]:
        """Gives a function that makes room for the request's body, up to a total size.

        Long requests get half of the places at most, so that a score always finds one.
        """
        if self.requests >= self.max_requests or (
            is_long and 2 * self.long_requests >= self.max_requests
        ):
            raise _busy("the server is busy")
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            if size <= reserved:
                return
            limit = MAX_HELD_BYTES - (_KEPT_FOR_SMALL_UPLOADS if size > _SMALL_UPLOAD else 0)
            if self.held_bytes + size - reserved > limit:
                raise _busy("the server is busy with other uploads")
            self.held_bytes += size - reserved
            reserved = size

        self.requests += 1
        self.long_requests += is_long
        try:
            yield reserve
        finally:
            self.requests -= 1
            self.long_requests -= is_long
            self.held_bytes -= reserved


def _busy(detail: str) -> HTTPException:
    return HTTPException(429, detail, headers={"Retry-After": "1"})
