"""With no settings: Ray, MLflow and storage start by themselves, and stop."""

import contextlib
import os
import signal

import psutil
import pytest

import kallos
from cluster import tracking
from serving.access import is_loopback
from tests.support.commands import assert_all_end, start_kallos

pytestmark = pytest.mark.ray


def listeners(command):
    """The addresses that the command and its children listen on, with each one's title."""
    found = set()
    for process in command.descendants():
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline()[:1])
            sockets = process.net_connections()
            found |= {(s.laddr.ip, title) for s in sockets if s.status == psutil.CONN_LISTEN}
    return found


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """A user's folder, which holds an unrelated training.py."""
    folder = tmp_path_factory.mktemp("laptop")
    (folder / "training.py").write_text("raise SystemExit('the wrong training.py')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KALLOS_HOME", str(folder / "home"))
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def trained(laptop, small_table):
    arguments = ("nima-tiny", "--data", os.path.relpath(small_table), "--name", "photos")
    with start_kallos("train", *arguments, "--workers", 2, "--json") as command:
        heard, processes = set(), set()
        while command.process.poll() is None:
            heard |= listeners(command)
            processes |= set(command.descendants())
            with contextlib.suppress(Exception):
                command.process.wait(2)
        assert_all_end(processes)
        return command.finish(), heard


def test_a_table_becomes_the_champion_and_only_json_is_printed(trained):
    outcome, _ = trained
    assert (outcome.json["version"], outcome.json["champion"]) == ("1", True)
    assert outcome.json["metrics"]["srcc"] > 0.4
    # Two workers share 25 val rows.
    assert outcome.json["metrics"]["rows"] == 25
    assert len(outcome.err.splitlines()) < 20


def test_training_listens_on_loopback_alone(trained):
    _, heard = trained
    assert any("RayTrainWorker" in title for _, title in heard)
    assert [(host, title) for host, title in heard if not is_loopback(host)] == []


def test_the_run_is_in_mlflow(trained):
    run_id, client = trained[0].json["run_id"], tracking.client()
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert {"train/loss", "val/srcc"} <= set(run.data.metrics)
    assert run.data.params["model/encoder"] == "timm/resnet18.a1_in1k"
    assert len(run.data.params["data_fingerprint"]) == 64
    assert {"recipe.yaml", "model", "plots"} <= {f.path for f in client.list_artifacts(run_id)}


def test_python_mlflow_the_command_line_and_an_export_agree(trained, small_table, cli):
    import mlflow

    image = min((small_table.parent / "images").iterdir())
    (line,) = cli("score", "photos", image, "--json").lines
    assert (line.pop("image"), line["model"], line["version"]) == (str(image), "photos", "1")
    assert cli("export", "photos/1", "exported").code == 0
    assert kallos.load("exported").score(image) == line
    flavour = mlflow.pyfunc.load_model("models:/photos@champion")
    assert flavour.predict({"image": [str(image), image.read_bytes()]}) == [line, line]
    assert cli("export", "photos", "exported").code == 2
    assert cli("models", "--json").json[0]["aliases"] == ["champion"]


def test_evaluate_covers_every_unseen_row_and_writes_a_report(trained, small_table, laptop, cli):
    arguments = ("--data", small_table, "--split", "all", "--report", "report.html", "--json")
    summary = cli("evaluate", "photos", *arguments).json
    assert (summary["rows"], summary["seen_in_training"]) == (37, 64)
    assert "Largest misses" in (laptop / "report.html").read_text()


def test_sigterm_stops_ray_and_ends_the_run(trained, small_table):
    arguments = ("--data", small_table, "--name", "long", "--set", "train.epochs=1000")
    with start_kallos("train", "nima-tiny", *arguments, "--set", "train.patience=null") as command:
        command.wait_for("Epoch 1/")
        processes = command.descendants()
        command.process.send_signal(signal.SIGTERM)
        # Kubernetes waits this long before it kills.
        assert command.finish(30).code == 130
        assert_all_end(processes)
    client = tracking.client()
    (run,) = client.search_runs([client.get_experiment_by_name("long").experiment_id])
    assert run.info.status == "KILLED"
