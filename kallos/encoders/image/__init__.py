"""Any timm or transformers image encoder that yields a feature map or tokens, or a ConvMAE.

Each gives what its own library gives for the same pixels, or is refused.
"""

from kallos.encoders import hub
from kallos.encoders.image.base import DOCUMENT, Encoding, ImageEncoder, Normalise, as_map
from kallos.encoders.image.from_convmae import OwnEncoder
from kallos.encoders.image.from_timm import timm_encoder
from kallos.encoders.image.from_transformers import TransformersEncoder
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext

__all__ = ["Encoding", "ImageEncoder", "Normalise", "as_map", "image_encoder"]


def image_encoder(
    context: BuildContext,
    name: str,
    size: int | None = None,
    pretrained: bool = True,
    stride: int | None = None,
    pooled: bool = True,
) -> ImageEncoder:
    """`name` is `timm/...`, a transformers hub name or folder, or a ConvMAE of Kallos's own.

    Without `size` it runs at its own, which is then `encoder.size`. With `stride`, a timm CNN is
    cut after its last map that is no coarser. A caller that reads only maps passes `pooled=False`,
    which spares a timm network the layers after its pooling.
    """
    part = context.part(name)
    if part.kind == "bundle" if context.is_new else "convmae" in context.stored(DOCUMENT):
        return OwnEncoder(context, name, size, pretrained)
    try:
        with hub.fetching(name):
            encoder = (
                timm_encoder(context, part, size, pretrained, stride, pooled)
                if name.startswith(hub.TIMM)
                else TransformersEncoder(context, part, size, pretrained)
            )
            if context.is_new:
                encoder.check()
            return encoder
    except Refusal:
        raise
    except Exception as error:  # Any model on the hub may come here, and fail in its own way.
        cause, at = str(error).strip().partition("\n")[0], f" at {size} pixels" if size else ""
        raise Refusal(f"{name!r} does not run as an image encoder{at}: {cause}") from error
