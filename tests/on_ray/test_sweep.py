import pytest
import torch
import yaml

from cluster import registry, tracking
from kallos import bundle
from tests.support.commands import eventually, start_kallos
from tests.support.local import register

pytestmark = pytest.mark.ray


def test_asha_stops_a_bad_trial_one_fails_alone_and_an_interrupted_sweep_resumes(
    team, zoo, tmp_path
):
    # Three workers a trial and its driver take four of the eight CPUs, so trials run one by one,
    # and none after the second could start unless the stopped one's CPUs came back.
    sweep = {
        "recipe": "textcnn-tiny",
        "set": {"train.epochs": 12, "train.batch_size": 66, "train.patience": None},
        "space": {"train.learning_rate": {"grid": [2e-3, 0, 1e30, 3e-3]}},
        "asha": {"grace_epochs": 2, "reduction": 100},
    }
    (file := tmp_path / "rates.yaml").write_text(yaml.safe_dump(sweep))
    data = ("--data", zoo.photos.location.uri, "--name", "swept", "--workers", 3)
    arguments = ("sweep", file, *data, "--run", "only", "--json")

    with team.start(*arguments) as first:
        first.wait_for("Trial 3 failed", 600)
        eventually(lambda: len(team.runs_of("swept")) == 5)
        assert first.interrupt().code == 130
    assert "RUNNING" not in {run.info.status for run in team.runs_of("swept")}
    second = team.run(*arguments)
    swept, trials = second.json, {trial["number"]: trial for trial in second.json["trials"]}

    assert [f"Trial {number}/4" in second.err for number in (1, 2, 4)] == [False, False, True]
    assert [trials[number]["status"] for number in (1, 2, 3)] == ["finished", "stopped", "failed"]
    assert "not finite" in trials[3]["error"]
    runs = {run.info.run_id: run for run in team.runs_of("swept")}
    children = [runs.pop(trials[number]["run_id"]) for number in (1, 2, 3, 4)]
    assert [run.info.status for run in children[:3]] == ["FINISHED", "KILLED", "FAILED"]
    assert (
        {run.data.tags["mlflow.parentRunId"] for run in children} == set(runs) == {swept["run_id"]}
    )
    assert len(team.registry.get_metric_history(trials[2]["run_id"], "val/srcc")) < 12

    (version,), best = team.versions_of("swept"), swept["trials"][0]
    assert (version.run_id, swept["champion"]) == (best["run_id"], True)
    assert swept["metrics"]["srcc"] == best["metrics"]["srcc"] > trials[2]["metrics"]["srcc"]
    assert team.read(swept["plot"].removeprefix("s3://kallos/")).startswith(b"\x89PNG")


def test_trials_with_one_worker_go_on_in_the_process_of_one_that_stopped_or_failed(
    zoo, home, tmp_path
):
    # Two run at once, so the third is judged against one that has ended.
    sweep = {
        "recipe": "textcnn-tiny",
        "set": {"train.epochs": 4, "train.batch_size": 32, "train.patience": None},
        "space": {"train.learning_rate": {"grid": [2e-3, 2e-3, 0, 0, 1e30, 2e-3]}},
        "asha": {"grace_epochs": 2, "reduction": 100},
    }
    (file := tmp_path / "rates.yaml").write_text(yaml.safe_dump(sweep))
    data = ("--data", zoo.photos.location.uri, "--name", "swept", "--json")
    with start_kallos("sweep", file, *data) as command:
        swept = command.finish().json
    trials = sorted(swept["trials"], key=lambda trial: trial["number"])
    statuses = [trial["status"] for trial in trials]
    assert statuses == ["finished", "finished", "stopped", "stopped", "failed", "finished"]
    assert "not finite" in trials[4]["error"]
    # What a process ran before leaves no trace.
    assert trials[5]["metrics"] == trials[0]["metrics"] == swept["metrics"]
    assert len(tracking.client().get_metric_history(trials[2]["run_id"], "val/srcc")) == 2


def test_a_sweep_keeps_its_encoder_when_that_champion_changes(toys, home, tmp_path):
    names = ("convmae-tiny", "convmae-adapt-tiny")
    first, second = (register(toys.bundle(name), "encoder", tmp_path) for name in names)
    registry.crown(first)
    sweep = {"recipe": "quick-tiny", "space": {"model.stages": {"grid": [[1], [2, 3]]}}}
    (file := tmp_path / "stages.yaml").write_text(yaml.safe_dump(sweep))
    options = ("--name", "swept", "--set", "model.encoder=encoder", "--json")
    with start_kallos("sweep", file, "--data", toys.paintings.location, *options) as command:
        command.wait_for("Running 2 trials")
        registry.crown(second)
        swept = command.finish().json
    assert [trial["status"] for trial in swept["trials"]] == ["finished"] * 2
    registered = registry.bundle_of("swept")
    cross_validated = bundle.read_card(registered).provenance["metrics"]["cv"]
    assert cross_validated["mae"] == pytest.approx(swept["trials"][0]["metrics"]["mae"])
    torch.testing.assert_close(
        bundle.load_task(registered).encoder.network.state_dict(),
        bundle.load_task(first.bundle()).encoder.state_dict(),
    )
