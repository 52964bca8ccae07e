import numpy as np
import pytest

from benchmarks import paintings
from kallos.synthetic.paintings import write_paintings


def test_the_probe_predicts_each_row_from_the_others():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 40))
    scores = np.stack([features[:, :3].sum(axis=1), rng.normal(size=80)], axis=1)
    predicted, rank = paintings.linear_probe(features, scores)
    signal, noise = (np.corrcoef(*pair)[0, 1] for pair in zip(predicted.T, scores.T, strict=True))
    assert signal > 0.99
    assert noise < 0.2
    assert paintings.linear_probe(features[:, :2].repeat(20, axis=1), scores)[1] < 2.01 < rank


@pytest.mark.slow
def test_the_study_probes_as_it_trains_and_tests_each_painting_once(tmp_path, home, capsys):
    study = paintings.Study(write_paintings(tmp_path / "drawn", 80), tmp_path, seed=0)
    convmae = paintings.pretrain(study, {"train.epochs": 3})
    lines = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert [line[0] for line in lines[2:]] == ["| 0", "| 5", "| 10", "| 15"]

    values = {"model.encoder": str(convmae), "model.image_size": 32, "train.epochs": 1}
    rows = paintings.out_of_fold(study, list(study.folds()), "aacp-tiny", values)
    assert len(rows["key"]) == len(set(rows["key"])) == 80
