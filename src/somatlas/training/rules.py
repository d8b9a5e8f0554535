"""The update rules that act on smoothed sums. The online rule is in `online`."""

from __future__ import annotations

import torch
from torch import Tensor

from somatlas.data.statistics import Bounds
from somatlas.training.smoothing import Pull

_LEAST_REACH = 1e-290  # a smaller weight is about to underflow, and has lost its digits


def batch_update(prototypes: Tensor, pull: Pull, bounds: Bounds) -> Tensor:
    """``w += sum(h (x - w)) / sum|h|``: the h-weighted mean of the rows, unless h repels."""
    if pull.repels:
        return _step(prototypes, pull, 1.0, pull.size, bounds)
    means = (pull.values / pull.weight).clamp_(*bounds)  # undoes rounding, nothing more
    reached = pull.weight > _LEAST_REACH
    return means if means.is_cpu and reached.all() else torch.where(reached, means, prototypes)


def minibatch_update(prototypes: Tensor, pull: Pull, bounds: Bounds, rate: float) -> Tensor:
    """``w += rate sum(h (x - w)) / max(1, sum|h|)``."""
    return _step(prototypes, pull, rate, pull.size.clamp(min=1), bounds)


def blend_update(
    prototypes: Tensor, pull: Pull, bounds: Bounds, gathered: Tensor, row_weight: float
) -> Tensor:
    """``w += sum(h (x - w)) / (gathered + sum|h|)``: the mean of the old rows and the new.

    The divisor is at least one `row_weight`, or the far tail of the kernel would carry off every
    neuron that has gathered nothing.
    """
    return _step(prototypes, pull, 1.0, (gathered + pull.size).clamp_(min=row_weight), bounds)


def confine(moved: Tensor, before: Tensor, bounds: Bounds, repels: bool) -> Tensor:
    """Clip prototypes to the data's range, so that repulsion cannot push them away for ever.

    Without repulsion this only undoes rounding, and a start outside the range is left its place.
    """
    if repels:
        return moved.clamp_(*bounds)
    return moved.clamp_(bounds.low.minimum(before), bounds.high.maximum(before))


def _step(prototypes: Tensor, pull: Pull, rate: float, divisor: Tensor, bounds: Bounds) -> Tensor:
    gain = torch.where(divisor > _LEAST_REACH, rate / divisor, 0.0)
    moved = prototypes.addcmul(pull.values.addcmul(pull.weight, prototypes, value=-1), gain)
    return confine(moved, prototypes, bounds, pull.repels)
