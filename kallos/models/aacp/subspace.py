"""The top eigenvectors of a batch of Gram matrices [B, L, L], in fp64."""

import functools

import torch
from torch import Tensor

# An error shrinks each round by the ratio of the first eigenvalue beyond these to the last wanted.
_SPARE_VECTORS = 24
_ROUNDS = 12
# As a share of the trace. It gives a blank page full rank, which Cholesky needs.
_SHIFT = 1e-6


def top_eigenvectors(gram: Tensor, count: int) -> Tensor:
    """[B, L, count], the strongest first."""
    return torch.linalg.eigh(gram).eigenvectors[:, :, -count:].flip(2)


def iterated_eigenvectors(gram: Tensor, count: int) -> Tensor:
    """Nearly the same by subspace iteration, which is mostly products over the whole batch.

    The rounds are fixed, so that no matrix's result depends on its companions.
    """
    side, width = gram.shape[1], count + _SPARE_VECTORS
    if side <= width:
        return top_eigenvectors(gram, count)
    trace = gram.diagonal(dim1=1, dim2=2).sum(dim=1).clamp(min=1e-30)
    gram = gram / trace[:, None, None]
    gram.diagonal(dim1=1, dim2=2).add_(_SHIFT)
    basis = _start(side, width, gram.device)
    for _ in range(_ROUNDS):
        basis = _orthonormal(gram @ basis)
    return basis @ top_eigenvectors(basis.mT @ gram @ basis, count)


@functools.cache
def _start(side: int, width: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return _orthonormal(torch.randn(side, width, generator=generator).double()).to(device)


def _orthonormal(vectors: Tensor) -> Tensor:
    """By Cholesky, because torch's QR takes a GPU's matrices one at a time."""
    upper = torch.linalg.cholesky_ex(vectors.mT @ vectors, upper=True).L
    return torch.linalg.solve_triangular(upper, vectors, upper=True, left=False)
