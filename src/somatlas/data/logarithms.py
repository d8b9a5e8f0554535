"""Matching columns by their logarithms, zeros included.

Below a column's `floor`, the logarithm goes on as a straight line. So it has an inverse everywhere,
and a zero counts as ``floor / e``, much as half a detection limit would.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Floats

_FEWEST_VALUES = 20
_STRONG_SKEW = 1.5  # with the tails clipped. A log-normal column then spans a factor of about 10
_MOST_NEGATIVE = 0.01
_LOWEST_SHARE = 0.05


def to_logarithms(values: NDArray[Any], floors: Floats | float) -> Floats:
    """Return the logarithms of `values`, whose last axis goes with the `floors`."""
    logarithms: Floats = np.log(np.maximum(values, floors)) + np.minimum(values / floors - 1, 0)
    return logarithms


def from_logarithms(logarithms: Floats, floors: Floats | float) -> Floats:
    """Undo `to_logarithms`."""
    above = logarithms - np.log(floors)
    # Rounding would make a zero slightly negative.
    below = np.where(np.abs(1 + above) < 1e-12, 0, floors * (1 + above))
    return np.where(above < 0, below, np.exp(logarithms))


def floor_of(sample: Floats) -> float:
    """Return the floor for a column with this `sample` of values.

    Zeros come to lie just below the small values, and not below a stray tiny one.
    """
    positive = sample[(sample > 0) & (sample < np.inf)]
    if not len(positive):
        return 1.0
    zeros = np.count_nonzero(sample == 0) / len(sample)
    lowest = float(np.quantile(positive, min(zeros, _LOWEST_SHARE), method="lower"))
    return lowest if zeros else lowest / 2


def is_strongly_skewed(sample: Floats) -> bool:
    """Return whether a positive column has a long upper tail, which logarithms would mend."""
    sample = sample[np.isfinite(sample)]
    if len(sample) < _FEWEST_VALUES or (sample < 0).mean() > _MOST_NEGATIVE:
        return False
    # A few wild cells are no tail.
    clipped = sample.clip(*np.quantile(sample, [0.02, 0.98], method="nearest")).clip(min=0)
    skew = _skewness(clipped)
    return (
        skew > _STRONG_SKEW and abs(_skewness(to_logarithms(clipped, floor_of(sample)))) < skew / 2
    )


def _skewness(values: Floats) -> float:
    if not (span := np.ptp(values)):
        return 0.0
    centred = (values - values.mean()) / span
    squares = centred * centred
    return float((squares * centred).mean() / squares.mean() ** 1.5)
