"""Two DDP workers on a started cluster, with shards, checkpoints and artifacts on S3."""

import io
import json
import time

import pandas as pd
import pytest

import kallos
from cluster import registry
from tests.support.commands import eventually

pytestmark = pytest.mark.ray
EPOCHS = 6


@pytest.fixture(scope="module")
def data(team, small_table):
    summary = team.run("ingest", small_table, "--out", "s3://kallos/sets/small", "--json").json
    assert summary["splits"] == {"train": 64, "val": 25, "test": 12}
    return summary["data_set"]


def train(data, name, *more):
    settings = ("--set", f"train.epochs={EPOCHS}", "--set", "train.patience=null", *more)
    return "train", "nima-tiny", "--data", data, "--name", name, "--workers", 2, *settings


def scores(team, name, small_table, folder):
    assert team.run("export", name, folder / name).code == 0
    images, predictor = (
        sorted((small_table.parent / "images").iterdir()),
        kallos.load(folder / name),
    )
    return [predictor.score(image)["score"] for image in images[::10]]


def epochs_logged(team, run_id):
    return [metric.step for metric in team.registry.get_metric_history(run_id, "val/srcc")]


def committed_epoch(team, name):
    """Of the newest checkpoint that Ray Train has recorded."""
    prefix = f"storage/runs/{name}/only/checkpoints/"
    found = team.read(prefix + "checkpoint_manager_snapshot.json")
    latest = json.loads(found)["latest_checkpoint_result"] if found else None
    return latest["metrics"].get("epoch", EPOCHS) if latest else 0


@pytest.fixture(scope="module")
def uninterrupted(team, data):
    return team.run(*train(data, "steady", "--run", "only", "--json")).json


def test_it_trains_from_s3_and_evaluation_drops_no_row(team, uninterrupted):
    assert uninterrupted["metrics"]["rows"] == 25
    assert epochs_logged(team, uninterrupted["run_id"]) == [*range(1, EPOCHS + 1)]
    kept = [key for key in team.keys("storage/runs/steady/") if key.endswith("best.safetensors")]
    assert len(kept) == 1
    assert any(key.endswith("weights.safetensors") for key in team.keys("storage/artifacts/steady"))


def test_a_finished_run_is_not_repeated_and_a_changed_one_is_refused(team, data, uninterrupted):
    assert team.run(*train(data, "steady", "--run", "only", "--json")).json == uninterrupted
    refused = team.run(*train(data, "steady", "--run", "only", "--set", "train.seed=1"))
    assert (refused.code, "train.seed changed from 0 to 1" in refused.err) == (2, True)
    assert len(team.versions_of("steady")) == len(team.runs_of("steady")) == 1


def test_a_closed_form_fit_gives_the_same_model_on_the_cluster_and_without(
    team, data, small_table, cli, home, tmp_path
):
    arguments = ("train", "quick-tiny", "--data", small_table, "--name", "alike", "--json")
    here, there = cli(*arguments).json, team.run(*arguments).json
    assert there["metrics"] == pytest.approx(here["metrics"], abs=1e-4)
    images, local = sorted((small_table.parent / "images").iterdir()), registry.bundle_of("alike")
    expected = [reply["score"] for reply in map(kallos.load(local).score, images[::10])]
    assert scores(team, "alike", small_table, tmp_path) == pytest.approx(expected, abs=1e-3)


def test_too_few_cpus_get_a_message_and_no_hang(team, data):
    refused = team.run("train", "nima-tiny", "--data", data, "--name", "wide", "--workers", 16)
    assert (refused.code, "needs 17 CPUs, and the cluster has 8" in refused.err) == (2, True)


def test_a_killed_worker_and_an_interrupted_driver_cost_no_checkpointed_epoch(
    team, data, uninterrupted, small_table, tmp_path
):
    arguments = train(data, "shaken", "--run", "only", "--json")
    with team.start(*arguments) as first:
        eventually(lambda: committed_epoch(team, "shaken") >= 1, 300, lambda: first.err)
        before_kill = committed_epoch(team, "shaken")
        team.ray.running.titled("ray::RayTrainWorker")[0].kill()
        first.wait_for("Resumed from the checkpoint")
        eventually(lambda: committed_epoch(team, "shaken") > before_kill + 1, 300)
        assert first.interrupt().code == 130
    before_resuming = committed_epoch(team, "shaken")
    assert before_resuming < EPOCHS
    assert [run.info.status for run in team.runs_of("shaken")] == ["KILLED"]

    second = team.run(*arguments)
    repeated = [epoch for epoch in range(1, EPOCHS + 1) if f"Epoch {epoch}/" in second.err]
    assert repeated == [*range(before_resuming + 1, EPOCHS + 1)]
    assert epochs_logged(team, second.json["run_id"]).count(before_kill) == 1
    assert [run.info.status for run in team.runs_of("shaken")] == ["FINISHED"]
    assert len(team.versions_of("shaken")) == 1
    expected = scores(team, "steady", small_table, tmp_path)
    assert scores(team, "shaken", small_table, tmp_path) == pytest.approx(expected, abs=0.01)


def test_an_outage_of_s3_and_mlflow_ends_no_run_and_loses_no_figure(team, data):
    arguments = ("--data", data, "--name", "patient", "--set", "train.retries=0", "--json")
    with team.start("train", "nima-tiny", *arguments, "--set", "train.patience=null") as command:
        command.wait_for("Epoch 2/")
        with team.mlflow.down(), team.s3.down():
            time.sleep(5)
        trained = command.finish().json
    assert sorted(epochs_logged(team, trained["run_id"])) == [*range(1, 9)]
    assert trained["champion"]


def test_batch_scoring_from_s3_on_model_actors_resumes(team, zoo):
    files = sorted((zoo.folder / "photos" / "images").iterdir())[:70]
    for file in files[:-1]:
        team.write(f"inbox/{file.name}", file.read_bytes())
    team.write("inbox/broken.jpg", b"no image")
    arguments = ("score", zoo.bundle("quick-tiny"), "s3://kallos/inbox", "--json")
    arguments += ("--out", "s3://kallos/scores.parquet")
    first = team.run(*arguments)
    assert (first.code, len(first.lines)) == (3, 70), first.err
    assert [line["image"] for line in first.lines if "error" in line] == [
        "s3://kallos/inbox/broken.jpg"
    ]
    alone = kallos.load(zoo.bundle("quick-tiny")).score(files[0])["score"]
    assert first.lines[0]["score"] == pytest.approx(alone, abs=1e-3)

    team.write(f"inbox/{files[-1].name}", files[-1].read_bytes())
    assert "Scoring 2 of 71" in team.run(*arguments).err
    table = pd.read_parquet(io.BytesIO(team.read("scores.parquet")))
    assert (len(table), table["score"].count()) == (71, 70)
