import json
import shutil
from pathlib import Path

import pytest
import requests

from pipelines.jobs.serve import free_port
from tests.support.commands import Background, program

pytestmark = pytest.mark.ray
PROJECT = Path(__file__).parents[2]


def test_a_submitted_pipeline_runs_the_submitted_code_to_a_served_champion(team, zoo, tmp_path):
    for package in ("kallos", "cluster", "training", "serving", "pipelines"):
        shutil.copytree(PROJECT / package, tmp_path / package, ignore=lambda *_: ["__pycache__"])
    # Marks that only the submitted copy has: in the driver, in a Train worker, and in a replica.
    for file, old, new in [
        ("pipelines/workflow/pipeline.py", 'f"Step {number}', 'f"Submitted step {number}'),
        ("training/loop.py", '{"train": {"loss"', '{"train": {"submitted": 1, "loss"'),
        (
            "kallos/predictor.py",
            "name, version = self.card.name,",
            "name, version = self.card.name.upper(),",
        ),
    ]:
        text = (tmp_path / file).read_text()
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new))
    port = free_port()

    def submit(environment):
        job = ("python", "-m", "pipelines", "pipeline", "paintings", "--tiny", "--json")
        job += ("--set", f"port={port}", "--set", "train.epochs=2")
        ray = (program("ray"), "job", "submit", "--address", team.ray.address, "--working-dir", ".")
        environment = {name: value for name, value in environment.items() if name != "RAY_ADDRESS"}
        with Background(*ray, "--", *job, environment=environment, cwd=tmp_path) as submission:
            return submission.finish()

    def steps_of(outcome):
        assert outcome.code == 0, outcome.out + outcome.err
        (line,) = (line for line in outcome.out.splitlines() if line.startswith('{"steps"'))
        return json.loads(line)["steps"]

    assert submit(team.environment | {"RAY_AUTH_TOKEN": "0" * 64}).code != 0
    try:
        first = submit(team.environment)
        steps = steps_of(first)
        assert "Submitted step 7/7" in first.out
        assert team.registry.get_run(steps["aacp"]["run_id"]).data.metrics["train/submitted"] == 1
        assert steps["aacp"]["champion"]

        route = f"http://127.0.0.1:{port}/v1/models/paintings-tiny/score"
        reply = requests.post(
            route, data=zoo.image_for("aacp-tiny").read_bytes(), timeout=60
        ).json()
        assert (reply["model"], reply["version"], len(reply["attributes"])) == (
            "PAINTINGS-TINY",
            "1",
            8,
        )

        again = steps_of(submit(team.environment))
        assert [name for name, step in again.items() if not step.get("skipped")] == ["service"]
        assert len(team.versions_of("paintings-tiny")) == 1
    finally:
        shutdown = (program("serve"), "shutdown", "--yes", "--address", team.ray.address)
        with Background(*shutdown, environment=team.environment) as command:
            command.finish()
