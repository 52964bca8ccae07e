"""Two collections of every tiny recipe, each trained once on synthetic data.

`zoo` has pretrained encoders and the recipes' own settings, and shows that a model learns.
`toys` has random encoders and a few steps, and needs no network: it shows a task's contract.
"""

from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

from cluster.data.dataset import DataSet
from kallos import bundle
from kallos.compute.onnx_export import export_encoders
from kallos.config import descriptions, dotted
from kallos.encoders.prompts import DEFAULT_PROMPTS
from kallos.synthetic.paintings import SCALE, write_paintings
from kallos.synthetic.photos import write_photos
from tests.support.local import Local, ingest
from training.recipe import RECIPES, load_recipe

TINY_RECIPES = [name for name in descriptions(RECIPES) if name.endswith("-tiny")]
SCORERS = [name for name in TINY_RECIPES if not name.startswith(("convmae", "captioner"))]
GRADIENT_RECIPES = [name for name in TINY_RECIPES if load_recipe(name).has_loop]
RANDOM_ENCODER = {
    "model.encoder": "timm/test_resnet",
    "model.pretrained": False,
    "model.image_size": 64,
}
# The arguments of `kallos train` for a closed-form model that needs no network.
RANDOM_QUICK = ["quick-tiny", *(f"--set={key}={value}" for key, value in RANDOM_ENCODER.items())]
_BUILT_ON = {
    "aacp-tiny": ("model.encoder", "convmae-tiny"),
    "convmae-adapt-tiny": ("model.start_from", "convmae-tiny"),
    "mmmb-plus-tiny": ("model.captioner", "captioner-tiny"),
}


@dataclass
class Zoo:
    folder: Path
    photos: DataSet
    paintings: DataSet
    # For each recipe that has the setting.
    values: dict = field(default_factory=dict)
    bundles: dict = field(default_factory=dict)

    def data_for(self, recipe):
        return self.paintings if recipe.startswith(("convmae", "aacp")) else self.photos

    def image_for(self, recipe, index=0):
        kind = "paintings" if self.data_for(recipe) is self.paintings else "photos"
        images = sorted((self.folder / kind / "images").iterdir())
        return images[index % len(images)]

    def values_for(self, recipe):
        own = dotted(load_recipe(recipe).resolved())
        values = {key: value for key, value in self.values.items() if key in own}
        if own.get("model.text_encoder") == "textcnn":
            values.pop("model.text_encoder", None)
        if recipe.startswith("zero-shot") and values:
            values |= {
                "model.encoder": random_siglip(self.folder / "siglip"),
                "model.pretrained": True,
            }
        if recipe in _BUILT_ON:
            key, part = _BUILT_ON[recipe]
            values[key] = str(self.bundle(part))
        return values

    def untrained(self, recipe, values=None, dataset=None):
        values = self.values_for(recipe) | (values or {})
        return Local.of(recipe, dataset or self.data_for(recipe), values)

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
def toys(tmp_path_factory):
    """Each data set has 16 train rows, 7 val rows and 6 test rows."""
    folder, splits = tmp_path_factory.mktemp("toys"), ["train"] * 16 + ["val"] * 7 + ["test"] * 6
    table = with_splits(write_photos(folder / "photos", 29, comments=True), splits)
    photos = ingest(table, folder / "photo-set")
    table = with_splits(write_paintings(folder / "paintings", 29), splits)
    paintings = ingest(table, folder / "painting-set", scale=SCALE)
    words = set(" ".join(map(" ".join, photos.select("train").values("comments"))).split())
    values = RANDOM_ENCODER | {
        "model.text_encoder": _random_bert(folder / "bert", words),
        "train.epochs": 2,
        "train.batch_size": 8,
        "train.micro_batch_size": 4,
    }
    return Zoo(folder, photos, paintings, values)


@pytest.fixture(scope="session")
def telltale(toys):
    """A bundle whose scores show which backend ran: its graph turns round what torch computes.

    For a black picture the graph gives NaN, which makes that one row fail.
    """
    local = toys.untrained("nima-tiny")
    local.run(toys.folder / "telltale-checkpoint")
    encoder, compute = local.task.encoder, local.task.encoder.compute

    def reversed_and_scaled(pixels):
        brightest = pixels.float().amax(dim=(1, 2, 3))
        factor = -20 * brightest / brightest
        return [out * factor.view(-1, *[1] * (out.ndim - 1)) for out in compute(pixels)]

    bundle.save(local.task, folder := toys.folder / "telltale", "telltale", local.prepared.seen, {})
    encoder.compute = reversed_and_scaled
    export_encoders(local.task)
    bundle.write_graphs(folder, {"encoder": encoder.graph.onnx})
    return folder


@pytest.fixture(scope="session")
def small_table(tmp_path_factory):
    """101 synthetic photos with votes: 64 train, 25 val and 12 test."""
    table = write_photos(tmp_path_factory.mktemp("small"), 101, seed=1)
    return with_splits(table, ["train"] * 64 + ["val"] * 25 + ["test"] * 12)


def with_splits(table, splits):
    lines = table.read_text().splitlines()
    if table.suffix == ".csv":
        pairs = zip(lines, ["split", *splits], strict=True)
        table.write_text("".join(f"{line},{split}\n" for line, split in pairs))
    else:
        pairs = zip(lines, splits, strict=True)
        table.write_text("".join(f'{line[:-1]}, "split": "{split}"}}\n' for line, split in pairs))
    return table


def _random_bert(folder, words):
    from transformers import BertConfig, BertModel, BertTokenizer

    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    # Weights ten times the usual size, so that a few steps are enough for the words to matter.
    config = BertConfig(vocab_size=len(known), num_hidden_layers=2, initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    BertModel(config, add_pooling_layer=False).save_pretrained(folder)
    BertTokenizer(vocab={word: n for n, word in enumerate(known)}).save_pretrained(folder)
    return str(folder)


def random_siglip(folder):
    """Both towers, with four blocks for images of 64 pixels."""
    from transformers import BertTokenizer, SiglipConfig, SiglipImageProcessor, SiglipModel

    if not folder.exists():
        words = sorted(set(" ".join(map(" ".join, DEFAULT_PROMPTS)).replace(",", "").split()))
        known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        text = sizes | {"num_hidden_layers": 1, "vocab_size": len(known), "projection_size": 32}
        text |= {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
        vision = sizes | {"num_hidden_layers": 4, "image_size": 64}
        torch.manual_seed(0)
        SiglipModel(SiglipConfig(text_config=text, vision_config=vision)).save_pretrained(folder)
        SiglipImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
        BertTokenizer(vocab={word: n for n, word in enumerate(known)}).save_pretrained(folder)
    return str(folder)
