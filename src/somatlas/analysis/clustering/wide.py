"""The neurons of a map that has far more features than neurons, on as few axes as they span."""

from __future__ import annotations

import numpy as np

from somatlas.analysis.clustering.cells import MOST_AXES, Cells, with_rest
from somatlas.analysis.clustering.scores import effective_dimensions
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats

_WIDE = 2000  # features


def is_wide(fitted: FittedMap) -> bool:
    """Return whether fewer axes would pay. Gaps are filled feature by feature, so they need all."""
    stats, least = fitted.stats, max(_WIDE, fitted.grid.n_neurons)
    complete = stats.weights.shape[1] == 1 and stats.scatter is not None
    return complete and stats.values.shape[1] > least


def scaled_means(fitted: FittedMap) -> Floats:
    """Return the mean of each neuron's rows, in scaled units.

    Means of directions are at unit length, unless the rows differ more than they agree, as texts
    do. Stretching their short means would then push the neurons of one topic apart.
    """
    stats, scaling = fitted.stats, fitted.schema.scaling
    means = stats.means(otherwise=fitted.prototypes())
    if fitted.distance.directional:
        several = stats.hits * (stats.n_rows > 1)
        if (several * scaling.length(means)[:, 0].square()).sum() >= several.sum() / 2:
            means = fitted.distance.normalize(means)
    return means.mul_(scaling.gain).numpy()


def on_spanned_axes(fitted: FittedMap) -> tuple[Floats, Cells, float]:
    """Return points at the neurons' exact distances, the occupied cells, and their dimensions."""
    stats, gain = fitted.stats, fitted.schema.scaling.gain
    assert stats.scatter is not None
    hits, means = stats.hits.numpy(), scaled_means(fitted)
    means -= hits @ means / hits.sum()
    values, vectors = np.linalg.eigh(means @ means.T)
    kept = np.flatnonzero(values >= 1e-12 * values[-1])[::-1]
    lengths, vectors = np.sqrt(values[kept]) + 1e-300, vectors[:, kept]
    leading = means.T @ (vectors / lengths)[:, :MOST_AXES]
    scatter, squares, held = stats.scatter.numpy(), gain.square().numpy(), hits > 0
    spreads = (scatter @ squares)[held] / hits[held]
    dimensions = effective_dimensions(scatter.sum(axis=0) * squares)
    variances = np.outer(spreads, np.full(len(kept), 1 / max(dimensions, len(kept))))
    variances[:, :MOST_AXES] = (scatter @ (leading**2 * squares[:, None]))[held] / hits[held, None]
    variances *= (spreads / (variances.sum(axis=1) + 1e-300)).clip(max=1)[:, None]
    points = vectors * lengths
    cells = with_rest(Cells(hits[held], points[held], variances), spreads, dimensions)
    return points, cells, dimensions
