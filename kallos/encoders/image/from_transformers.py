"""transformers' vision models, and the vision half of its image and text models."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from kallos.encoders import hub
from kallos.encoders.image.base import (
    DOCUMENT,
    Encoding,
    ImageEncoder,
    as_map,
    inner_layer,
    quarters,
)
from kallos.encoders.image.processor import describe_processor
from kallos.tasks.context import BuildContext, Part


class TransformersEncoder(ImageEncoder):
    def __init__(
        self, context: BuildContext, part: Part, size: int | None, pretrained: bool
    ) -> None:
        from transformers import AutoModel

        network, described = _fetch(part, size, pretrained) if context.is_new else (None, {})
        description = context.document(DOCUMENT, lambda: described)
        if network is None:
            config = hub.rebuild_config(description["config"])
            network = AutoModel.from_config(config, dtype=torch.float32)
        resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        options = self.options | self._in_order(pixels)
        output = self.network(self.normalise(pixels), output_hidden_states=True, **options)
        hidden = output.hidden_states[1:]
        grid, maps = as_map(output.last_hidden_state), list(map(as_map, hidden))
        stages = [maps[layer] for layer in quarters(len(maps))]
        return Encoding(
            stages, grid, self._pooled(output, grid), hidden[inner_layer(len(maps))], maps
        )

    def pool(self, grid: Tensor) -> Tensor:
        # SigLIP pools by attention.
        attention = getattr(self.network, "head", None)
        return attention(grid.flatten(2).mT) if attention else super().pool(grid)

    def check(self) -> None:
        super().check()
        patch = self.description["config"].get("patch_size")
        if isinstance(patch, int) and self.grid_side > math.ceil(self.size / patch):
            raise ValueError("its patches cannot be told from its other tokens")

    def _pooled(self, output: Any, grid: Tensor) -> Tensor:
        pooled = getattr(output, "pooler_output", None)
        if self.description["has_pooler"] and pooled is not None:
            return pooled.flatten(1)
        # A classifier's checkpoint has no pooler, because the classifier reads the class token.
        tokens = output.last_hidden_state
        has_class_token = tokens.ndim == 3 and tokens.shape[1] > grid.shape[2] ** 2
        if has_class_token and self.description.get("reads_class_token"):
            return tokens[:, 0]
        return grid.mean(dim=(2, 3))

    def _in_order(self, pixels: Tensor) -> dict[str, Any]:
        """ViT-MAE sorts its patches by random noise, even when it hides none."""
        if not self.description.get("unshuffled"):
            return {}
        patches = (self.size // self.description["config"]["patch_size"]) ** 2
        rising = torch.arange(patches, dtype=torch.float32, device=pixels.device)
        return {"noise": rising.expand(pixels.shape[0], -1)}


def _fetch(part: Part, size: int | None, pretrained: bool) -> tuple[Any, dict[str, Any]]:
    """The network, if it is pretrained, and its description."""
    from transformers import AutoConfig, AutoModel

    name, options = part.source, hub.options_for(part)
    whole = AutoConfig.from_pretrained(name, **options)
    config = getattr(whole, "vision_config", whole)
    described = describe_processor(name, options, whole)
    described |= {"size": size or described["size"], "reads_class_token": True}
    if config.model_type == "vit_mae":
        config.mask_ratio, described["unshuffled"] = 0.0, True
    network, missing = None, []
    if pretrained:
        network, report = AutoModel.from_pretrained(
            name, **options, config=config, dtype=torch.float32, output_loading_info=True
        )
        missing = list(report["missing_keys"])
        hub.refuse_missing_weights(name, [key for key in missing if "pooler" not in key])
    return network, described | {"config": hub.describe_config(config), "has_pooler": not missing}
