"""Requests that travel to a replica together."""

import asyncio
import contextvars

import pytest

from serving import shared_calls
from serving.shared_calls import SharedCalls

CALLER = contextvars.ContextVar("caller", default=None)


class Replica:
    """Doubles numbers, once it is let go."""

    def __init__(self):
        self.calls, self.dropped, self.callers = [], [], set()
        self.may_answer = asyncio.Event()
        self.shared = SharedCalls(self.double)

    async def double(self, numbers):
        self.calls.append(numbers)
        self.callers.add(CALLER.get())
        try:
            await self.may_answer.wait()
        except asyncio.CancelledError:
            self.dropped.append(numbers)
            raise
        if 13 in numbers:
            raise ConnectionError("the replica stopped")
        return [2 * number for number in numbers]

    async def ask(self, *numbers):
        async def one(number):
            CALLER.set(number)
            return await self.shared.ask(number, most_a_call=3)

        asked = [asyncio.create_task(one(number)) for number in numbers]
        await settle()
        return asked


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


def run(scenario):
    asyncio.run(asyncio.wait_for(scenario(Replica()), 20))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(shared_calls, "_SECONDS_TO_GATHER", 600)


def test_the_first_leaves_alone_and_the_rest_when_a_call_is_full_or_the_others_have_ended():
    async def scenario(replica):
        asked = await replica.ask(1, 2, 3, 4, 5, 6)
        assert replica.calls == [[1], [2, 3, 4]]
        replica.may_answer.set()
        assert await asyncio.gather(*asked) == [2, 4, 6, 8, 10, 12]
        assert replica.calls == [[1], [2, 3, 4], [5, 6]]
        assert replica.callers == {None}

    run(scenario)


def test_a_slow_call_does_not_keep_the_next_from_another_replica(monkeypatch):
    monkeypatch.setattr(shared_calls, "_SECONDS_TO_GATHER", 0.001)

    async def scenario(replica):
        await replica.ask(1, 2)
        while len(replica.calls) < 2:
            await asyncio.sleep(0.001)
        assert replica.calls == [[1], [2]]

    run(scenario)


def test_a_caller_who_hangs_up_takes_no_other_with_them():
    async def scenario(replica):
        alone, left, *stayed, unsent, last = await replica.ask(1, 2, 3, 4, 5, 6)
        for gone in (alone, left, unsent):
            gone.cancel()
        await settle()
        replica.may_answer.set()
        assert await asyncio.gather(*stayed, last) == [6, 8, 12]
        assert (replica.calls, replica.dropped) == ([[1], [2, 3, 4], [6]], [[1]])

    run(scenario)


def test_a_call_that_fails_fails_its_own_requests_alone():
    async def scenario(replica):
        asked = await replica.ask(1, 12, 13, 14, 5)
        replica.may_answer.set()
        first, *failed, last = await asyncio.gather(*asked, return_exceptions=True)
        assert (first, last) == (2, 10)
        assert [type(error) for error in failed] == [ConnectionError] * 3

    run(scenario)
