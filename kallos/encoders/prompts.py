"""Pairs of prompts as a direction among an encoder's pooled outputs, by way of its text tower."""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, StringConstraints
from torch.nn import functional

from kallos.encoders import hub
from kallos.errors import Refusal
from kallos.tasks.context import Part

_Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# In each pair, what should score high comes first.
Prompts = Annotated[tuple[tuple[_Prompt, _Prompt], ...], Field(min_length=1, max_length=256)]
DEFAULT_PROMPTS = (
    ("a beautiful image", "an ugly image"),
    ("a good picture", "a bad picture"),
    ("a stunning, breathtaking picture", "a dull, boring picture"),
    ("an aesthetically pleasing image", "an unpleasant image"),
    ("a masterpiece", "an amateurish mess"),
    ("a high quality image", "a low quality image"),
    ("a lovely, attractive picture", "a repulsive, unattractive picture"),
    ("a well composed picture", "a badly composed picture"),
)
# The families whose pooled image output is compared with text, at most through one projection.
_WITH_TEXT_TOWERS = ("siglip", "clip")


def prompt_direction(part: Part, pairs: Prompts) -> list[float] | None:
    """From the second prompts to the first. None for an encoder without a text tower."""
    if part.kind == "bundle" or part.source.startswith(hub.TIMM):
        return None
    from huggingface_hub import cached_assets_path

    # A text tower takes seconds to load, so the answer is kept beside the hub's own cache.
    key = hashlib.sha256(repr((part.source, part.revision, pairs)).encode()).hexdigest()[:32]
    file = cached_assets_path("kallos", subfolder="prompts") / f"{key}.json"
    if part.revision and file.is_file():
        return json.loads(file.read_bytes())
    with hub.fetching(part.source):
        found = _embed(part, pairs)
    _write_whole(file, json.dumps(found))
    return found


def _embed(part: Part, pairs: Prompts) -> list[float] | None:
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    options = hub.options_for(part)
    config = AutoConfig.from_pretrained(part.source, **options)
    if config.model_type not in _WITH_TEXT_TOWERS:
        return None
    # SigLIP learned from lower-case text, always padded to its full length.
    texts = [prompt.lower() for pair in pairs for prompt in pair]
    length = config.text_config.max_position_embeddings
    tokenizer = AutoTokenizer.from_pretrained(part.source, **options)
    for text, tokens in zip(texts, tokenizer(texts)["input_ids"], strict=True):
        if len(tokens) > length:
            raise Refusal(f"The prompt {text[:40]!r} is longer than {length} tokens.")
    tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
    model = AutoModel.from_pretrained(part.source, **options, dtype=torch.float32)
    with torch.no_grad():
        embedded = model.get_text_features(input_ids=tokens["input_ids"]).pooler_output
        embedded = functional.normalize(embedded)
        # Each pair has an equal say, however alike its two prompts are.
        mean = functional.normalize(embedded[0::2] - embedded[1::2]).mean(dim=0)
        if projection := getattr(model, "visual_projection", None):
            mean = mean @ projection.weight
    if mean.norm() < 1e-4:
        raise Refusal("model.prompts: the good and the bad prompts are the same to the encoder.")
    return mean.tolist()


def _write_whole(file: Path, text: str) -> None:
    """Trials that run at once must never read half of it."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as partial:
        partial.write(text)
    Path(partial.name).replace(file)
