"""Losses, one value a row, so that any split of a batch sums to the same gradient."""

import torch
from torch import Tensor

# The root has no gradient at zero error.
_EPSILON = 1e-12


def emd_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """MMMB equation 18 with r = 2: distributions [B, K] to losses [B]."""
    return ((predicted - true).cumsum(dim=1).square().mean(dim=1) + _EPSILON).sqrt()


def masked_mse(predicted: Tensor, true: Tensor, spread: Tensor) -> Tensor:
    """Squared error in units of `spread` [A], averaged over the attributes that a row has."""
    rated = ~true.isnan()
    error = torch.where(rated, predicted - true.nan_to_num(), 0) / spread
    return error.square().sum(dim=1) / rated.sum(dim=1).clamp(min=1)
