"""timm's networks: whole but for the classifier, or only as far as some map."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from kallos.encoders import hub
from kallos.encoders.image.base import (
    DOCUMENT,
    Encoding,
    ImageEncoder,
    as_map,
    inner_layer,
    quarters,
)
from kallos.tasks.context import BuildContext, Part


def timm_encoder(
    context: BuildContext,
    part: Part,
    size: int | None,
    pretrained: bool,
    stride: int | None,
    pooled: bool,
) -> ImageEncoder:
    import timm

    name, pinned = part.source.removeprefix(hub.TIMM), None
    if part.revision:
        pinned = {"hf_hub_id": f"{hub.timm_repository(name)}@{part.revision}"}
    description = context.document(DOCUMENT, lambda: _describe(name, size, stride, pooled))
    is_whole = description.get("whole", False)
    network: Any = timm.create_model(
        name if context.is_new else description["architecture"],
        pretrained=pretrained and context.is_new,
        pretrained_cfg_overlay=pinned,
        features_only=not is_whole,
        **description["options"],
    )
    if not is_whole:
        return _FeatureMaps(network, description, size)
    network.reset_classifier(0)
    return _WholeNetwork(network, description, size)


def _describe(name: str, size: int | None, stride: int | None, pooled: bool) -> dict[str, Any]:
    import timm

    outline: Any = timm.create_model(name)
    config = outline.pretrained_cfg
    if not (reductions := [layer["reduction"] for layer in getattr(outline, "feature_info", ())]):
        raise ValueError("timm gives no feature maps for it")
    size = size or config["input_size"][-1]
    options = {"img_size": size} if config.get("fixed_input_size") else {}
    described = {"architecture": name.partition(".")[0], "size": size}
    described |= {"mean": config["mean"], "std": config["std"]}

    fine = [n for n, reduction in enumerate(reductions) if reduction <= (stride or reduction)]
    is_cut = 0 < len(fine) < len(reductions)
    # The older CNNs end at their last stage, and VGG's layers after it are nine tenths of it.
    if is_cut or not (pooled or hasattr(outline, "forward_intermediates")):
        return described | {"options": options | {"out_indices": fine[-4:]}}
    return described | {"options": options, "whole": True, "pooled": pooled}


class _FeatureMaps(ImageEncoder):
    def encode(self, pixels: Tensor) -> Encoding:
        maps = self.network(self.normalise(pixels))
        if _has_channels_last(self.network):
            maps = [channels_last.permute(0, 3, 1, 2) for channels_last in maps]
        return Encoding(maps, maps[-1], maps[-1].mean(dim=(2, 3)), maps[-1], maps)


class _WholeNetwork(ImageEncoder):
    """`grid` is timm's `forward_features`, and `pooled` is what its classifier would read."""

    network: Any

    def __init__(self, network: Any, description: dict[str, Any], size: int | None) -> None:
        self.layer_names = [layer["module"] for layer in network.feature_info]
        # A plain transformer lists every block, and any other network only its stages.
        self.is_plain = len({layer["reduction"] for layer in network.feature_info}) == 1
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        # timm's maps of a transformer are copies, which no gradient of the output reaches.
        is_explained = self.is_plain and pixels.requires_grad
        block = self.layer_names[inner_layer(len(self.layer_names))]
        with _outputs_of(self.network, [block] if is_explained else []) as outputs:
            features, layers = self._features_and_layers(self.normalise(pixels))
        inner = features
        if features.ndim == 4 and _has_channels_last(self.network):
            inner = features.permute(0, 3, 1, 2)
            features = inner.permute(0, 2, 3, 1)
        grid = as_map(inner)
        if self.description["pooled"]:
            pooled = self.network.forward_head(features, pre_logits=True).flatten(1)
        else:
            pooled = grid.mean(dim=(2, 3))
        if not self.is_plain:
            return Encoding(layers[-4:], grid, pooled, inner, layers[-4:])
        stages = [layers[layer] for layer in quarters(len(layers))]
        inner = outputs[block] if is_explained and features.ndim == 3 else inner
        return Encoding(stages, grid, pooled, inner, layers)

    def pool(self, grid: Tensor) -> Tensor:
        if attention := getattr(self.network, "attn_pool", None) if self.is_plain else None:
            return attention(grid.flatten(2).mT)
        if self.is_plain or self.pooled_width == self.width:
            return super().pool(grid)
        features = grid.permute(0, 2, 3, 1) if _has_channels_last(self.network) else grid
        return self.network.forward_head(features, pre_logits=True).flatten(1)

    def check(self) -> None:
        super().check()
        probe = self._encode_black()
        if probe.grid.shape[2] == 1 < probe.layers[-1].shape[2]:
            raise ValueError("its output is a class token with no map")

    def _features_and_layers(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if hasattr(self.network, "forward_intermediates"):
            return self.network.forward_intermediates(images)
        with _outputs_of(self.network, self.layer_names) as outputs:
            features = self.network.forward_features(images)
        return features, [outputs[name] for name in self.layer_names]


def _has_channels_last(network: nn.Module) -> bool:
    return getattr(network, "output_fmt", None) == "NHWC"


@contextlib.contextmanager
def _outputs_of(network: nn.Module, names: Iterable[str]) -> Iterator[dict[str, Tensor]]:
    """What those modules return meanwhile, in this thread: a server's threads share a network."""
    outputs: dict[str, Tensor] = {}

    def keep(name: str, thread: int, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        if threading.get_ident() == thread:
            outputs[name] = output

    hooks = [
        network.get_submodule(name).register_forward_hook(
            functools.partial(keep, name, threading.get_ident())
        )
        for name in names
    ]
    try:
        yield outputs
    finally:
        for hook in hooks:
            hook.remove()
