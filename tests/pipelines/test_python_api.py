import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kallos
from cluster.executor import Executor
from kallos.errors import Refusal
from pipelines.ingest.job import Source, open_data
from pipelines.python_api.sources import as_source
from tests.support.commands import Background, assert_all_end
from tests.support.guides import write_shoot
from tests.support.models import RANDOM_ENCODER
from tests.support.network import private_network

NOTEBOOK = """
import json, os, signal, sys
import pandas as pd
import ray  # Before Kallos could set what Ray reads when it is imported.

def state():
    return dict(os.environ), os.getcwd(), [signal.getsignal(n) for n in signal.valid_signals()]

before = state()
import kallos

table, settings = pd.read_csv(sys.argv[1], dtype=str), json.loads(sys.argv[2])
trained = kallos.train(table, "photos", "nima-tiny", settings=settings)
measured = kallos.evaluate("photos", table, split="all")
assert state() == before, set(state()[0].items()) ^ set(before[0].items())
kallos.load("photos")
assert "mlflow" not in sys.modules and not ray.is_initialized()
print(type(trained).__name__, trained.version, type(measured).__name__, measured.rows)
"""
LONG_JOB = """
import subprocess
from pipelines.python_api.process import call
call(subprocess.run, ["sh", "-c", "echo started; exec sleep 100"])
"""


def ingested(data, **options):
    with as_source(data, options) as given, Executor() as executor:
        return open_data(Source(*given), executor)


@pytest.fixture
def table(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pd.read_csv(write_shoot(tmp_path))


def test_a_data_frame_gives_the_data_set_that_its_file_does(table, tmp_path):
    wanted = ingested(tmp_path / "ratings.csv", scale=[1, 10]).manifest
    files = table["image"].map(Path)
    for frame, options in (
        (table, {}),
        (table.set_index("image"), {}),
        (table.assign(image=files).set_axis(np.arange(len(table)) // 2), {}),
        (table.assign(image=files.map(Path.read_bytes)), {}),
        (table.assign(image=[file.name for file in files]), {"images": Path("shoot")}),
        (table.rename(columns={"image": 0}), {"columns": {"image": 0}, "target": "score"}),
    ):
        assert ingested(frame, scale=(1, 10), **options).manifest.fingerprint == wanted.fingerprint
    opened = table.assign(image=[Image.open(file) for file in files])
    assert ingested(opened).manifest.splits == wanted.splits


def test_blank_and_mistyped_cells_cost_only_their_rows(table):
    table["score"] = [None, np.nan, "good", *table["score"][3:]]
    assert sum(ingested(table).manifest.splits.values()) == len(table) - 3


def test_mistakes_are_named(table):
    with pytest.raises(TypeError, match="no option scales"):
        kallos.train(table, "photos", scales=(1, 10))
    with pytest.raises(TypeError, match="DataFrame or a path, and not list"):
        kallos.evaluate("photos", [])
    with pytest.raises(Refusal, match="more than one column named 'score'"):
        kallos.train(pd.concat([table, table["score"]], axis=1), "photos")
    with pytest.raises(Refusal, match="split is train, val, test or all"):
        kallos.evaluate("photos", table, split="validation")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_caller(how):
    with Background(sys.executable, "-c", LONG_JOB) as notebook:
        notebook.wait_for("started", 60)
        processes = notebook.descendants()
        assert len(processes) == 2
        notebook.process.send_signal(how)
        assert_all_end(processes)


@pytest.mark.ray
def test_training_on_ray_leaves_a_notebook_as_it_was(home, small_table, tmp_path):
    rows = pd.read_json(small_table, lines=True)
    rows.to_csv(table := tmp_path / "ratings.csv", index=False)
    settings = json.dumps(RANDOM_ENCODER | {"train.epochs": 1})
    # What the suite sets for the libraries, Kallos must set for its own process alone.
    theirs = ("RAY_", "MLFLOW_", "HF_HUB_DISABLE", "ORT_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    with private_network(tmp_path, ["nobody"]) as network:
        command = (sys.executable, "-c", NOTEBOOK, table, settings)
        done = network.run(*command, environment=variables, cwd=small_table.parent)
    assert done.out.split() == ["Trained", "1", "Evaluated", "37"], done.err
    assert "Starting Ray on this machine" in done.err
