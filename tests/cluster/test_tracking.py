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
