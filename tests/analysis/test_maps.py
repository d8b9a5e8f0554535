import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.manifold import trustworthiness

from somatlas import SOM

import reference


def chain(length, **params):
    return SOM.from_codebook(np.arange(float(length)).reshape(1, -1, 1), **params)


@given(layout=st.sampled_from(reference.LAYOUTS), n=st.integers(5, 120), seed=st.integers(0, 999))
def test_maps_equal_a_groupby(layout, n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(reference.with_gaps(rng.normal(size=(n, 3)), rng), index=rng.permutation(n))
    y = pd.DataFrame(reference.with_gaps(rng.normal(1e6, 1, (n, 2)), rng), index=X.index)
    som = SOM.from_codebook(rng.normal(size=(4, 5, 3)), topology=layout[0], pbc=layout[1])
    neurons = som.predict(X)
    groups = y[neurons >= 0].groupby(neurons[neurons >= 0])

    def check(found, expected):
        assert_allclose(found, expected.reindex(range(20)).to_numpy().reshape(4, 5, -1), rtol=1e-8)

    assert_array_equal(
        som.build_map("hit", X).ravel(), groups.size().reindex(range(20), fill_value=0)
    )
    for reduction in ("mean", "std", "median", "min", "max"):
        check(som.build_map("metric", X, y, reduction=reduction), groups.agg(reduction))
    check(som.build_map("metric", X, y[0])[..., None], groups[0].mean())
    sizes = groups.count()
    check(som.build_map("score", X, y), groups.std() / sizes**0.5 * np.log(sizes.sum() / sizes))
    check(som.build_map("rank", X, y), groups.mean().rank(method="min"))
    check(som.build_map("rank", X, y, by="std"), groups.std().rank(method="min"))
    classes = pd.Series(rng.choice(["a", "b", "c", None], n))
    labelled = som.build_map("classification", X, classes).ravel()
    for neuron, label in enumerate(labelled):
        modes = set(classes[neurons == neuron].mode())
        assert label in modes if modes else label is np.ma.masked


@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
@pytest.mark.parametrize("metric", reference.METRICS)
def test_u_matrix(metric, topology, pbc, rng):
    W = rng.normal(size=(4, 3, 5))
    near = reference.within_order((4, 3), topology, pbc, 1) & ~np.eye(12, dtype=bool)
    expected = reference.distances(W.reshape(-1, 5), W, metric).mean(axis=1, where=near)
    som = SOM.from_codebook(W, metric=metric, topology=topology, pbc=pbc)
    assert_allclose(som.build_map("distance"), expected.reshape(4, 3))


def test_an_even_chain_has_a_constant_u_matrix():
    assert_array_equal(chain(6).build_map("distance"), np.ones((1, 6)))


@pytest.mark.parametrize(
    "y",
    [
        *(np.array([7, 7, 9], dtype) for dtype in (np.int32, np.float32, np.uint8, str, object)),
        np.array([False, False, True]),
        np.array(["2020", "2020", "2021"], "datetime64[Y]"),
        pd.Series(["x", "x", "a"], dtype="category"),
        pd.Series(["x", pd.NA, "x"], dtype="string"),
        pl.Series(["x", "x", None]),
        torch.tensor([7, 7, 9]),
        [7, "a", 7],
    ],
    ids=str,
)
def test_majority_of_any_dtype(y):
    labels = chain(2).build_map("classification", [[0], [0], [0]], y)
    assert labels[0, 0] == y[0]
    assert labels.mask.tolist() == [[False, True]]
    assert not isinstance(y, np.ndarray) or labels.dtype == y.dtype


@pytest.mark.parametrize(("around", "winner"), [([7, 7, 7, 7], 1), ([7, 7, 7, 2], 2)])
def test_neighbours_break_a_tie_among_the_tied_only(around, winner):
    labels = chain(3).build_map("classification", [[1], [1], [0], [0], [2], [2]], [2, 1, *around])
    assert labels[0, 1] == winner


def test_without_rows_the_training_labels_serve(wine):
    som = SOM(scale="standard").fit(wine.data)
    assert_array_equal(som.build_map("hit"), som.build_map("hit", wine.data))
    assert_array_equal(
        som.build_map("rank", y=wine.target), som.build_map("rank", wine.data, wine.target)
    )
    assert_array_equal(som.build_map("component", feature="ash"), som.codebook_[..., 2])
    assert_array_equal(som.build_map("component", feature=-1), som.codebook_[..., 12])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["umatrix"], {}, "kind must be one of"),
        (["hit"], {}, "seen no rows"),
        (["hit"], {"by": "std"}, "no option 'by'"),
        (["component"], {"feature": "x"}, "index below 1"),
        (["metric", [[0]]], {}, "needs y"),
        (["metric", [[0]], [1, 2]], {}, "y has 2 rows"),
        (["metric", [[0]], ["a"]], {}, "y must be numeric"),
        (["metric", [[0]], [np.inf]], {}, "infinity"),
        (["metric", [[0]], [1]], {"reduction": "sum"}, "reduction must be"),
        (["classification", [[0]], [[1, 2]]], {}, "one column"),
    ],
)
def test_bad_requests(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        chain(3).build_map(*arguments, **options)


@pytest.mark.parametrize("metric", reference.METRICS)
def test_quality(metric, rng):
    X = rng.normal(size=(300, 4)) * [3, 2, 1, 1]
    som = SOM((12, 14), metric=metric).fit(X)
    residuals = X - som.quantize(X)
    expected = {
        "quantization_error": som.quantization_error(X),
        "euclidean_quantization_error": np.linalg.norm(residuals, axis=1).mean(),
        "topographic_error": som.topographic_error(X),
        "explained_variance": 1 - (residuals**2).sum() / (X.var(axis=0).sum() * 300),
        "kaski_lagus_error": -som.score(X),
        "trustworthiness": trustworthiness(X, som.embed(X), metric=metric),
        "empty_share": 1 - len(set(som.labels_)) / 168,
    }
    if metric == "euclidean":
        del expected["euclidean_quantization_error"]
    assert som.quality(np.r_[X, [[np.nan] * 4]]) == pytest.approx(expected)
    assert np.isfinite(list(som.quality(reference.with_gaps(X, rng)).values())).all()


@pytest.mark.parametrize(("shape", "lag"), [((3, 4), 1), ((3, 4), 3), ((51, 50), 1)])
def test_transitions(shape, lag, rng):
    X = rng.normal(size=(200, 2))
    X[50] = np.nan
    som = SOM(shape).fit(X)
    expected = np.zeros((shape[0] * shape[1],) * 2, int)
    for a, b in zip(som.labels_, som.labels_[lag:], strict=False):
        expected[a, b] += a >= 0 and b >= 0
    for found in (som.transitions(X, lag), som.transitions(lag=lag)):
        np.testing.assert_array_equal(found.toarray() if shape[0] > 50 else found, expected)
    assert som.transitions(X[:2], 5).sum() == 0


def test_hits_by_group(rng):
    X, groups = rng.normal(size=(200, 2)), rng.choice(["b", "a", None], 200)
    som = SOM((3, 4)).fit(X)
    expected = np.stack([som.build_map("hit", X[groups == name]) for name in "ab"], axis=2)
    np.testing.assert_array_equal(som.build_map("hit", groups=groups), expected)
