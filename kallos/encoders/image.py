"""Any timm or transformers image encoder that yields a feature map or tokens."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kallos import bundle
from kallos.compute.kernels import use_fast_linear
from kallos.compute.onnx_runtime import Exportable
from kallos.encoders import convmae, hub
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext, Part

_DOCUMENT = "image_encoder"


class Encoding(NamedTuple):
    # Up to four maps [B, C, H, W], from early to late.
    stages: list[Tensor]
    # The output map [B, C, H, W].
    grid: Tensor
    # The encoder's own summary [B, C], else the map's mean.
    pooled: Tensor
    # A late map or token sequence that the output follows from. Heat maps are drawn on it.
    inner: Tensor
    # Every layer's map [B, C, H, W], or every stage's in a CNN. `forward` keeps the chosen few.
    layers: Sequence[Tensor]


class Normalise(nn.Module):
    """uint8 [B, S, S, 3] to standardised floats [B, 3, S, S]."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std


class ImageEncoder(Exportable):
    def __init__(self, network: nn.Module, description: dict[str, Any], size: int) -> None:
        super().__init__()
        use_fast_linear(network)
        self.network = network
        self.description = description
        self.size = size
        self.normalise = Normalise(description["mean"], description["std"])
        with torch.no_grad():
            probe = self.eval().encode(torch.zeros(1, size, size, 3))
        self._layer_widths = [layer.shape[1] for layer in probe.layers]
        # The layers that `forward` gives, counted from 0.
        self.kept_layers: list[int] = []
        self.stage_widths = [stage.shape[1] for stage in probe.stages]
        self.width, self.grid_side = probe.grid.shape[1:3]
        self.pooled_width = probe.pooled.shape[1]

    @abstractmethod
    def encode(self, pixels: Tensor) -> Encoding:
        """From pixels [B, S, S, 3] on 0 to 255."""

    def keep_layers(self, most: int) -> list[int]:
        """Have `forward` give that many, evenly spaced up to the last. Returns their widths."""
        depth = len(self._layer_widths)
        self.kept_layers = sorted({math.ceil(depth * n / most) - 1 for n in range(1, most + 1)})
        return [self._layer_widths[layer] for layer in self.kept_layers]

    def forward(self, pixels: Tensor) -> Encoding:
        # The graph takes only uint8.
        outputs = self.compute(pixels) if pixels.is_floating_point() else self.run(pixels)
        stages = len(self.stage_widths)
        grid, pooled, inner, *layers = outputs[stages:]
        return Encoding(list(outputs[:stages]), grid, pooled, inner, layers)

    def compute(self, *inputs: Tensor) -> Sequence[Tensor]:
        encoding = self.encode(*inputs)
        layers = [encoding.layers[layer] for layer in self.kept_layers]
        return [*encoding.stages, encoding.grid, encoding.pooled, encoding.inner, *layers]

    def example(self, rows: int) -> tuple[Tensor, ...]:
        return (torch.randint(256, (rows, self.size, self.size, 3), dtype=torch.uint8),)


def image_encoder(
    context: BuildContext, name: str, size: int, pretrained: bool = True, stride: int | None = None
) -> ImageEncoder:
    """`name` is `timm/...`, a transformers hub name or folder, or a ConvMAE of Kallos's own.

    With `stride`, a timm network is cut after its last map that is no coarser.
    """
    is_own = context.part(name).kind == "bundle"
    if is_own if context.is_new else "convmae" in context.stored(_DOCUMENT):
        return _OwnEncoder(context, name, size, pretrained)
    with hub.fetching(name):
        if name.startswith(hub.TIMM):
            return _TimmEncoder(context, context.part(name), size, pretrained, stride)
        return _TransformersEncoder(context, context.part(name), size, pretrained)


