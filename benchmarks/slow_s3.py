"""A proxy that makes an S3 server on this machine as slow to answer as a distant one."""

import contextlib
import http.client
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit


@contextlib.contextmanager
def delayed(
    address: str,
    seconds: float,
    requests: list[str] | None = None,
    allows: Callable[[str], bool] = lambda request: True,
) -> Iterator[str]:
    """Yields an address on loopback that passes each request on to `address`, `seconds` late.

    Each request is appended to `requests`, as in "GET /bucket/key". `allows` stands in for a
    policy: a request that it does not allow is denied.
    """

    class Relay(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            self.upstream = http.client.HTTPConnection(urlsplit(address).netloc)
            with contextlib.closing(self.upstream), contextlib.suppress(ConnectionError):
                super().handle()

        def relay(self) -> None:
            request = f"{self.command} {self.path}"
            if requests is not None:
                requests.append(request)
            body = self.read_body()
            time.sleep(seconds)
            if not allows(request):
                self.deny()
                return
            # The signature covers the headers, Host included, so they go on unchanged.
            self.upstream.request(self.command, self.path, body, dict(self.headers))
            reply = self.upstream.getresponse()
            content = reply.read()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            if reply.getheader("Content-Length") is None:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def deny(self) -> None:
            content = b"" if self.command == "HEAD" else b"<Error><Code>AccessDenied</Code></Error>"
            self.send_response_only(403)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def read_body(self) -> bytes | None:
            """As it was sent, with the framing of its chunks if it has any."""
            if self.headers.get("Transfer-Encoding") != "chunked":
                return self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            parts = [self.rfile.readline()]
            while size := int(parts[-1].partition(b";")[0], 16):
                parts += [self.rfile.read(size + len(b"\r\n")), self.rfile.readline()]
            while parts[-1].strip():
                parts.append(self.rfile.readline())
            return b"".join(parts)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *_: Any) -> None:
            pass

    with _Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    # With the default of five, a client's many threads would wait a second each to connect.
    request_queue_size = 256
