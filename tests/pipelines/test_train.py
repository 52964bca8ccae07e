"""`kallos train` for a task that is fitted in closed form."""

import json
import subprocess
import sys

import pytest
import torch

from cluster import registry
from cluster.executor import Executor
from kallos import bundle
from pipelines.ingest import writing
from pipelines.ingest.job import Source, open_data
from tests.support.local import rows_of
from tests.support.models import RANDOM_QUICK


def test_training_and_evaluating_import_no_ray_and_share_their_features(small_table, home):
    program = (
        "import contextlib, json, sys\n"
        "from pipelines.cli import main\n"
        "for arguments in json.loads(sys.argv[1]):\n"
        "    with contextlib.suppress(SystemExit): main(arguments)\n"
        "assert 'ray' not in sys.modules"
    )
    data = ["--data", str(small_table), "--json"]
    commands = [
        ["train", *RANDOM_QUICK, "--name", "m", *data],
        ["evaluate", "m", "--split=val", *data],
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, json.dumps(commands)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    trained, evaluated = map(json.loads, done.stdout.splitlines())
    assert evaluated["metrics"]["mae"] == pytest.approx(trained["metrics"]["mae"])
    # The encoder is one of timm's, whose description must hash the same once it is saved.
    assert done.stderr.count("Computing features") == 1


def test_the_loops_settings_and_workers_change_nothing(cli, small_table, home):
    loop = ("--set", "train.learning_rate=0.1", "--set", "train.epochs=3", "--workers", 2)
    for name, options in ("plain", ()), ("pushed", loop):
        assert (
            cli("train", *RANDOM_QUICK, "--data", small_table, "--name", name, *options).code == 0
        )
    plain, pushed = (bundle.load_task(registry.bundle_of(name)) for name in ("plain", "pushed"))
    torch.testing.assert_close(pushed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert pushed.margins == plain.margins


def test_two_commands_on_one_new_table_both_keep_their_shards(small_table, home, monkeypatch):
    opened, rejected_csv = [], writing.rejected_csv

    def overtaken(*arguments):
        """The other command ingests the whole table just before this one writes its manifest."""
        monkeypatch.setattr(writing, "rejected_csv", rejected_csv)
        opened.append(open_data(Source(str(small_table)), Executor()))
        return rejected_csv(*arguments)

    monkeypatch.setattr(writing, "rejected_csv", overtaken)
    opened.append(open_data(Source(str(small_table)), Executor()))
    assert [len(rows_of(dataset)) for dataset in opened] == [101, 101]
