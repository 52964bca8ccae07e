"""Running only a transformer's first blocks, or only its last, whichever library it comes from."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from kallos.data.views import View
from kallos.encoders.image import Encoding, ImageEncoder
from kallos.errors import Refusal
from kallos.tasks.precomputed import Precomputed

TOKENS = "tokens"
_LARGEST_FP16 = 65504


class FrozenBlocks(Precomputed):
    """The tokens that leave the last frozen block. They are large, and so kept in fp16."""

    network: ImageEncoder

    def __init__(self, encoder: ImageEncoder, tuned: int) -> None:
        blocks = _blocks_of(encoder)
        if tuned >= len(blocks):
            raise Refusal(
                f"model.blocks: the encoder has {len(blocks)}. To tune all of it, set it to null."
            )
        super().__init__(TOKENS, encoder, View(encoder.size), (encoder.description, tuned))
        self.frozen, self.tuned = blocks[:-tuned], blocks[-tuned:]

    def compute(self, pixels: Tensor) -> np.ndarray:
        return self._tokens(pixels).clamp(-_LARGEST_FP16, _LARGEST_FP16).half().cpu().numpy()

    def finish(self, tokens: Tensor) -> Encoding:
        """The encoder's outputs. The maps of its frozen layers are not the picture's."""
        side = self.network.size
        with _standing_in(self.frozen, lambda _: tokens):
            return self.network(tokens.new_zeros(len(tokens), side, side, 3))

    def later_parameters(self) -> list[nn.Parameter]:
        """Those that act after the frozen blocks, found by following a gradient back."""
        parameters = list(self.network.requires_grad_().parameters())
        with torch.no_grad():
            tokens = self._tokens(*self.network.example(1))
        with torch.enable_grad():
            gradients = torch.autograd.grad(
                self.finish(tokens).pooled.sum(), parameters, allow_unused=True
            )
        self.network.requires_grad_(False)
        return [
            own for own, gradient in zip(parameters, gradients, strict=True) if gradient is not None
        ]

    def check(self) -> None:
        """A network whose blocks pass on more than their tokens cannot be cut in two."""
        (pixels,) = self.network.example(2)
        try:
            with torch.no_grad():
                whole, cut = self.network(pixels).pooled, self.finish(self._tokens(pixels)).pooled
            torch.testing.assert_close(cut, whole, rtol=1e-3, atol=1e-3)
        except Exception as error:  # Any model on the hub may come here, and fail in its own way.
            raise _cannot_be_cut() from error

    def _tokens(self, pixels: Tensor) -> Tensor:
        reached: list[Tensor] = []

        def pass_on(tokens: Tensor) -> Tensor:
            reached.append(tokens)
            return tokens

        with _standing_in(self.tuned, pass_on):
            self.network.encode(pixels)
        return reached[0]


def _blocks_of(encoder: ImageEncoder) -> list[nn.Module]:
    """The list of modules that gives the encoder's layers, one each."""
    for module in encoder.network.modules():
        is_list = isinstance(module, nn.ModuleList | nn.Sequential)
        if is_list and len(blocks := list(module.children())) == encoder.depth:
            return blocks
    raise _cannot_be_cut()


def _cannot_be_cut() -> Refusal:
    return Refusal(
        "model.blocks is for a plain vision transformer. To tune all of this one, set it to null."
    )


@contextlib.contextmanager
def _standing_in(
    blocks: Iterable[nn.Module], forward: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    for block in blocks:
        block.forward = lambda tokens, *_, **__: forward(tokens)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward
