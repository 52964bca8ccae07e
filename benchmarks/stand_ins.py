"""The full-size recipes with random weights and synthetic rows, for a machine with no network."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import BertConfig, BertModel, BertTokenizer, SiglipVisionConfig

from kallos.config import dotted
from kallos.data.rows import Rows, column
from kallos.data.targets import PAINTING_ATTRIBUTES, Target
from kallos.tasks.context import BuildContext
from kallos.tasks.task import Task, task_type
from training.recipe import Recipe, load_recipe

# Medians of a long tail, whose means are near 97 and 335 tokens, as AVA's comments have.
SHORT_COMMENTS, LONG_COMMENTS = 63, 350
# Each word is one token.
_WORDS = np.array([f"word{number}" for number in range(30_000)])
_MOST_WORDS = 501


class _TrainingSet:
    def __init__(self, target: Target) -> None:
        self.target = target

    def ratings(self) -> Rows:
        return _ratings(self.target, 100, np.random.default_rng(0))

    def raters(self) -> list[str]:
        return []

    def comments(self) -> Iterator[list[str]]:
        yield [" ".join(_WORDS)]


def untrained(
    name: str, folder: Path, values: Mapping[str, Any] | None = None
) -> tuple[Recipe, Task]:
    """The folder keeps what stands in for the hub, and may be used again."""
    recipe = load_recipe(name, values)
    own = dotted(recipe.resolved())
    offline: dict[str, Any] = {"model.pretrained": False, "model.cleaning.enabled": False}
    if "bert" in own.get("model.text_encoder", ""):
        offline["model.text_encoder"] = _random_bert(folder / "bert")
    if "siglip" in own.get("model.encoder", ""):
        offline["model.encoder"] = _siglip_outline(folder / "siglip")
    recipe = recipe.with_values({key: value for key, value in offline.items() if key in own})
    target = Target.votes(1, 10, 10)
    if recipe.task == "aacp":
        target = Target(kind="attributes", names=PAINTING_ATTRIBUTES)
    torch.manual_seed(0)
    context = BuildContext(is_new=True, training_set=_TrainingSet(target))
    return recipe, task_type(recipe.task)(recipe.model, context)


def synthetic_rows(task: Task, count: int, seed: int, words: int = SHORT_COMMENTS) -> Rows:
    """With the precomputed columns. Each seed has other lengths of text, as each real batch has."""
    rng = np.random.default_rng(seed)
    rows: Rows = {name: rng.integers(2**62, size=count) for name in ("key", "group", "seed")}
    pixels = {
        name: rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
        for name, side in task.preprocessing.image_sizes.items()
    }
    rows |= pixels
    if task.preprocessing.cleaning:
        lengths = rng.lognormal(np.log(words), 1, count).clip(2, _MOST_WORDS).astype(int)
        rows["comments"] = column([" ".join(rng.choice(_WORDS, n)) for n in lengths])
    for frozen in task.loop_columns:
        # A column that only the loop reads has no pixels of its own.
        rows[frozen.name] = frozen(pixels.get(frozen.input_name, next(iter(pixels.values()))))
        rows.pop(frozen.input_name, None)
    target = getattr(task, "target", None)
    return rows | (_ratings(target, count, rng) if target else {})


def _ratings(target: Target, count: int, rng: np.random.Generator) -> Rows:
    return target.columns(rng.dirichlet(np.ones(target.width), count))


def _random_bert(folder: Path) -> str:
    if not folder.exists():
        BertModel(BertConfig(), add_pooling_layer=False).save_pretrained(folder)
        words = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS.tolist())
        BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    return str(folder)


def _siglip_outline(folder: Path) -> str:
    SiglipVisionConfig().save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)
