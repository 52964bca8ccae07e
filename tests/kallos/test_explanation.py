import numpy as np
import pytest
from PIL import Image, ImageDraw

import kallos
from tests.support.local import Local, ingest
from tests.support.models import SCORERS

SIDE = 128
# Each attribute is the size of one spot, which lies anywhere among grey ones.
SPOTS = {"red": (220, 30, 30), "blue": (30, 30, 220)}


def spotted(seed):
    rng = np.random.default_rng(seed)
    picture, places, sizes = Image.new("RGB", (SIDE, SIDE), "white"), {}, {}
    for name, quarter in zip([*SPOTS, "grey", "grey"], rng.permutation(4), strict=True):
        places[name], sizes[name] = divmod(int(quarter), 2), rng.uniform(6, 24)
        centre = np.array(places[name][::-1]) * 64 + 32 + rng.uniform(-6, 6, 2)
        ImageDraw.Draw(picture).circle(centre.tolist(), sizes[name], SPOTS.get(name, "grey"))
    return picture, places, sizes


@pytest.fixture(scope="module")
def spot_scorer(zoo, tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("spots"), ["image,red,blue"]
    for seed in range(250):
        picture, _, sizes = spotted(seed)
        picture.save(folder / f"{seed}.png")
        lines.append(f"{seed}.png,{sizes['red']:.2f},{sizes['blue']:.2f}")
    (folder / "t.csv").write_text("\n".join(lines))
    dataset = ingest(folder / "t.csv", folder / "set", target=tuple(SPOTS))
    local = Local.of("aacp-tiny", dataset, {"model.encoder": str(zoo.bundle("convmae-tiny"))})
    local.run(folder / "checkpoint")
    return kallos.load(local.save(folder / "bundle", "model"))


@pytest.mark.parametrize("attribute", SPOTS)
def test_the_peak_lies_in_the_region_that_the_attribute_depends_on(spot_scorer, attribute):
    hits = []
    for seed in range(1000, 1020):
        picture, places, _ = spotted(seed)
        heat = spot_scorer.heat_map(spot_scorer.prepare(picture), attribute)
        peak = np.unravel_index(heat.argmax(), heat.shape)
        hits.append(tuple(2 * at // len(heat) for at in peak) == places[attribute])
    # By chance, one in four.
    assert np.mean(hits) >= 0.9


@pytest.mark.parametrize("recipe", sorted(set(SCORERS) - {"bert-tiny", "textcnn-tiny"}))
def test_every_image_scorer_draws_a_map_in_the_pictures_own_shape(toys, cli, recipe, tmp_path):
    Image.open(toys.image_for(recipe)).resize((300, 150)).save(image := tmp_path / "wide.png")
    assert cli("explain", toys.bundle(recipe), image, "--out", tmp_path / "map.png").code == 0
    assert Image.open(tmp_path / "map.png").size == (768, 384)
    predictor = kallos.load(toys.bundle(recipe))
    heat = predictor.heat_map(predictor.prepare(image))
    assert (heat.min(), heat.max()) == (0, 1)


def test_what_cannot_be_explained_is_refused(toys, cli, tmp_path):
    image, out = toys.image_for("aacp-tiny"), ("--out", tmp_path / "map.png")
    for arguments, message in [
        ((toys.bundle("aacp-tiny"), image, *out, "--attribute", "joy"), "no attribute 'joy'"),
        ((toys.bundle("bert-tiny"), image, *out, "--comment", "nice light"), "reads no image"),
        ((toys.bundle("aacp-tiny"), image, "--out", image), "one of the inputs"),
    ]:
        refused = cli("explain", *arguments)
        assert (refused.code, message in refused.err) == (2, True), refused.err
