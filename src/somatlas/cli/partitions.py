"""The ways in which the command parts a table's rows: clusters, and the regions of one cloud."""

from typing import Any

import numpy as np

from somatlas import Clustering, SOMClustering

_REGIONS = 4


def partitions_of(model: Any) -> dict[str, Clustering]:
    """Return a model's clusters, and compact regions too if it has found a single cloud."""
    if not isinstance(model, SOMClustering):
        return {}
    found, fitted = model.clustering_, model.som_.map_
    if model.n_clusters is not None or found.n_groups != 1 or found.n_clusters != 1:
        return {"cluster": found}
    means = (fitted.row_means() * fitted.schema.scaling.gain)[fitted.stats.hits > 0]
    if (count := min(_REGIONS, len(np.unique(means, axis=0)))) < 2:
        return {"cluster": found}
    return {"cluster": found, "region": model.som_.cluster("kmeans", count)}
