"""The serve job."""

import contextlib
import dataclasses
import json
import socket
from collections.abc import Iterator

from ray import serve
from ray.serve.config import ProxyLocation

from cluster import capacity, environment, planning, ray_internals, registry
from cluster.console import say
from cluster.ray_session import ray_session
from kallos import bundle
from kallos.errors import Refusal
from serving import application, listener
from serving.access import is_loopback
from serving.options import ServeOptions

APPLICATION = "kallos"
# In Ray's own store: the application's references, by the name that each is served under.
_SERVED = "kallos/served"


def deploy(options: ServeOptions, host: str, port: int) -> str:
    """Serve these beside any that the cluster serves already. Returns the address once every
    model answers. Needs Ray, and outlives the caller."""
    served = {}
    if APPLICATION in serve.status().applications:
        served = json.loads(ray_internals.recall(_SERVED) or "{}")
    names = list(map(_served_as, options.models))
    models = [*(model for name, model in served.items() if name not in names), *options.models]
    options = options.model_copy(update={"models": models})
    _wait_for_room(options, new_models=len(set(names) - set(served)))
    say(f"Loading {', '.join(models)}")
    listens = capacity.embedded_cores() is not None
    if served:
        host, port = ray_internals.serve_address()
    elif listens:
        check_port_is_free(host, port)
    with _holding(host, port):
        proxies = ProxyLocation.Disabled if listens else None
        serve.start(proxy_location=proxies, http_options={"host": host, "port": port})
        host, port = ray_internals.serve_address()
        check_host(host)
        built = application.bind(options, (host, port) if listens else None)
        try:
            serve.run(built, name=APPLICATION)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise Refusal(f"The models could not be served: {cause}") from error
    by_name = json.dumps({_served_as(model): model for model in models})
    ray_internals.remember(_SERVED, by_name.encode())
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def serving(options: ServeOptions, host: str, port: int) -> Iterator[str]:
    """Up while the block runs."""
    check_address(host, port)
    for model in options.models:
        registry.bundle_of(model)
    with contextlib.ExitStack() as session:
        with _holding(host, port):
            session.enter_context(ray_session())
        if APPLICATION in serve.status().applications:
            raise Refusal(
                "This cluster already serves Kallos models, which would stop when this command "
                "does. Add to them with a pipeline's serve step."
            )
        try:
            yield deploy(options, host, port)
        finally:
            if APPLICATION in serve.status().applications:
                serve.delete(APPLICATION)
            if not serve.status().applications:
                serve.shutdown()


def check_host(host: str) -> None:
    if not is_loopback(host) and not environment.api_key():
        raise Refusal(f"Serving on {host} reaches other machines, so it needs KALLOS_API_KEY.")


def check_address(host: str, port: int) -> None:
    check_host(host)
    if environment.ray_address() is None:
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


def _holding(host: str, port: int) -> contextlib.AbstractContextManager[object]:
    """Keeps the port for the ingresses, from Ray's own processes and from another server."""
    if environment.ray_address():
        return contextlib.nullcontext()
    return listener.shared_socket(host, port)


def _wait_for_room(options: ServeOptions, new_models: int) -> None:
    cluster = capacity.observe()
    each = application.replica_resources(options, cluster)
    whole = planning.replicas_request(each, len(options.models) * options.min_replicas)
    # What the application holds now, it gives back for its new replicas.
    planning.check_room(dataclasses.replace(cluster, held={}), "Serving", whole)
    if cluster.can_grow and new_models:
        taken = {resource: amount for resource, amount in each.items() if amount}
        capacity.wait_for("Serving", [taken] * (new_models * options.min_replicas))


def _served_as(model: str) -> str:
    if registry.is_folder_reference(model):
        return bundle.read_card(registry.bundle_of(model)).name
    return registry.resolve(model).name
