"""AACP's data set expansion: prompts from keywords, a generator, and the Fréchet distance."""

import importlib.util
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from kallos.data.rows import stable_number
from kallos.encoders import hub
from kallos.encoders.image import ImageEncoder, image_encoder
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext

SYNTHETIC_GENERATOR = "synthetic:generator"
EXTRACTOR_SIZE = 224
# The paper names the kinds of keyword, and lists none.
KEYWORDS = {
    "medium": ("crayon", "oil pastel", "watercolour", "felt-tip pen", "poster paint", "collage"),
    "subject": (
        *("a house", "a tree", "animals", "a garden", "the sea", "a city", "outer space"),
        *("a rainbow", "vehicles", "a castle", "a dinosaur", "a rainy day"),
    ),
    "tone": ("bright", "dark", "vivid", "pale", "warm", "cool"),
    "pattern": ("rough scribbles", "smooth fills", "repeated shapes", "dots and stripes"),
    "composition": ("crowded", "mostly empty", "symmetrical", "scattered", "simple", "detailed"),
}
_PROMPT = (
    "a young child's {medium} painting of {subject}, {tone} colours, {pattern}, "
    "{composition} composition, on paper"
)


def prompts(count: int, seed: int) -> list[str]:
    """Every combination, in a seeded order, before any repeats. A longer list starts the same."""
    combinations = list(itertools.product(*KEYWORDS.values()))
    order = np.resize(np.random.default_rng(seed).permutation(len(combinations)), count)
    return [_PROMPT.format(**dict(zip(KEYWORDS, combinations[i], strict=True))) for i in order]


def check_diffusers_is_installed() -> None:
    if importlib.util.find_spec("diffusers") is None:
        raise Refusal("Expanding needs diffusers. In Kallos's folder: pip install '.[expand]'")


@dataclass
class Generator:
    """It travels as its settings, and loads its weights where it is put."""

    name: str
    size: int
    steps: int
    guidance: float
    seed: int
    pipeline: Any = field(default=None, repr=False)

    def to(self, device: str) -> "Generator":
        from diffusers import AutoPipelineForText2Image

        if self.name == SYNTHETIC_GENERATOR:
            from kallos.synthetic.generator import random_pipeline

            self.pipeline = random_pipeline()
        else:
            precision = torch.float16 if device == "cuda" else torch.float32
            with hub.fetching(self.name):
                self.pipeline = AutoPipelineForText2Image.from_pretrained(
                    self.name,
                    torch_dtype=precision,
                    use_safetensors=True,
                    local_files_only=hub.is_offline(),
                )
        self.pipeline.to(device).set_progress_bar_config(disable=True)
        return self

    def paint(self, numbers: Sequence[int], texts: Sequence[str]) -> list[Image.Image | None]:
        """An image for each prompt, from its own seed. None where the safety filter blanked it."""
        seeds = (stable_number(self.seed, number) for number in numbers)
        made = self.pipeline(
            prompt=list(texts),
            height=self.size,
            width=self.size,
            num_inference_steps=self.steps,
            guidance_scale=self.guidance,
            generator=[torch.Generator().manual_seed(seed) for seed in seeds],
        )
        flagged = getattr(made, "nsfw_content_detected", None) or [False] * len(texts)
        return [None if flag else image for image, flag in zip(made.images, flagged, strict=True)]


def feature_extractor(name: str) -> ImageEncoder:
    return image_encoder(BuildContext(is_new=True), name, EXTRACTOR_SIZE)


def gaussian_of(batches: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of features that come as [B, C]."""
    rows, total, products = 0, np.zeros(1), np.zeros(1)
    for features in (batch.astype(float) for batch in batches):
        rows += len(features)
        total, products = total + features.sum(axis=0), products + features.T @ features
    mean = total / rows
    return mean, (products - rows * np.outer(mean, mean)) / (rows - 1)


def frechet_distance(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> float:
    """The squared distance, as FID defines it: |m1 − m2|² + tr(C1 + C2 − 2 √(C1 C2))."""
    values, vectors = np.linalg.eigh(first[1])
    root = vectors * np.sqrt(values.clip(min=0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ second[1] @ root).clip(min=0)).sum()
    apart = np.square(first[0] - second[0]).sum()
    return max(
        0.0,
        float(apart + np.trace(first[1]) + np.trace(second[1]) - 2 * shared),
    )
