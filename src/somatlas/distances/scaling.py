"""How much each feature counts in a distance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Scaling:
    """Features are compared as ``(x - origin) / unit``, and each one's term has a weight."""

    weights: Tensor
    origin: Tensor
    unit: Tensor

    @classmethod
    def unscaled(cls, weights: Tensor) -> Scaling:
        """Return the scaling that takes features as they are given."""
        return cls(weights, torch.zeros_like(weights), torch.ones_like(weights))

    @classmethod
    def of_ones(cls, n_features: int) -> Scaling:
        """Return the scaling under which all features count alike."""
        return cls.unscaled(torch.ones(n_features, dtype=torch.float64, device="cpu"))

    @cached_property
    def gain(self) -> Tensor:
        """The factor for each feature that makes the scaled, weighted space a Euclidean one."""
        return self.weights.sqrt() / self.unit

    def to(self, device: torch.device) -> Scaling:
        """Return the same scaling for tensors on `device`."""
        if device == self.weights.device:
            return self
        return Scaling(self.weights.to(device), self.origin.to(device), self.unit.to(device))

    def length(self, vectors: Tensor) -> Tensor:
        """Return the scaled, weighted Euclidean length over the features present."""
        # On the CPU, a check is cheaper than a copy of the rows. On a GPU it would force a wait.
        scaled = vectors if vectors.is_cpu and (self.gain == 1).all() else vectors * self.gain
        if vectors.is_cpu and not (length := _norms(scaled)).isnan().any():
            return length
        return _norms(scaled.nan_to_num(0.0))

    def coverage(self, rows: Tensor) -> Tensor:
        """Return each row's share of the feature weight that is present; at 0 it has no BMU."""
        return (~rows.isnan() * self.weights).sum(dim=-1) / self.weights.sum()


def _norms(vectors: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return norms
