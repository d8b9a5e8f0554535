"""The one update step, and the rules that it can apply. The online rule is in `online`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from somatlas.data.rows import spans
from somatlas.data.statistics import Bounds
from somatlas.distances import Distance
from somatlas.resources import ordered_map
from somatlas.search.contract import NeuronSums
from somatlas.training.smoothing import Neighborhood, SmoothedSums, smooth

Rule = Callable[[Tensor, SmoothedSums, Bounds], Tensor]

_BLOCK_CELLS = 2**17
_LEAST_WEIGHT = 1e-290  # a smaller one is about to underflow, and has lost its digits


class Sums(Protocol):
    """Each neuron's sums of its rows' `values`, and the `weights` behind them."""

    @property
    def values(self) -> Tensor: ...
    @property
    def weights(self) -> Tensor: ...


def update(
    prototypes: Tensor,
    sums: Sums,
    neighborhood: Neighborhood,
    rule: Rule,
    bounds: Bounds,
    distance: Distance | None,
) -> Tensor:
    """Smooth the `sums`, apply the `rule` within `bounds`, and normalise for any `distance`."""

    def moved_in(features: slice) -> Tensor:
        weights = sums.weights if sums.weights.shape[1] == 1 else sums.weights[:, features]
        smoothed = smooth(neighborhood, sums.values[:, features], weights)
        return rule(prototypes[:, features], smoothed, Bounds(*(end[features] for end in bounds)))

    step = max(_BLOCK_CELLS // len(prototypes), 128)
    if rule is batch_rule and prototypes.is_cpu and prototypes.shape[1] > 2 * step:
        # A wide codebook goes through the cache in blocks, without copies of its own size.
        moved = torch.empty_like(prototypes)
        for _ in ordered_map(
            lambda span: moved[:, span].copy_(moved_in(span)), spans(prototypes.shape[1], step)
        ):
            pass
    else:
        moved = rule(prototypes, smooth(neighborhood, sums.values, sums.weights), bounds)
    if (
        rule is batch_rule
        and distance
        and isinstance(sums, NeuronSums)
        and sums.squared_lengths is not None
    ):
        smoothed = smooth(neighborhood, sums.squared_lengths, sums.hits[:, None])
        moved = _stretched(moved, (smoothed.values / smoothed.weights).sqrt_(), distance).clamp_(
            *bounds
        )
    return moved if distance is None else distance.normalize(moved)


def _stretched(means: Tensor, lengths: Tensor, distance: Distance) -> Tensor:
    """Bring the `means` to these `lengths`, where both are known."""
    return means.mul_((lengths / distance.scaling.length(means)).nan_to_num_(1.0, 1.0, 1.0))


def batch_rule(prototypes: Tensor, sums: SmoothedSums, bounds: Bounds) -> Tensor:
    """``w += sum(h (x - w)) / sum|h|``: the h-weighted mean of the rows, unless h repels."""
    if sums.repels:
        return _step(prototypes, sums, 1.0, sums.magnitudes, bounds)
    means = (sums.values / sums.weights).clamp_(*bounds)  # undoes rounding, nothing more
    reached = is_reached(sums.weights)
    return means if means.is_cpu and reached.all() else torch.where(reached, means, prototypes)


def is_reached(weights: Tensor) -> Tensor:
    """Return which smoothed `weights` are enough to take a mean by."""
    return weights > _LEAST_WEIGHT


def minibatch_rule(rate: float, prototypes: Tensor, sums: SmoothedSums, bounds: Bounds) -> Tensor:
    """``w += rate sum(h (x - w)) / max(1, sum|h|)``."""
    return _step(prototypes, sums, rate, sums.magnitudes.clamp(min=1), bounds)


def blend_rule(
    gathered: Tensor, row_weight: float, prototypes: Tensor, sums: SmoothedSums, bounds: Bounds
) -> Tensor:
    """``w += sum(h (x - w)) / (gathered + sum|h|)``: the mean of the old rows and the new.

    The divisor is at least one `row_weight`, so that a distant row, whose h is tiny, moves an
    empty neuron only a little.
    """
    return _step(prototypes, sums, 1.0, (gathered + sums.magnitudes).clamp_(min=row_weight), bounds)


def confine(moved: Tensor, before: Tensor, bounds: Bounds, repels: bool) -> Tensor:
    """Clip prototypes to the data's range, so that repulsion cannot push them away for ever.

    Without repulsion this only undoes rounding, so a prototype that started outside may stay there.
    """
    if repels:
        return moved.clamp_(*bounds)
    return moved.clamp_(bounds.low.minimum(before), bounds.high.maximum(before))


def _step(
    prototypes: Tensor, sums: SmoothedSums, rate: float, divisor: Tensor, bounds: Bounds
) -> Tensor:
    gain = torch.where(divisor > _LEAST_WEIGHT, rate / divisor, 0.0)
    moved = prototypes.addcmul(sums.values.addcmul(sums.weights, prototypes, value=-1), gain)
    return confine(moved, prototypes, bounds, sums.repels)