class _OwnEncoder(ImageEncoder):
    def __init__(self, context: BuildContext, name: str, size: int, pretrained: bool) -> None:
        if size % convmae.PATCH:
            raise Refusal(f"model.image_size must be a multiple of {convmae.PATCH} for a ConvMAE.")
        source = bundle.load_submodel(context, name, "convmae") if context.is_new else None

        def describe() -> dict[str, Any]:
            assert source is not None
            sizes = source.settings.model_dump(mode="json", include={"widths", "depths", "heads"})
            return {"convmae": sizes} | convmae.NORMALISATION

        description = context.document(_DOCUMENT, describe)
        network = convmae.ConvMaeEncoder(**description["convmae"])
        if source and pretrained:
            network.load_state_dict(source.get_submodule("encoder").state_dict())
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        tokens, stages = self.network(self.normalise(pixels))
        grid = as_map(tokens)
        maps = [*(stage.permute(0, 3, 1, 2) for stage in stages), grid]
        return Encoding(maps, grid, grid.mean(dim=(2, 3)), grid, maps)


class _TimmEncoder(ImageEncoder):
    def __init__(
        self, context: BuildContext, part: Part, size: int, pretrained: bool, stride: int | None
    ) -> None:
        import timm

        name, pinned = part.source.removeprefix(hub.TIMM), None
        if part.revision:
            pinned = {"hf_hub_id": f"{hub.timm_repository(name)}@{part.revision}"}
        description = context.document(_DOCUMENT, lambda: _describe_timm(name, size, stride))
        network = timm.create_model(
            name if context.is_new else description["architecture"],
            pretrained=pretrained and context.is_new,
            pretrained_cfg_overlay=pinned,
            features_only=True,
            **description["options"],
        )
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        maps = self.network(self.normalise(pixels))
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [channels_last.permute(0, 3, 1, 2) for channels_last in maps]
        return Encoding(maps, maps[-1], maps[-1].mean(dim=(2, 3)), maps[-1], maps)


def _describe_timm(name: str, size: int, stride: int | None) -> dict[str, Any]:
    import timm

    outline = timm.create_model(name, features_only=True)
    config, stages = outline.pretrained_cfg, outline.feature_info
    indices = [
        index
        for index, reduction in zip(stages.out_indices, stages.reduction(), strict=True)
        if stride is None or reduction <= stride
    ]
    sized = {"img_size": size} if config.get("fixed_input_size") else {}
    return {
        "architecture": name.partition(".")[0],
        "options": {"out_indices": indices[-4:]} | sized,
        "mean": config["mean"],
        "std": config["std"],
    }


class _TransformersEncoder(ImageEncoder):
    def __init__(self, context: BuildContext, part: Part, size: int, pretrained: bool) -> None:
        from transformers import AutoConfig, AutoModel

        name, options = part.source, hub.options_for(part) if context.is_new else {}
        network, missing = None, []
        if context.is_new:
            config = AutoConfig.from_pretrained(name, **options)
            config = getattr(config, "vision_config", config)
            if pretrained:
                network, report = AutoModel.from_pretrained(
                    name,
                    **options,
                    config=config,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
                missing = list(report["missing_keys"])
                hub.refuse_missing_weights(name, [key for key in missing if "pooler" not in key])

        def describe() -> dict[str, Any]:
            from transformers import ImageProcessingMixin

            processor, _ = ImageProcessingMixin.get_image_processor_dict(name, **options)
            return {
                "config": hub.describe_config(config),
                "mean": processor["image_mean"],
                "std": processor["image_std"],
                "has_pooler": not missing,
            }

        description = context.document(_DOCUMENT, describe)
        if network is None:
            config = hub.rebuild_config(description["config"])
            network = AutoModel.from_config(config, dtype=torch.float32)
        resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        output = self.network(self.normalise(pixels), output_hidden_states=True, **self.options)
        depth = len(output.hidden_states) - 1
        layers = sorted({math.ceil(depth * quarter / 4) for quarter in (1, 2, 3, 4)})
        grid = as_map(output.last_hidden_state)
        pooled = getattr(output, "pooler_output", None) if self.description["has_pooler"] else None
        maps = list(map(as_map, output.hidden_states[1:]))
        return Encoding(
            [maps[layer - 1] for layer in layers],
            grid,
            grid.mean(dim=(2, 3)) if pooled is None else pooled.flatten(1),
            output.hidden_states[layers[max(len(layers) - 2, 0)]],
            maps,
        )


def as_map(features: Tensor) -> Tensor:
    """Tokens [B, L, C] or a map, as a map [B, C, H, W]."""
    if features.ndim == 4:
        return features
    # Class and register tokens come first, and are fewer than would fill a larger square.
    side = math.isqrt(features.shape[1])
    return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
