"""What a command does where `ray job submit` has set its variables."""

import pytest
import typer
import yaml

from cluster import environment
from pipelines.cli.guard import guarded


@pytest.fixture(autouse=True)
def submitted(home, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        "ingest ratings.csv --out set",
        "expand --count 8 --out paintings",
        "score photos a.png --out scores.csv",
        "caption photos a.png --attention maps",
        "export photos bundle",
        "explain photos a.png --out heat.png",
        "evaluate photos --data set --report report.html",
    ],
)
def test_a_relative_output_is_refused(cli, arguments):
    refused = cli(*arguments.split())
    assert (refused.code, "does not outlast the job" in refused.err) == (2, True)


@pytest.mark.parametrize(
    "step",
    [
        {"ingest": {"source": "synthetic:photos", "out": "set"}},
        {"expand": {"count": 8, "out": "paintings"}},
        {"score": {"model": "m", "paths": ["a.png"], "out": "scores.csv"}},
        {"evaluate": {"model": "m", "data": "set", "report": "report.html"}},
    ],
)
def test_a_steps_relative_output_is_refused_before_any_step_runs(cli, tmp_path, step):
    (tmp_path / "steps.yaml").write_text(yaml.safe_dump({"steps": {"only": step}}))
    refused = cli("pipeline", "steps.yaml")
    assert (refused.code, "does not outlast the job" in refused.err) == (2, True)


def fail(capfd):
    def train():
        raise KeyError("the cause")

    with pytest.raises(typer.Exit):
        guarded(train)()
    return capfd.readouterr().err


def test_the_log_of_a_failure_is_kept_in_storage(capfd):
    said = fail(capfd)
    (log,) = (environment.storage() / "logs").files()
    assert f"The details are in {log}" in said


def test_without_storage_the_log_is_shown(capfd, monkeypatch):
    monkeypatch.setenv("KALLOS_STORAGE", "s3://kallos/unreachable")
    assert "The details are above." in fail(capfd)
