"""The quick screen of small maps, and searching repeated rows once."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import SOM
from somatlas.search.cpu import fused

import reference


def matches(som, X):
    with som.map_.searching(X) as (search, rows):
        return search.match(rows.read(slice(0, len(X))), second=True)


@given(
    d=st.integers(1, 70),
    n_neurons=st.integers(3, 128),
    noise=st.floats(-8, 0),
    offset=st.sampled_from([0, 1e4]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 999),
)
def test_lanes_keep_every_near_tie(d, n_neurons, noise, offset, dtype, seed):
    rng = np.random.default_rng(seed)
    centres = offset + rng.normal(size=(30, d)) * rng.lognormal(size=d)
    X, W = (
        centres[rng.integers(30, size=n)] + rng.normal(0, 10**noise, (n, d))
        for n in (77, n_neurons)
    )
    X = X.astype(dtype)
    som, D = SOM.from_codebook(W[None]), cdist(X, W)
    found = matches(som, X)
    assert_allclose(
        np.take_along_axis(D, np.c_[found.best, found.second], 1), np.sort(D)[:, :2], rtol=1e-11
    )
    assert_allclose(found.distances, D.min(axis=1), rtol=1e-11)
    assert_array_equal(som.predict(X), found.best)


def test_lanes_settle_nearly_all_rows_of_a_trained_map(rng):
    X = rng.normal(size=(5000, 12))
    som = SOM((10, 10)).fit(X)
    with mock.patch.object(fused.match_kernel, "match", wraps=fused.match_kernel.match) as slow:
        assert_array_equal(som.predict(X), cdist(X, som.codebook_.reshape(100, 12)).argmin(axis=1))
    assert sum(len(call.args[4]) for call in slow.call_args_list) < 50


@pytest.mark.parametrize("metric", [*reference.METRICS, "tanimoto"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repeated_rows_are_searched_once(metric, dtype, rng):
    distinct = reference.with_gaps((rng.random((40, 5)) < 0.5).astype(dtype), rng, 0.05)
    which = rng.integers(40, size=6000)
    som = SOM.from_codebook(rng.random((6, 7, 5)).round(), metric=metric)
    search = fused.FusedSearch._search
    with mock.patch.object(fused.FusedSearch, "_search", autospec=True, side_effect=search) as spy:
        found = matches(som, distinct[which])
    assert len(spy.call_args.args[1]) <= 40
    D = reference.distances(distinct, som.codebook_, metric)
    assert_array_equal([found.best, found.second], reference.best_two(D)[:, which])
    assert_allclose(found.distances, D.min(axis=1)[which], atol=1e-12)


def test_repeats_that_stop_are_given_up_on(rng):
    X = np.r_[np.zeros((2000, 3)), rng.normal(size=(9000, 3))]
    som = SOM.from_codebook(rng.normal(size=(6, 7, 3)))
    assert_array_equal(matches(som, X).best, cdist(X, som.codebook_.reshape(42, 3)).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("shape", [(10, 12), (40, 40)])
@pytest.mark.parametrize("detail", [1e-6, 1e-8])
def test_crowds_get_a_search_of_their_own(metric, shape, detail, rng):
    X, W = (
        np.eye(6)[rng.integers(3, size=n)] + detail * rng.normal(size=(n, 6))
        for n in (900, np.prod(shape))
    )
    X[::100], W[:3] = rng.normal(size=(9, 6)), W[3:6]
    with mock.patch.object(fused, "crowds", wraps=fused.crowds) as zoomed:
        found = matches(SOM.from_codebook(W.reshape(*shape, 6), metric=metric), X)
    assert zoomed.called
    expected = matches(
        SOM.from_codebook(W.reshape(*shape, 6), metric=metric, search_backend="torch"), X
    )
    assert_array_equal([found.best, found.second], [expected.best, expected.second])
    assert_allclose(found.distances, expected.distances, rtol=1e-6)
