import socket

import pytest
from mlflow.entities import Metric

from cluster import environment, tracking


def logged(run):
    return tracking.client().get_run(run.id).data.metrics


def test_every_attribute_is_logged_whatever_its_name(home):
    names = ["light/", "/dark", "a//b", "..", "50%", "x" * 250, "x" * 251, "光"]
    run = tracking.Run.create("photos", "first")
    run.log_metrics({"val": {name: {"srcc": number} for number, name in enumerate(names)}})
    run.log_metrics({"loss": 99})
    assert sorted(logged(run).values()) == [*range(len(names)), 99]


def test_what_mlflow_rejects_does_not_hold_up_what_follows(home):
    run = tracking.Run.create("photos", "first")
    run._unsent.append(Metric("bad?", 1, 0, 0))
    run.log_metrics({})
    run.log_metrics({"loss": 2})
    assert logged(run) == {"loss": 2}


@pytest.mark.parametrize(
    ("uri", "is_shared", "is_server"),
    [
        ("sqlite:///runs.db", False, False),
        ("postgresql://mlflow@postgres/mlflow", True, False),
        ("https://mlflow", True, True),
    ],
)
def test_a_database_is_shared_but_is_no_server(monkeypatch, uri, is_shared, is_server):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert environment.is_tracking_shared() == is_shared
    assert environment.has_tracking_server() == is_server


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("postgresql+psycopg://ann:secret@127.0.0.1:{port}/mlflow", "refused"),
        ("postgres://ann:secret@127.0.0.1:{port}/mlflow", "postgresql://"),
        ("mysql+pymysql://ann:secret@127.0.0.1:{port}/mlflow", "pymysql"),
        ("http://ann:secret@127.0.0.1:{port}", "cannot be reached"),
        ("sqlite:///{folder}", "unable to open"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
    ],
)
def test_a_store_that_cannot_be_opened_gets_one_message(cli, home, monkeypatch, uri, cause):
    (home / "notes.txt").write_text("Not SQLite. " * 20)
    # A port that is bound and does not listen refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = uri.format(port=closed.getsockname()[1], folder=home)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        refused = cli("models")
    (message,) = refused.err.splitlines()
    assert (refused.code, cause in message, "secret" in message) == (2, True, False)
