"""The guard around a small app, called in this process."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from serving.access import AccessGuard, digest_of


def status(headers=(), key=None, caller="127.0.0.1", path="/data"):
    app = FastAPI()
    app.get("/{path:path}")(lambda path: path)
    app.add_middleware(AccessGuard, key_digest=key and digest_of(key), public=["/", "/page/*"])
    client = TestClient(app, "http://127.0.0.1:8000", client=(caller, 1))
    return client.get(path, headers=dict(headers)).status_code


def test_without_a_key_only_this_machine_is_answered():
    assert {status(caller=host) for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1")} == {200}
    assert status({"Authorization": "Bearer anything"}, caller="192.0.2.1") == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "LOCALHOST"},
        {"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
    ],
    ids=str,
)
def test_its_own_page_is_answered_also_through_a_tunnel(headers):
    assert status(headers) == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example:8000", "Origin": "http://site.example:8000"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[broken"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_site_needs_the_key(headers):
    assert status(headers) == 403
    assert status(headers, key="secret") == 401
    assert status(headers | {"Authorization": "Bearer secret"}, "secret", "192.0.2.1") == 200


def test_only_the_public_paths_are_open():
    paths = ["/", "/page/main.js", "/pages", "/data"]
    assert [status(key="secret", path=path) for path in paths] == [200, 200, 401, 401]
