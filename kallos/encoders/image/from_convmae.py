"""The encoder of a ConvMAE that Kallos trained."""

from typing import Any

from torch import Tensor

from kallos import bundle
from kallos.encoders import convmae
from kallos.encoders.image.base import DOCUMENT, Encoding, ImageEncoder, as_map
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext


class OwnEncoder(ImageEncoder):
    def __init__(
        self, context: BuildContext, name: str, size: int | None, pretrained: bool
    ) -> None:
        if size and size % convmae.PATCH:
            raise Refusal(f"model.image_size must be a multiple of {convmae.PATCH} for a ConvMAE.")
        source = bundle.load_submodel(context, name, "convmae") if context.is_new else None

        def describe() -> dict[str, Any]:
            assert source is not None
            sizes = source.settings.model_dump(mode="json", include={"widths", "depths", "heads"})
            own = {"convmae": sizes, "size": size or source.settings.image_size}
            return own | convmae.NORMALISATION

        description = context.document(DOCUMENT, describe)
        network = convmae.ConvMaeEncoder(**description["convmae"])
        if source and pretrained:
            network.load_state_dict(source.get_submodule("encoder").state_dict())
        super().__init__(network, description, size)

    def encode(self, pixels: Tensor) -> Encoding:
        tokens, stages = self.network(self.normalise(pixels))
        grid = as_map(tokens)
        maps = [*(stage.permute(0, 3, 1, 2) for stage in stages), grid]
        return Encoding(maps, grid, grid.mean(dim=(2, 3)), grid, maps)
