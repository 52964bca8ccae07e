"""On one machine, each ingress listens on the port itself.

Serve's proxy is one Python process, which every byte would cross twice, and which holds an upload
however busy the ingress is. A cluster keeps it, because probes and services expect it on each node.
"""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp

Address = tuple[str, int]
# Longer than a reverse proxy keeps an idle connection, as Serve's own is.
_KEEP_ALIVE_SECONDS = 90
_SECONDS_TO_FINISH = 5


def shared_socket(host: str, port: int) -> socket.socket:
    """Bound and not yet listening. The kernel deals connections out among such sockets."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((host, port))
    # With this left on, another server could take the port until the first call of `listen`.
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return bound


class Listener:
    """Answers on the running event loop until it is closed."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        self.server, listening = uvicorn.Server(config), shared_socket(*address)
        # Connections inherit it, so that those that linger do not block the next start.
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.listen(config.backlog)
        self.running = asyncio.create_task(self.server.serve([listening]))

    async def close(self) -> None:
        self.server.should_exit = True
        await self.running
