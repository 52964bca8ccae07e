"""A registered version through MLflow: in Python, and behind the application that it serves."""

import ast
import base64
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from mlflow.pyfunc import scoring_server
from packaging.utils import canonicalize_name

import kallos
from tests.support.guides import write_shoot
from tests.support.local import ingest, register

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.slow


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


def scores(predictions):
    return [prediction["score"] for prediction in predictions]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pyfunc")


@pytest.fixture(scope="module")
def by_redness(toys, folder):
    dataset = ingest(write_shoot(folder), folder / "set")
    return toys.untrained("quick-tiny", dataset=dataset).save(folder / "redness", "redness")


@pytest.fixture(scope="module")
def stored(toys, by_redness, folder, empty_registry):
    """MLflow's folder for a version of each recipe."""
    shutil.copy(empty_registry, folder)
    bundles = {"quick-tiny": by_redness, "mmmb-tiny": toys.bundle("mmmb-tiny")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KALLOS_HOME", str(folder))
        return {name: Path(register(bundles[name], name, folder).source) for name in bundles}


@pytest.fixture(scope="module")
def model(stored):
    return mlflow.pyfunc.load_model(stored["quick-tiny"])


@pytest.fixture(scope="module")
def files(by_redness, folder):
    return [folder / "shoot" / f"{number}.jpg" for number in (0, 3)]


@pytest.fixture(scope="module")
def expected(by_redness, files):
    first, second = scores(map(kallos.load(by_redness).score, files))
    assert abs(first - second) > 0.01
    return pytest.approx([first, second], abs=1e-3)


@pytest.fixture
def serve(monkeypatch):
    # MLflow's server sets a variable for good.
    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "false")

    def start(model):
        client = TestClient(scoring_server.init(model))

        def post(body, kind="application/json"):
            content = json.dumps(body) if isinstance(body, dict) else body
            return client.post("/invocations", content=content, headers={"content-type": kind})

        return post

    return start


def test_python_takes_columns_records_tables_and_lists(model, files, expected):
    texts, paths = list(map(encoded, files)), list(map(str, files))
    for given in (
        {"image_base64": texts},
        {"image": paths},
        {"image": [files[0], files[1].read_bytes()]},
        [{"image": paths[0]}, {"image_base64": texts[1]}],
        pd.DataFrame({"image_base64": texts}, index=[7, 7]),
        paths,
        np.array(texts),
    ):
        assert scores(model.predict(given)) == expected
    assert scores(model.predict({"image": path})[0] for path in paths) == expected


@pytest.mark.parametrize("column", ["image_base64", "image"])
def test_the_server_takes_every_form(model, serve, files, expected, column):
    post, texts = serve(model), list(map(encoded, files))
    records = [{column: text} for text in texts]
    for request in (
        [{"dataframe_split": {"columns": [column], "data": [[text] for text in texts]}}],
        [{"dataframe_split": {"data": [[text] for text in texts]}}],
        [{"dataframe_records": records}],
        [{"instances": records}],
        [{"instances": texts}],
        [{"inputs": {column: texts}}],
        [{"inputs": records}],
        [{"inputs": texts}],
        [pd.DataFrame(records).to_csv(index=False), "text/csv"],
        [pd.DataFrame(records).to_parquet(), scoring_server.CONTENT_TYPE_PARQUET],
    ):
        reply = post(*request)
        assert reply.status_code == 200, reply.text[-300:]
        assert scores(reply.json()["predictions"]) == expected


def test_a_bad_image_fails_alone(model, serve, files, expected):
    first, second = map(encoded, files)
    cells = [first, "not base64!", first[:1000], None, 7, f"data:image/jpeg;base64,{second}"]
    reply = serve(model)({"dataframe_records": [{"image_base64": cell} for cell in cells]})
    first, *bad, last = reply.json()["predictions"]
    assert scores([first, last]) == expected
    causes = ("base64", "truncated", "needs an image", "base64")
    assert all(cause in row["error"] for cause, row in zip(causes, bad, strict=True))


