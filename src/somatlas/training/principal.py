"""The data's mean, spreads and two leading principal components, as the metric sees them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk, Rows
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.data.statistics import moments
from somatlas.resources import ordered_map

EXACT_FEATURES = 128  # wider data is searched in a Krylov subspace, with no d x d matrix
_KRYLOV_WIDTH, _KRYLOV_DEPTH = 6, 4
_KEPT_CELLS = 2**21


class Principal(NamedTuple):
    """A summary of the data, in the units of the prototypes."""

    mean: Tensor
    spread: Tensor  # each feature's standard deviation
    axes: Tensor  # (2, d): one standard deviation along each component
    deviations: tuple[float, float]  # their lengths, in the metric's units


def principal_components(data: TrainingData, rows: Rows) -> Principal:
    """Summarise `rows`, a selection of `data`. A gap counts as the feature's mean."""
    mean, spread = moments(rows, data.bounds)
    gain = data.distance.gain
    covariance_times = covariance_operator(rows, mean, gain)
    if rows.n_features <= EXACT_FEATURES:
        basis, product = torch.diag(torch.ones_like(gain)), covariance_times(None)
    else:
        basis, product = _krylov_basis(covariance_times, gain)
    variances, vectors = torch.linalg.eigh(basis.T @ (product * gain[:, None]))
    axes = mean.new_zeros(2, rows.n_features)
    deviations = [0.0, 0.0]
    leading = variances[-2:].tolist()[::-1]
    for i, variance in enumerate(leading):
        if variance > 1e-12 * leading[0] and variance > 0:
            deviations[i] = variance**0.5
            # Regressing on the component's scores also places the features of weight 0.
            axis = product @ vectors[:, -1 - i]
            axes[i] = axis * (_sign((axis * gain).cpu().numpy()) / deviations[i])
    return Principal(mean, spread, axes, (deviations[0], deviations[1]))


def _sign(loadings: np.ndarray) -> float:
    """Return the sign of the largest loading, or of the first among those that tie for it."""
    sizes = np.abs(loadings)
    return float(np.sign(loadings[(sizes >= sizes.max() * (1 - 1e-6)).argmax()]))


class Centred:
    """A chunk minus the `mean`, for products. A gap counts as the mean."""

    def __init__(self, chunk: Chunk, mean: Tensor) -> None:
        self._chunk, self._mean = chunk, mean
        if not isinstance(chunk, SparseChunk):
            self._dense = (
                (chunk.values - mean).nan_to_num_(0.0) if chunk.gaps else chunk.values - mean
            )

    def times(self, vectors: Tensor) -> Tensor:
        """Return the rows' products with (d, k) `vectors`."""
        if not isinstance(self._chunk, SparseChunk):
            return self._dense @ vectors
        products = torch.from_numpy(self._chunk.matrix @ vectors.numpy()).sub_(self._mean @ vectors)
        return products.masked_fill_(torch.from_numpy(self._chunk.lost)[:, None], 0)

    def scatter_times(self, vectors: Tensor) -> Tensor:
        """Return the weighted sum of ``x (x @ vectors)`` over the rows x."""
        chunk, scores = self._chunk, self.times(vectors)
        scores = scores if chunk.weights is None else scores.mul_(chunk.weights[:, None])
        if not isinstance(chunk, SparseChunk):
            return (scores.T @ self._dense).T
        sums = torch.from_numpy(chunk.matrix.T @ scores.numpy())
        return sums.addr_(self._mean, scores.sum(dim=0), alpha=-1)

    def scatter(self) -> Tensor:
        """Return `scatter_times` the identity."""
        chunk = self._chunk
        if isinstance(chunk, SparseChunk):
            return self.scatter_times(torch.diag(torch.ones_like(self._mean)))
        rooted = (
            self._dense if chunk.weights is None else self._dense * chunk.weights.sqrt()[:, None]
        )
        return rooted.T @ rooted


def covariance_operator(
    rows: Rows, mean: Tensor, gain: Tensor
) -> Callable[[Tensor | None], Tensor]:
    """Return the map from vectors V to ``cov(x, (x * gain) @ V)``; None is the identity."""
    total, d = rows.count.mass, rows.n_features
    # Each chunk's product is as large as the vectors, so wide rows go in few chunks.
    size = None if d <= EXACT_FEATURES else max(min(-(-len(rows) // 2), _KEPT_CELLS // d), 1)
    size = max(-(-len(rows) // 2), rows.sparse_chunk) if rows.sparse_chunk else size
    small = d > EXACT_FEATURES and (rows.sparse_chunk or len(rows) * d <= 2 * _KEPT_CELLS)
    kept = list(rows.map(lambda chunk: Centred(chunk, mean), size)) if small else None

    def product(vectors: Tensor | None) -> Tensor:
        scaled = None if vectors is None else vectors * gain[:, None]

        def part(centred: Centred) -> list[Tensor]:
            return [
                centred.scatter().mul_(gain) if scaled is None else centred.scatter_times(scaled)
            ]

        terms = (
            rows.map(lambda chunk: part(Centred(chunk, mean)), size)
            if kept is None
            else (ordered_map if mean.is_cpu else map)(part, kept)
        )
        return rows.total(terms, [(d, d if vectors is None else vectors.shape[1])])[0].div_(total)

    return product


def _krylov_basis(
    covariance_times: Callable[[Tensor | None], Tensor], gain: Tensor
) -> tuple[Tensor, Tensor]:
    """Return an orthonormal basis that nearly holds the leading components, and its product."""
    start = np.random.default_rng(0).normal(size=(len(gain), _KRYLOV_WIDTH))
    block = torch.from_numpy(start).to(gain.device)
    blocks: list[Tensor] = []
    products: list[Tensor] = []
    for _ in range(_KRYLOV_DEPTH):
        blocks.append(torch.linalg.qr(torch.cat([*blocks, block], dim=1)).Q[:, -_KRYLOV_WIDTH:])
        products.append(covariance_times(blocks[-1]))
        block = products[-1] * gain[:, None]
    return torch.cat(blocks, dim=1), torch.cat(products, dim=1)
