import numpy as np
import torch

from tests.support.local import prepared, read_rows
from tests.support.models import RANDOM_ENCODER


def test_features_are_computed_once_an_image_and_keyed_by_the_weights(toys, home, capfd):
    def features(*splits, change=None, **model):
        task = prepared("quick-tiny", toys.photos, RANDOM_ENCODER | {"model": model}).task
        if change:
            with torch.no_grad():
                next(task.encoder.parameters()).mul_(change)
        capfd.readouterr()
        return read_rows(task, toys.photos.select(*splits))["features"], capfd.readouterr().err

    val, test = (toys.photos.manifest.splits[split] for split in ("val", "test"))
    first, said = features("val")
    assert f"Computing features for {val} images" in said
    again, said = features("val", stages=[4])
    assert ("Reusing" in said, np.array_equal(again, first)) == (True, True)
    assert f"for {test} images" in features("val", "test")[1]
    for other in (features("val", change=-1), features("val", image_size=96)):
        assert ("Computing" in other[1], np.allclose(other[0], first)) == (True, False)
