"""What running processes are using, so that `kallos delete` and `kallos clean` leave it alone.

Each process keeps one small file in storage fresh. That works across machines, and after a crash.
"""

import atexit
import contextlib
import functools
import json
import os
import socket
import threading
import time
import uuid

import psutil

from cluster import environment
from cluster.storage import Location

_SECONDS_BETWEEN_RENEWALS = 60
SECONDS_TO_EXPIRE = 5 * _SECONDS_BETWEEN_RENEWALS


def hold(name: str) -> None:
    """Until this process ends. `name` is a path within storage, or `models/NAME/VERSION`."""
    _lease_in(environment.storage()).add(name)


def release() -> None:
    """End this process's lease, so that nothing is written to storage while it is deleted."""
    _lease_in(environment.storage()).end()
    _lease_in.cache_clear()


def held_by_others() -> set[str]:
    names: set[str] = set()
    for file in (environment.storage() / "leases").files():
        with contextlib.suppress(FileNotFoundError):
            if not file.name.endswith(".json"):
                continue
            lease = json.loads(file.read())
            is_here = lease["host"] == socket.gethostname()
            has_ended = is_here and not psutil.pid_exists(lease["pid"])
            if has_ended or time.time() - lease["renewed"] > SECONDS_TO_EXPIRE:
                file.filesystem.delete_file(file.path)
            elif not (is_here and lease["pid"] == os.getpid()):
                names.update(lease["names"])
    return names


@functools.cache
def _lease_in(storage: Location) -> "_Lease":
    return _Lease(storage)


class _Lease:
    """Written from a thread of its own, so that no job waits for it or fails by it."""

    def __init__(self, storage: Location) -> None:
        self.storage, self.names = storage, frozenset[str]()
        self.changed, self.has_ended = threading.Event(), False
        self.thread = threading.Thread(target=self._renew_until_the_end, daemon=True)
        self.thread.start()
        atexit.register(self.end)

    def add(self, name: str) -> None:
        if name not in self.names:
            self.names |= {name}
            self.changed.set()

    def end(self) -> None:
        self.has_ended = True
        self.changed.set()
        self.thread.join(timeout=2)

    def _renew_until_the_end(self) -> None:
        file = self.storage / "leases" / f"{uuid.uuid4().hex}.json"
        owner = {"host": socket.gethostname(), "pid": os.getpid()}
        while not self.has_ended:
            self.changed.wait(_SECONDS_BETWEEN_RENEWALS)
            self.changed.clear()
            lease = owner | {"renewed": time.time(), "names": sorted(self.names)}
            # A server may have storage that it can only read.
            with contextlib.suppress(OSError):
                if not self.has_ended and (not file.is_local or self.storage.is_folder()):
                    file.write(json.dumps(lease).encode())
        with contextlib.suppress(OSError):
            file.filesystem.delete_file(file.path)
