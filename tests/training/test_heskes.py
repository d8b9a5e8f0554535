import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM
from somatlas.training.heskes import HeskesSearch

import reference


def test_the_winner_has_the_nearest_neighbourhood(rng):
    X, W, weights = rng.normal(size=(80, 3)), rng.normal(size=(5, 6, 3)), [2, 1, 0.5]
    H = reference.kernel("gaussian", reference.grid_distances((5, 6), "rectangular", False), 0.4)
    costs = reference.distances(X, W, weights=weights) ** 2 @ H / H.sum(axis=0)
    with SOM.from_codebook(W, feature_weights=weights)._query(X) as (plain, rows):
        search = HeskesSearch(type(plain), plain.grid, plain.metric, plain.prototypes, len(X))
        matches = search.match(rows.read(slice(0, len(X))))
    assert_array_equal(matches.best, costs.argmin(axis=1))
    assert_allclose(matches.distance, np.sqrt(costs.min(axis=1)))
