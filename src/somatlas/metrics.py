"""The four distances, with scaling, feature weights and missing values built in."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

METRICS = ("euclidean", "manhattan", "cosine", "chebyshev")
SQUARED = ("euclidean", "cosine")  # those that sum squares
PARALLEL = 1e-28  # a squared chord below this is only the rounding of two normalisations


@dataclass(frozen=True)
class Metric:
    """A distance between rows and prototypes that stay in the user's units.

    Scaling and feature weights act on the difference ``x - w``, through `gain`. Nothing is
    rounded before that subtraction, so large offsets cost no accuracy and exact ties stay ties.
    """

    name: str
    weights: Tensor
    gain: Tensor
    origin: Tensor  # what scaling maps to zero; only directions depend on it
    unit: Tensor

    @classmethod
    def build(cls, name: str, weights: Tensor, origin: Tensor, unit: Tensor) -> Metric:
        """Return the metric `name` on ``(x - origin) / unit``, with a weight for each term."""
        return cls(
            name, weights, (weights.sqrt() if name in SQUARED else weights) / unit, origin, unit
        )

    @property
    def angular(self) -> bool:
        """Whether only a row's direction counts."""
        return self.name == "cosine"

    @property
    def squared(self) -> bool:
        """Whether `cost` sums squares."""
        return self.name in SQUARED

    def to(self, device: torch.device) -> Metric:
        """Return the same metric for tensors on `device`."""
        if device == self.gain.device:
            return self
        return Metric.build(
            self.name, *(t.to(device) for t in (self.weights, self.origin, self.unit))
        )

    def named(self, name: str) -> Metric:
        """Return another metric with the same scaling and weights."""
        return Metric.build(name, self.weights, self.origin, self.unit)

    def coordinates(self, rows: Tensor) -> Tensor:
        """Return rows in the user's units as points that the plain metric measures alike."""
        return (rows - self.origin).mul_(self.gain)

    def length(self, vectors: Tensor) -> Tensor:
        """Return the scaled, weighted Euclidean length over the features present."""
        length: Tensor
        # Checks spare the CPU copies of the rows. A GPU would stand idle while they were read.
        scaled = vectors if vectors.is_cpu and (self.gain == 1).all() else vectors * self.gain
        if vectors.is_cpu:
            length = torch.linalg.vector_norm(scaled, dim=-1, keepdim=True)
            if not length.isnan().any():
                return length
        length = torch.linalg.vector_norm(scaled.nan_to_num(0.0), dim=-1, keepdim=True)
        return length

    def prepare_rows(self, rows: Tensor) -> Tensor:
        """Return rows as training sees them: under cosine at unit length, or NaN if at zero."""
        if not self.angular:
            return rows
        centred = rows.to(torch.float64, copy=True)
        if not centred.is_cpu or self.origin.any():
            centred -= self.origin
        length = self.length(centred)
        return centred.mul_(torch.where(length > 0, length.reciprocal(), torch.nan))

    def prepare_codebook(self, codebook: Tensor) -> Tensor:
        """Return prototypes in the user's units as the search sees them."""
        return self.normalize(codebook - self.origin) if self.angular else codebook

    def restore_codebook(self, prototypes: Tensor) -> Tensor:
        """Return prototypes in the user's units."""
        return prototypes + self.origin if self.angular else prototypes

    def normalize(self, prototypes: Tensor) -> Tensor:
        """Under cosine, bring every prototype that has a direction to unit length."""
        if not self.angular:
            return prototypes
        length = self.length(prototypes)
        return prototypes / torch.where(length > 0, length, 1.0)

    def coverage(self, rows: Tensor) -> Tensor:
        """Return each row's share of the feature weight that is present; at 0 it has no BMU."""
        present = (~rows.isnan() * self.weights).sum(dim=-1)
        return present / self.weights.sum()

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return what the search minimises, broadcast over all but the last axis.

        That is the sum of squares, or the sum or maximum of absolute differences, over the
        features present. Under cosine it is the squared chord ``2 - 2 cos`` between the two.
        """
        if self.angular:
            prototypes = self.normalize(prototypes * ~rows.isnan() if gaps else prototypes)
        terms = (rows - prototypes).mul_(self.gain)
        if gaps:
            terms.nan_to_num_(0.0)
        if self.angular:  # a prototype without a direction is at right angles to every row
            chord = terms.square_().sum(dim=-1)
            chord.masked_fill_(chord < PARALLEL, 0.0)
            return torch.where(self.length(prototypes)[..., 0] > 0, chord, 2.0)
        if self.squared:
            return terms.square_().sum(dim=-1)
        return terms.abs_().sum(dim=-1) if self.name == "manhattan" else terms.abs_().amax(dim=-1)

    def finish(self, cost: Tensor, coverage: Tensor | None = None) -> Tensor:
        """Turn costs into distances; `coverage` is given for rows that may have gaps."""
        if coverage is not None:
            rescaled = cost / coverage if self.name in ("euclidean", "manhattan") else cost
            cost = torch.where(coverage > 0, rescaled, torch.nan)
        if self.angular:
            return (cost / 2).clamp_(max=2.0)
        return cost.sqrt() if self.squared else cost

    def distance(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the distance between prepared rows and prototypes, broadcast like `cost`."""
        return self.finish(self.cost(rows, prototypes, gaps), self.coverage(rows) if gaps else None)
