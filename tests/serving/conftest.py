import os

import pytest
import requests

from pipelines.jobs.serve import free_port
from tests.serving.browsing import opened
from tests.support.commands import start_kallos
from tests.support.models import SCORERS


class Server(requests.Session):
    key = "a made-up key"

    def __init__(self, address, command):
        super().__init__()
        self.address, self.command = address, command
        self.headers["Authorization"] = f"Bearer {self.key}"

    def request(self, method, path, **options):
        return super().request(method, self.address + path, **options | {"timeout": 120})

    def ask(self, model, image=None, comments=(), route="score"):
        form = [("comment", (None, comment)) for comment in comments]
        form += [("image", ("upload", image))] if image is not None else []
        return self.post(f"/v1/models/{model}/{route}", files=form)


@pytest.fixture(scope="session")
def server(zoo, telltale, tmp_path_factory):
    """`kallos serve` with every tiny scorer, the captioner and the telltale, behind a key."""
    bundles = [zoo.bundle(recipe) for recipe in (*SCORERS, "captioner-tiny")] + [telltale]
    home, port = tmp_path_factory.mktemp("server"), free_port()
    environment = os.environ | {"KALLOS_API_KEY": Server.key, "KALLOS_HOME": str(home)}
    settings = ("--set", "max_replicas=1", "--set", "max_requests=32", "--set", "ingresses=1")
    with start_kallos(
        "serve", *bundles, "--port", port, *settings, environment=environment
    ) as command:
        command.wait_for("Ctrl-C", 600)
        with Server(f"http://127.0.0.1:{port}", command) as session:
            yield session
        assert command.interrupt().code == 0


@pytest.fixture
def page(browser, server):
    with opened(browser, server.address) as page:
        yield page
