import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import kallos
from kallos import bundle
from kallos.compute.onnx_runtime import open_session
from kallos.compute.onnx_svd import left_singular_vectors
from kallos.data.rows import stack
from tests.support.models import SCORERS
from tests.support.pictures import tinted

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.slow
@pytest.mark.parametrize("recipe", SCORERS)
def test_a_scorer_is_one_file_or_is_refused_with_the_reason(cli, toys, tmp_path, recipe):
    done = cli("export", toys.bundle(recipe), file := tmp_path / "model.onnx")
    predictor = kallos.load(toys.bundle(recipe))
    preprocessing, scorer = predictor.card.preprocessing, predictor.scorer
    if preprocessing.cleaning or len(set(preprocessing.views.values())) > 1:
        reason = "it reads comments" if preprocessing.cleaning else "one square cannot give"
        assert (done.code, reason in done.err, file.exists()) == (2, True, False)
        return
    assert done.code == 0, done.err
    session = open_session(file.read_bytes())
    about, (given,) = session.get_modelmeta().custom_metadata_map, session.get_inputs()
    size = int(about["size"])
    assert (given.name, given.type, given.shape) == (
        "pixels",
        "tensor(uint8)",
        ["N", size, size, 3],
    )

    rows = stack([predictor.prepare(tinted(number)[0]) for number in range(5)])
    with torch.no_grad():
        wanted = scorer.predict(scorer.collate(rows))["predicted_scores"]
    scores, *attributes = session.run(None, {"pixels": rows[next(iter(preprocessing.views))]})
    # A toy's scores lie so close together that 0.01 would let anything pass.
    tolerance = min(0.01, 2e-6 + np.ptp(wanted, axis=0).max() / 20)
    assert scores == pytest.approx(wanted.mean(axis=1), abs=tolerance)
    if scorer.target.kind == "attributes":
        assert attributes[0] == pytest.approx(wanted, abs=tolerance)
        assert json.loads(about["attributes"]) == list(scorer.target.names)


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["format-1/quick", "format-1/aacp", "format-2/quick"])
def test_an_earlier_bundle_exports(cli, tmp_path, stored):
    done = cli("export", FIXTURES / stored, tmp_path / "model.onnx")
    assert done.code == 0, done.err


@pytest.mark.slow
def test_a_file_that_would_score_otherwise_than_the_model_is_not_written(cli, telltale, tmp_path):
    done = cli("export", telltale, tmp_path / "model.onnx")
    assert (done.code, "differs from the model's" in done.err) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_only_an_earlier_export_is_replaced(cli, toys, tmp_path):
    folder, file = toys.bundle("quick-tiny"), tmp_path / "model.onnx"
    assert [cli("export", folder, file).code for _ in range(2)] == [0, 0]
    shutil.copy(theirs := FIXTURES / "format-2/quick/graphs/encoder.onnx", file)
    assert "would replace" in cli("export", folder, file).err
    assert file.read_bytes() == theirs.read_bytes()


def test_a_folder_gets_the_bundle_and_a_captioner_no_file(cli, toys, tmp_path):
    folder = toys.bundle("captioner-tiny")
    assert "gives no scores" in cli("export", folder, tmp_path / "model.onnx").err
    assert cli("export", folder, tmp_path / "copy").code == 0
    assert bundle.digest(tmp_path / "copy") == bundle.digest(folder)


@pytest.mark.parametrize("rank", [0, 1, 3, 40])
def test_products_alone_give_the_reconstruction_that_an_svd_does(rank):
    seeded = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
    matrices = torch.randn(4, 40, rank, **seeded) @ torch.randn(4, rank, 60, **seeded)
    ours, theirs = left_singular_vectors(matrices, 8), torch.linalg.svd(matrices).U[:, :, :8]
    torch.testing.assert_close(ours @ ours.mT @ matrices, theirs @ theirs.mT @ matrices)
