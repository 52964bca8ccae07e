import numpy as np
import torch

from tests.support.local import read_rows
from training.preparation import prepare
from training.recipe import load_recipe


def test_features_are_computed_once_an_image_and_keyed_by_the_weights(zoo, home, capfd):
    def features(*splits, change=None, **model):
        task = prepare(load_recipe("quick-tiny", {"model": model}), zoo.photos).task
        if change:
            with torch.no_grad():
                next(task.encoder.parameters()).mul_(change)
        capfd.readouterr()
        return read_rows(task, zoo.photos.select(*splits))["features"], capfd.readouterr().err

    val, test = (zoo.photos.manifest.splits[split] for split in ("val", "test"))
    first, said = features("val")
    assert f"Computing features for {val} images" in said
    again, said = features("val", stages=[4])
    assert ("Reusing" in said, np.array_equal(again, first)) == (True, True)
    assert f"for {test} images" in features("val", "test")[1]
    for other in (features("val", change=2), features("val", image_size=64)):
        assert ("Computing" in other[1], np.allclose(other[0], first)) == (True, False)
