"""What each cluster's rows are like, and what sets them apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from somatlas import Clustering
from somatlas.cli.features import Features
from somatlas.grid import Floats, Indices

_NOTABLE = 0.5  # standard deviations, for a third feature to be worth naming


class Portraits(NamedTuple):
    """A row for each cluster and a column for each feature; NaN where it has no value of one."""

    names: list[str]
    sizes: Indices
    means: Floats
    shifts: Floats  # from the mean of all rows, in their standard deviations

    def traits(self, cluster: int) -> list[str]:
        """Return the two or three features in which a cluster differs most, with their shifts."""
        shifts = self.shifts[cluster]
        order = [i for i in np.argsort(-np.abs(shifts), kind="stable") if np.isfinite(shifts[i])]
        chosen = order[:2] + [i for i in order[2:3] if abs(shifts[i]) >= _NOTABLE]
        return [f"{self.names[i]} {shifts[i]:+z.1f}" for i in chosen]


def portray(features: Features, clustering: Clustering) -> Portraits:
    """Return the portraits, from one pass over the rows that were clustered.

    The means are `Clustering.centers`, but for two cases in which those are not the rows' own:
    they fill gaps from the prototypes, and under cosine they are directions.
    """
    groups, start = clustering.n_clusters + 1, 0  # the first is the rows without a cluster
    counted = clustering.labels + 1
    counted[clustering.som.gross_outliers_] = -1  # they would decide every mean
    moments = np.zeros((4, len(features.columns), groups))
    origin = np.full(len(features.columns), np.nan)
    for batch in features:
        labels = counted[start : start + len(batch)]
        start += len(batch)
        for place, column in enumerate(batch):
            values = column.to_numpy()
            present = ~np.isnan(values) & (labels >= 0)
            values, owners = values[present], labels[present]
            if np.isnan(origin[place]) and len(values):
                origin[place] = values[0]  # a small spread about a large level keeps its digits
            offsets = values - origin[place]
            terms = (None, values, offsets, offsets**2)
            moments[:, place] += [np.bincount(owners, term, groups) for term in terms]
    with np.errstate(divide="ignore", invalid="ignore"):
        _, _, centre, square = moments.sum(axis=2) / moments[0].sum(axis=1)
        _, means, centres, _ = (moments / moments[0])[..., 1:].swapaxes(1, 2)
        shifts = (centres - centre) / np.sqrt(square - centre**2)
    sizes = np.bincount(clustering.labels + 1, minlength=groups)[1:]
    return Portraits(list(features.columns), sizes, means, shifts)
