"""Columns that frozen weights compute from the image alone, so they can be stored and reused."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from kallos.compute.devices import upload
from kallos.compute.precision import Precision
from kallos.data import preprocessing
from kallos.data.rows import Rows
from kallos.data.views import View


class Precomputed(ABC):
    def __init__(self, name: str, network: nn.Module, view: View, variant: object) -> None:
        self.name = name
        self.network = network.requires_grad_(False).eval()
        self.view = view
        # Whatever else, beside the weights and the pixels, decides the values. It must be JSON.
        self.variant = variant

    @property
    def input_name(self) -> str:
        return f"{self.name}_pixels"

    @abstractmethod
    def compute(self, pixels: Tensor) -> np.ndarray:
        """One value a row, from uint8 [B, S, S, 3]."""

    def for_callers(self, rows: Rows) -> np.ndarray:
        """The column for rows that no cache holds."""
        return self(rows[self.input_name])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # `eval` visits every layer, which takes as long as a small encoder does.
        if self.network.training:
            self.network.eval()
        with torch.no_grad():
            return self.compute(upload(pixels, next(self.network.parameters()).device))

    def cache_key(self, precision: Precision = "fp32") -> str:
        """Through JSON, so that it is the same before a bundle is saved and after."""
        weights = weights_digest(self.network.state_dict().values())
        recipe = (type(self).__name__, self.variant, self.view, preprocessing.VERSION, precision)
        text = json.dumps([recipe, weights], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def weights_digest(tensors: Iterable[Tensor]) -> str:
    """The same on any device and in any memory layout."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().numpy().data)
    return digest.hexdigest()
