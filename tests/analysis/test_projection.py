import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import csgraph_from_dense, floyd_warshall

from somatlas import SOM, Grid
from somatlas.analysis.errors import path_lengths

import reference


@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
@pytest.mark.parametrize("metric", reference.METRICS)
def test_score_is_minus_the_kaski_lagus_error(metric, topology, pbc, rng):
    X, W = reference.with_gaps(rng.normal(size=(70, 5)), rng), rng.normal(size=(4, 9, 5))
    W[1, 1] = W[1, 2]  # a step of length 0 is still a step
    flat, D = W.reshape(-1, 5), reference.distances(X, W, metric)
    steps = reference.distances(flat, flat, metric).clip(min=0)
    steps[~reference.within_order((4, 9), topology, pbc, 1)] = np.inf
    paths = floyd_warshall(csgraph_from_dense(steps, null_value=np.inf))
    expected = np.nanmean(D.min(axis=1) + paths[tuple(reference.best_two(D))])
    som = SOM.from_codebook(W, metric=metric, topology=topology, pbc=pbc)
    assert som.score(X) == pytest.approx(-expected)


@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
def test_positions(topology, pbc, metric, rng):
    X = reference.with_gaps(rng.normal(size=(400, 4)), rng)
    som = SOM((6, 5), topology=topology, pbc=pbc, metric=metric).fit(X)
    found = som.labels_ >= 0
    xy, inside = som.transform(X), som.embed(X)
    assert_allclose(xy[found], reference.positions((6, 5), topology)[som.labels_[found]])
    assert_array_equal(som.grid_.nearest(inside), som.labels_)
    assert np.abs(inside - xy)[found].mean() > 0.05
    prototypes = som.codebook_.reshape(-1, 4)[som.labels_]
    prototypes[~found] = np.nan
    assert_array_equal(som.inverse_transform(inside), prototypes)
    assert np.isnan(xy[~found]).all()


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_embed_recovers_places_on_a_flat_map_whatever_the_noise(topology, rng):
    grid = Grid((6, 7), topology)
    som = SOM.from_codebook(np.c_[grid.positions, np.zeros(42)].reshape(6, 7, 3), topology=topology)
    xy = grid.positions[rng.integers(42, size=300)] + rng.uniform(-0.3, 0.3, (300, 2))
    assert_allclose(som.embed(np.c_[xy, rng.normal(0, 5, 300)]), xy, atol=1e-9)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_quantize_and_impute(scale, rng):
    whole = np.outer(rng.normal(size=900), [1, 2, -3, 4]) + 50
    X = reference.with_gaps(whole, rng)
    som = SOM((3, 30), scale=scale).fit(X)
    found = som.labels_ >= 0
    assert_array_equal(som.quantize(X)[found], som.codebook_.reshape(-1, 4)[som.labels_[found]])
    assert_array_equal(som.impute(X), np.where(np.isnan(X), som.quantize(X), X))
    assert np.abs(som.impute(X) - whole)[found].mean() < 0.05
    assert np.isnan(som.impute(X)[3]).all()


def test_cosine_prototypes_take_the_length_of_the_row():
    som = SOM.from_codebook([[[1, 2, 2], [-1, 0, 0]]], metric="cosine")
    assert_allclose(som.quantize([[0, 0, 6], [0, 0, 0]]), [[2, 4, 4], [np.nan] * 3])
    assert_allclose(som.impute([[10, np.nan, 20]]), [[10, 20, 20]])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "chebyshev"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_search_or_none_gives_the_same_bits_as_two(metric, dtype, rng):
    X = rng.normal(size=(20_000, 4)).astype(dtype)
    X[3], X[-5, 1] = np.nan, np.nan
    som = SOM((5, 6), metric=metric, scale="standard").fit(X[:300])
    expected = som.predict(X), som.bmu_distances(X)
    for known in (None, expected[0]):
        for found, wanted in zip(som.place(X, known)[:2], expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_row_is_as_far_from_its_bmu_as_from_the_nearest_neuron(rng):
    X, W = rng.normal(size=(50, 3)), rng.normal(size=(3, 4, 3))
    som = SOM.from_codebook(W)
    expected = np.linalg.norm(X[:, None] - W.reshape(12, 3), axis=2)
    assert_allclose(som.distances(X), expected)
    assert_allclose(som.bmu_distances(X), expected.min(axis=1))


@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
def test_paths_are_the_shortest(topology, pbc, either_path, rng):
    codebook = rng.normal(size=(6, 9, 3)).round() ** 3  # with steps of length 0, and detours
    W, linked = codebook.reshape(54, 3), reference.within_order((6, 9), topology, pbc, 1)
    expected = np.where(linked, reference.distances(W, W), np.inf)
    for via in range(54):
        expected = np.minimum(expected, expected[:, [via]] + expected[via])
    sources, targets = rng.integers(54, size=(2, 400))
    with SOM.from_codebook(codebook, topology=topology, pbc=pbc).map_.searching(W) as (search, _):
        np.testing.assert_allclose(
            path_lengths(search, sources, targets), expected[sources, targets]
        )
