"""What a map keeps of its rows' spread, and the tables that a clustering makes of it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from somatlas import SOM

import reference


def scatter_by_neuron(X, labels, weights, n_neurons):
    scatter = np.zeros((n_neurons, X.shape[1]))
    for neuron, feature in np.ndindex(scatter.shape):
        own = (labels == neuron) & ~np.isnan(X[:, feature])
        if own.any():
            values = X[own, feature]
            mean = np.average(values, weights=weights[own])
            scatter[neuron, feature] = weights[own] @ (values - mean) ** 2
    return scatter


@given(
    seed=st.integers(0, 999),
    gaps=st.sampled_from([0, 0.2]),
    backend=st.sampled_from(["auto", "torch"]),
)
def test_the_scatter_is_about_each_neurons_mean_also_after_more_rows(seed, gaps, backend):
    rng = np.random.default_rng(seed)
    X, weights = 1e6 + rng.normal(size=(90, 3)), rng.uniform(0.5, 2, 90)
    X = reference.with_gaps(X, rng, gaps) if gaps else X
    som = SOM((3, 3), search_backend=backend).fit(X[:60], sample_weight=weights[:60])
    first = som.labels_
    expected = scatter_by_neuron(X[:60], first, weights[:60], 9)
    assert_allclose(som.map_.stats.scatter, expected, atol=1e-6)
    som.partial_fit(X[60:], sample_weight=weights[60:])
    expected = scatter_by_neuron(X, np.r_[first, som.labels_], weights, 9)
    assert_allclose(som.map_.stats.scatter, expected, atol=1e-6)


@pytest.fixture
def table(rng):
    X, _ = make_blobs([150, 100, 50], centers=np.eye(4)[:3] * 15, random_state=0)
    frame = pd.DataFrame(reference.with_gaps(X, rng, 0.02), columns=list("abcd"))
    return frame.assign(d=frame["d"] * 100 + 1e7)


@pytest.mark.parametrize("from_rows", [False, True])
def test_describe_gives_the_rows_own_figures(from_rows, table):
    found = SOM().fit(table).cluster(n_clusters=3)
    lines = found.describe(table if from_rows else None).rows(named=True)
    clusters = table[found.labels >= 0].groupby(found.labels[found.labels >= 0])
    means, variances = clusters.mean(), clusters.var(ddof=0)
    assert len(lines) == 12
    assert [line["feature"] for line in lines[::4]] == ["a", "b", "c"]
    for line in lines:
        own, mean, variance = line["cluster"], means[line["feature"]], variances[line["feature"]]
        others = mean.drop(own)
        apart = (others - mean[own]).abs() / np.sqrt((variance.drop(own) + variance[own]) / 2)
        typical = np.sqrt((1 + apart).prod()) - 1
        expected = [mean[own], variance[own] ** 0.5, others.min(), others.max(), typical]
        assert_allclose(list(line.values())[2:], expected, rtol=1e-6)


def test_abundance_is_a_cross_table_of_shares(table, rng):
    table.iloc[0] = -1e9
    found, sites = SOM().fit(table).cluster(), rng.choice(["north", "south", None], 300)
    sites[0] = "north"
    shares = found.abundance(sites)
    assert shares.columns == ["group", "rows", "cluster_0", "cluster_1", "cluster_2", "noise"]
    assert shares["group", "rows"].rows() == sorted(pd.Series(sites).value_counts().items())
    expected = pd.crosstab(sites, found.labels, normalize="index")[[0, 1, 2, -1]]
    assert_allclose(shares[:, 2:].to_numpy(), expected)
    assert found.abundance(sites[::-1], table[::-1]).equals(shares)
    with pytest.raises(ValueError, match="groups has 5 rows"):
        found.abundance(sites[:5])
