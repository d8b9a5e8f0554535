from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM
from somatlas.training.heskes import HeskesSearch

import reference


def test_the_winner_has_the_nearest_neighbourhood(rng):
    X, W, weights = rng.normal(size=(80, 3)), rng.normal(size=(5, 6, 3)), [2, 1, 0.5]
    H = reference.kernel("gaussian", reference.grid_distances((5, 6), "rectangular", False), 0.4)
    costs = reference.distances(X, W, weights=weights) ** 2 @ H / H.sum(axis=0)
    with SOM.from_codebook(W, feature_weights=weights).map_.searching(X) as (plain, rows):
        search = HeskesSearch(type(plain), plain.grid, plain.distance, plain.prototypes, len(X))
        matches = search.match(rows.read(slice(0, len(X))))
    assert_array_equal(matches.best, costs.argmin(axis=1))
    assert_allclose(matches.distances, np.sqrt(costs.min(axis=1)))


@pytest.mark.parametrize(
    ("n_rows", "params", "expected"),
    [
        (20_000, {}, True),
        (20_000, {"metric": "cosine"}, True),
        (19_000, {}, False),
        (20_000, {"pbc": True}, False),
        (20_000, {"metric": "manhattan"}, False),
    ],
)
def test_the_automatic_plan_uses_it_on_large_tables(n_rows, params, expected, rng):
    with mock.patch.object(
        HeskesSearch, "match", autospec=True, side_effect=HeskesSearch.match
    ) as match:
        SOM((12, 12), **params).fit(rng.random((n_rows, 3)))
    assert match.called == expected
