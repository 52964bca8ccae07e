"""Leading singular vectors from matrix products alone, because ONNX has no decompositions."""

import torch
from torch import Tensor

# The Gram matrix is raised to the power 2**14, which parts eigenvalues a thousandth apart.
_SQUARINGS = 14
_TINY = 1e-30
# Below this share of the matrix's energy, what is left of it is rounding.
_NEGLIGIBLE = 1e-20


def left_singular_vectors(matrices: Tensor, most: int) -> Tensor:
    """Of fp64 [B, L, C], the strongest first: [B, L, K]. They are zero past a matrix's rank."""
    floor = _NEGLIGIBLE * _energy(matrices)
    vectors, places = [], torch.arange(int(matrices.shape[1]))
    for _ in range(min(most, len(places))):
        power = matrices @ matrices.transpose(1, 2)
        for _ in range(_SQUARINGS):
            power = _unit(power)
            power = power @ power
        # Each column is now a multiple of the strongest vector, and the longest is the surest.
        longest = (power * power).sum(dim=1).float().argmax(dim=1, keepdim=True)
        vector = _unit(power @ (places == longest).double().unsqueeze(2))
        vector = vector * (_energy(matrices) > floor).double()
        matrices = matrices - vector @ (vector.transpose(1, 2) @ matrices)
        vectors.append(vector)
    return torch.cat(vectors, dim=2)


def _energy(matrices: Tensor) -> Tensor:
    return (matrices * matrices).sum(dim=(1, 2), keepdim=True)


def _unit(matrices: Tensor) -> Tensor:
    return matrices / (_energy(matrices).sqrt() + _TINY)
