"""The ways in which the command parts a table's rows: clusters, and the regions of one cloud."""

from typing import Any

import numpy as np

from somatlas import SOM, Clustering, SOMClustering

_REGIONS = 4


def partitions_of(model: Any) -> dict[str, Clustering]:
    """Return a model's clusters, and compact regions too if it has found a single cloud."""
    if not isinstance(model, SOMClustering):
        return {}
    found = model.clustering_
    regions = regions_of(model.som_, found) if model.n_clusters is None else None
    return {"cluster": found} if regions is None else {"cluster": found, "region": regions}


def regions_of(som: SOM, found: Clustering) -> Clustering | None:
    """Return compact regions of a map, if what was `found` on it is a single cloud."""
    if found.n_groups != 1 or found.n_clusters != 1:
        return None
    fitted = som.map_
    means = (fitted.row_means() * fitted.schema.scaling.gain)[fitted.stats.hits > 0]
    count = min(_REGIONS, len(np.unique(means, axis=0)))
    if not fitted.distance.of_points and not found.scores["inertia"] > 0:
        return None  # the rows differ, but not by this distance
    return som.cluster("ward", count) if count > 1 else None
