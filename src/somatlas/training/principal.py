"""The data's mean, spreads and two leading principal components, as the metric sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk, Rows
from somatlas.data.statistics import moments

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
    covariance_times = _covariance_operator(rows, mean, gain)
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


def _covariance_operator(
    rows: Rows, mean: Tensor, gain: Tensor
) -> Callable[[Tensor | None], Tensor]:
    """Return the map from vectors V to ``cov(x, (x * gain) @ V)``; None is the identity."""
    total, d = rows.count.mass, rows.n_features

    def centre(chunk: Chunk) -> Tensor:
        centred = chunk.values - mean
        if chunk.gaps:
            centred.nan_to_num_(0.0)
        return centred if chunk.weights is None else centred.mul_(chunk.weights.sqrt()[:, None])

    def part(centred: Tensor, vectors: Tensor | None) -> Tensor:
        if vectors is None:
            return (centred.T @ centred).mul_(gain)
        return ((centred @ (vectors * gain[:, None])).T @ centred).T

    small = d > EXACT_FEATURES and len(rows) * d <= _KEPT_CELLS
    kept = list(rows.map(centre, len(rows))) if small else None  # the Krylov search returns to it

    def product(vectors: Tensor | None) -> Tensor:
        terms: Iterable[list[Tensor]] = (
            rows.map(lambda chunk: [part(centre(chunk), vectors)])
            if kept is None
            else ([part(centred, vectors)] for centred in kept)
        )
        return rows.total(terms, [(d, d if vectors is None else vectors.shape[1])])[0] / total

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