def test_a_request_without_a_known_column_is_told_the_columns(model, serve):
    reply = serve(model)({"dataframe_records": [{"picture": "abcd"}]})
    assert (reply.status_code, "image_base64" in reply.text) == (400, True)


def test_the_server_opens_no_path_and_does_not_tell_which_exist(model, serve, files):
    paths = [str(files[0]), f"{files[0]}.absent"]
    for body in ({"inputs": {"image": paths}}, {"inputs": paths}):
        there, absent = serve(model)(body).json()["predictions"]
        assert there == absent
        assert set(there) == {"error"}


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_version_loads_and_its_server_opens_no_path(version, serve, files, tmp_path):
    with tarfile.open(FIXTURES / f"format-{version}" / "home.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    earlier = mlflow.pyfunc.load_model(next(tmp_path.rglob("MLmodel")).parent)
    by_path = earlier.predict({"image": [str(files[0])]})
    post = serve(earlier)
    assert post({"dataframe_records": [{"image_base64": encoded(files[0])}]}).json() == {
        "predictions": by_path
    }
    assert post({"dataframe_records": [{"image": str(files[0])}]}).status_code == 400


def test_comments_reach_their_own_rows(stored, toys, serve, files):
    said = [values[:2] for values in toys.photos.select("train").values("comments") if values]
    said, texts = [said[0], said[1][:1]], list(map(encoded, files))
    replies = list(map(kallos.load(toys.bundle("mmmb-tiny")).score, files, said))
    wanted, used = scores(replies), [reply["comments_used"] for reply in replies]
    assert used[0] != used[1]
    model = mlflow.pyfunc.load_model(stored["mmmb-tiny"])
    one = model.predict({"image_base64": texts[0], "comments": said[0]})
    assert scores(one) == pytest.approx(wanted[:1], abs=1e-3)
    post, table = serve(model), pd.DataFrame({"image_base64": texts, "comments": said})
    for request in (
        [{"inputs": table.to_dict("list")}],
        [{"dataframe_records": table.to_dict("records")}],
        [table.assign(comments=list(map("\n".join, said))).to_csv(index=False), "text/csv"],
    ):
        predictions = post(*request).json()["predictions"]
        assert [prediction["comments_used"] for prediction in predictions] == used
        assert scores(predictions) == pytest.approx(wanted, abs=1e-3)


def test_an_unknown_rater_fails_alone(model, files):
    crowd, ann = model.predict({"image": list(map(str, files)), "rater": [None, "ann"]})
    assert ("score" in crowd, "knows no raters" in ann["error"]) == (True, True)


def test_the_signature_names_what_goes_in_and_comes_out(model):
    (prediction,) = model.predict(model.input_example)
    assert "score" in prediction
    assert {*prediction, "error"} <= set(model.metadata.get_output_schema().input_names())
    assert {"image", "image_base64"} <= set(model.metadata.get_input_schema().input_names())


def test_the_requirements_cover_every_import(stored):
    lines = (stored["quick-tiny"] / "requirements.txt").read_text().split()
    required = {canonicalize_name(line.partition("==")[0]) for line in lines}
    imported = set()
    for file in Path(kallos.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [n.name for n in node.names]
                imported |= {name.partition(".")[0] for name in names}
    # Only generating images needs diffusers, and only `load` by name and training need the rest.
    imported -= {*sys.stdlib_module_names, "kallos", "diffusers", "pipelines"}
    providers = importlib.metadata.packages_distributions()
    assert {canonicalize_name(providers[name][0]) for name in imported} <= required


def test_it_scores_where_kallos_is_not_installed(stored, files, expected, tmp_path):
    code = (
        "import importlib.util, sys, mlflow; assert not importlib.util.find_spec('kallos'); "
        "model = mlflow.pyfunc.load_model(sys.argv[1]); "
        "print([row['score'] for row in model.predict({'image': sys.argv[2:]})])"
    )
    # Without `site`, Python does not follow the file that points to an editable install.
    done = subprocess.run(
        [sys.executable, "-S", "-c", code, stored["quick-tiny"], *files],
        env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected
