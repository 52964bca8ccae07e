"""Single scores travel to a replica together, because a call costs as much as decoding an image."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")

# Another replica may be idle, so a request waits no longer than this for others to join it.
_SECONDS_TO_GATHER = 0.02


class SharedCalls(Generic[Request, Reply]):
    """A request leaves at once if no call is under way, so a lone caller never waits."""

    def __init__(self, call: Callable[[list[Request]], Awaitable[Sequence[Reply]]]) -> None:
        self._call = call
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._under_way: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        # Serve cancels the calls that are made in a request's context when its caller hangs up.
        self._context = contextvars.copy_context()

    async def ask(self, request: Request, most_a_call: int) -> Reply:
        loop = asyncio.get_running_loop()
        self._waiting.append((request, reply := loop.create_future()))
        if not self._under_way or len(self._waiting) >= most_a_call:
            self._send()
        elif len(self._waiting) == 1:
            self._timer = loop.call_later(_SECONDS_TO_GATHER, self._send)
        return await reply

    def _send(self) -> None:
        if self._timer:
            self._timer.cancel()
        wanted = {reply: request for request, reply in self._waiting if not reply.cancelled()}
        self._waiting = []
        if not wanted:
            return
        task = asyncio.create_task(self._answer(wanted), context=self._context.copy())
        self._under_way.add(task)
        task.add_done_callback(self._ended)
        # The call is dropped only when all of its callers have gone.
        asyncio.gather(*wanted, return_exceptions=True).add_done_callback(lambda _: task.cancel())

    async def _answer(self, wanted: dict[asyncio.Future[Reply], Request]) -> None:
        try:
            answers = await self._call(list(wanted.values()))
            for reply, answer in zip(wanted, answers, strict=True):
                if not reply.cancelled():
                    reply.set_result(answer)
        except Exception as error:
            for reply in wanted:
                if not reply.done():
                    reply.set_exception(error)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._under_way.remove(task)
        if not self._under_way:
            self._send()
