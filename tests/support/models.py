"""Synthetic data sets, and each tiny recipe trained on them once with its default settings."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from cluster.data.dataset import DataSet
from kallos.config import descriptions
from kallos.synthetic.paintings import SCALE, write_paintings
from kallos.synthetic.photos import write_photos
from tests.support.local import Local, ingest
from training.recipe import RECIPES

TINY_RECIPES = [name for name in descriptions(RECIPES) if name.endswith("-tiny")]
SCORERS = [name for name in TINY_RECIPES if not name.startswith(("convmae", "captioner"))]


@dataclass
class Zoo:
    folder: Path
    photos: DataSet
    paintings: DataSet
    bundles: dict = field(default_factory=dict)

    def data_for(self, recipe):
        return self.paintings if recipe.startswith(("convmae", "aacp")) else self.photos

    def image_for(self, recipe, index=0):
        kind = "paintings" if self.data_for(recipe) is self.paintings else "photos"
        return sorted((self.folder / kind / "images").iterdir())[index]

    def untrained(self, recipe, values=None):
        parts = {
            "aacp-tiny": ("model.encoder", "convmae-tiny"),
            "convmae-adapt-tiny": ("model.start_from", "convmae-tiny"),
            "mmmb-plus-tiny": ("model.captioner", "captioner-tiny"),
        }
        key, part = parts.get(recipe, (None, None))
        built_on = {key: str(self.bundle(part))} if key else {}
        return Local.of(recipe, self.data_for(recipe), built_on | (values or {}))

    def bundle(self, recipe):
        if recipe not in self.bundles:
            local = self.untrained(recipe)
            local.run(self.folder / f"{recipe}-checkpoint")
            self.bundles[recipe] = local.save(self.folder / recipe, recipe)
        return self.bundles[recipe]


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    photos = ingest(write_photos(folder / "photos", 500, comments=True), folder / "photo-set")
    paintings = ingest(write_paintings(folder / "paintings"), folder / "painting-set", scale=SCALE)
    return Zoo(folder, photos, paintings)


@pytest.fixture(scope="session")
def small_table(tmp_path_factory):
    """101 synthetic photos with votes: 64 train, 25 val and 12 test."""
    table = write_photos(tmp_path_factory.mktemp("small"), 101, seed=1)
    splits = ["train"] * 64 + ["val"] * 25 + ["test"] * 12
    lines = zip(table.read_text().splitlines(), splits, strict=True)
    table.write_text("".join(f'{line[:-1]}, "split": "{split}"}}\n' for line, split in lines))
    return table
