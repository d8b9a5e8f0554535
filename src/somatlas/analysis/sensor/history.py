"""What a soft sensor keeps of its rows, and what it does with their wild values."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from somatlas.analysis.sensor.global_models import Inputs
from somatlas.data.lags import with_lags
from somatlas.data.statistics import Bounds
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices


def first_entries(
    fitted: FittedMap, values: Floats, targets: Floats, lags: tuple[int, ...]
) -> tuple[Indices, tuple[Any, ...]]:
    """Return which of the map's own rows are kept; and those rows, their targets and neurons.

    A value that the map found to be a gross outlier is filled in like a gap.
    """
    if not fitted.distance.directional:
        values = np.where(_outside(fitted.stats.bounds, values), np.nan, values)
    rows, neurons = with_lags(values, lags), fitted.labels
    inputs = Inputs.fit(rows, np.tile(fitted.schema.scaling.weights.numpy(), len(lags)))
    kept = _usable(targets, np.where(fitted.schema.lacks_values(values), -1, neurons))
    return kept, (inputs.fill(rows[kept]), targets[kept], neurons[kept])


def later_entries(
    fitted: FittedMap, rows: Floats, targets: Floats, neurons: Indices, inputs: Inputs
) -> tuple[Any, ...]:
    """Return the same for new `rows`, which have their lags."""
    kept = _usable(targets, neurons)
    filled = inputs.fill(rows[kept])
    return filled, targets[kept], unless_far(fitted, filled, neurons[kept])


def unless_far(fitted: FittedMap, rows: Floats, neurons: Indices) -> Indices:
    """Return the `neurons`, with -1 for a row that has a gross outlier.

    Such a row is kept, but no model uses it. The next map may find it to be of a new state.
    """
    far = _outside(fitted.noise_fences(), rows.reshape(-1, fitted.schema.n_features))
    return np.where(far.reshape(rows.shape).any(axis=1), -1, neurons)


def without_spikes(fences: Bounds, queries: Floats) -> Floats:
    """Make a gap of each value outside the `fences`, unless most of its row is."""
    outside = _outside(fences, queries)
    spikes = outside & (2 * outside.sum(axis=1, keepdims=True) <= outside.shape[1])
    return np.where(spikes, np.nan, queries)


def _outside(limits: Bounds, values: Floats) -> np.ndarray:
    return limits.excludes(torch.from_numpy(values)).numpy()


def _usable(targets: Floats, neurons: Indices) -> Indices:
    return np.flatnonzero(~np.isnan(targets).all(axis=1) & (neurons >= 0))
