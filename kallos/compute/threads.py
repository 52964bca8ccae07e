"""Work on threads that keeps its order, and stays only a little ahead of its caller."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread may hold a decoded photo of a few hundred megabytes.
_MOST_THREADS = 16


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a thread pool, never more than a result a thread ahead of the caller."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        yield from in_order((pool.submit(function, item) for item in items), threads)
    finally:
        pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Future[Result]], ahead: int) -> Iterator[Result]:
    """Their results. `futures` is lazy, so that no more than `ahead` wait for the caller."""
    pending = deque[Future[Result]]()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
