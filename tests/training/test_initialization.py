import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from somatlas import SOM


def start(X, shape, sample_weight=None, **params):
    som = SOM(shape, algorithm="minibatch", learning_rate=0, n_epochs=1, random_state=0, **params)
    return som.fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
@pytest.mark.parametrize("d", [3, 200])
def test_pca_spans_the_leading_axes(d, shape, topology, rng):
    axes = ortho_group.rvs(d, random_state=1)
    X = rng.normal(size=(2400, d)) * [10, 3, *[0.1] * (d - 2)] @ axes + np.resize([0, 100, 1000], d)
    som = start(X, shape, topology=topology)
    _, spreads, components = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    components *= np.sign(components[np.arange(d), abs(components).argmax(axis=1)])[:, None]
    plane = 2 * som.grid_.positions / som.grid_.positions.max(axis=0) - 1
    plane = plane if shape[1] > shape[0] else plane[:, ::-1]
    expected = X.mean(axis=0) + plane * spreads[:2] / np.sqrt(2400) @ components[:2]
    expected = expected.clip(X.min(axis=0), X.max(axis=0))
    assert_allclose(som.codebook_.reshape(-1, d), expected, atol=1e-4)


def test_one_feature_uses_every_neuron(rng):
    som = SOM((4, 6)).fit(rng.random((3000, 1)))
    assert len(set(som.labels_)) == 24


def test_random_start_fills_each_range(rng):
    X = rng.random((99, 2)) * [1, 5] + [10, -7]
    W = start(X, (30, 30), init="random").codebook_.reshape(-1, 2)
    assert_allclose([W.min(axis=0), W.max(axis=0)], [X.min(axis=0), X.max(axis=0)], atol=0.05)


@pytest.mark.parametrize(("n", "distinct"), [(100, 12), (10, 5)])
def test_sample_start_takes_rows_that_count(n, distinct, rng):
    X = rng.random((n, 2))
    W = start(X, (3, 4), np.arange(n) % 2, init="sample").codebook_.reshape(-1, 2)
    assert set(map(tuple, W)) <= set(map(tuple, X[1::2]))
    assert len(np.unique(W, axis=0)) >= distinct - 1


@pytest.mark.parametrize(("spreads", "ratio"), [([1, 1], 1), ([2, 1], 2), ([15, 1], 3)])
def test_automatic_shape(spreads, ratio, rng):
    rows, cols = SOM().fit(rng.normal(size=(10_000, 2)) * spreads).grid_.shape
    assert rows * cols == pytest.approx(500, rel=0.05)
    assert cols / rows == pytest.approx(ratio, rel=0.12)
