"""The serve job."""

import contextlib
import socket
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from ray import serve

from cluster import registry, settings
from cluster.console import say
from cluster.ray_session import ray_session
from kallos.errors import Refusal
from serving import application
from serving.access import is_loopback
from serving.options import ServeOptions
from training.recipe import describe_invalid, suggestion

APPLICATION = "kallos"


def serve_options(values: dict[str, Any]) -> ServeOptions:
    known = list(ServeOptions.model_fields)
    if unknown := [key for key in values if key not in known]:
        raise Refusal(f"Serving has no setting {unknown[0]}.{suggestion(unknown[0], known)}")
    try:
        return ServeOptions.model_validate(values)
    except ValidationError as error:
        raise Refusal(describe_invalid(error, "serve")) from error


def deploy(options: ServeOptions, host: str, port: int) -> str:
    """Returns the address once every model answers. Needs Ray, and outlives the caller."""
    say(f"Loading {', '.join(options.models)}")
    built = application.build(options.model_dump())
    serve.start(http_options={"host": host, "port": port})
    serve.run(built, name=APPLICATION)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextlib.contextmanager
def serving(options: ServeOptions, host: str, port: int) -> Iterator[str]:
    check_address(host, port)
    for model in options.models:
        registry.bundle_of(model)
    with ray_session():
        try:
            yield deploy(options, host, port)
        finally:
            serve.delete(APPLICATION)
            if not serve.status().applications:
                serve.shutdown()


def check_address(host: str, port: int) -> None:
    if not is_loopback(host) and not settings.api_key():
        raise Refusal(f"Serving on {host} reaches other machines, so it needs KALLOS_API_KEY.")
    if settings.ray_address() is None:
        check_port_is_free(host, port)


def check_port_is_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise Refusal(f"{host}:{port} cannot be used ({error.strerror}). Choose --port.") from None


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", preferred)) as listener:
            return listener.getsockname()[1]
    except OSError:
        return free_port()
