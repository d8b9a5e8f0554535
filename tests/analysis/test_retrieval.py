import tracemalloc

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from somatlas import SOM

import reference


@given(
    layout=st.sampled_from(reference.LAYOUTS),
    metric=st.sampled_from(reference.METRICS),
    mode=st.sampled_from(["bmu_only", "bmu_neighborhood", "bmu_neighborhood_knn"]),
    order=st.integers(0, 3),
    least=st.integers(0, 90),
    seed=st.integers(0, 999),
)
def test_retrieval_equals_a_brute_force_set(layout, metric, mode, order, least, seed):
    rng = np.random.default_rng(seed)
    history, queries = (reference.with_gaps(rng.normal(size=(n, 6)), rng, 0.1) for n in (70, 9))
    W = rng.normal(size=(6, 7, 6))
    som = SOM.from_codebook(W, topology=layout[0], pbc=layout[1], metric=metric)
    labels = som.predict(history)
    found = som.collect_samples(
        queries, retrieval_mode=mode, neighborhood_order=order, min_samples=least, labels=labels
    )
    near = reference.within_order((6, 7), *layout, 0 if mode == "bmu_only" else order)
    for rows, distances in zip(found, reference.distances(queries, W, metric), strict=True):
        neurons = [] if np.isnan(distances[0]) else list(np.flatnonzero(near[distances.argmin()]))
        for neuron in distances.argsort() if neurons and mode.endswith("knn") else []:
            if np.isin(labels, neurons).sum() < least:
                neurons.append(neuron)
        assert sorted(rows) == list(np.flatnonzero(np.isin(labels, neurons)))


def test_one_query_in_any_form(wine):
    som = SOM(scale="standard").fit(wine.data)
    (expected,) = som.collect_samples(wine.data[5:6])
    assert 5 in expected
    assert_array_equal(som.collect_samples(wine.data.iloc[5]), [expected])
    som.fit(X := wine.data.to_numpy())
    for query in (X[5], list(X[5]), torch.tensor(X[5])):
        assert_array_equal(som.collect_samples(query)[0], expected)


def test_the_index_follows_the_latest_rows(rng):
    som = SOM().fit(rng.random((99, 2)))
    assert len(som.collect_samples([0, 0], min_samples=500)[0]) == 99
    assert len(som.partial_fit(rng.random((7, 2))).collect_samples([0, 0])[0]) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "seen no rows"),
        ({"labels": [0, 9]}, "neuron for each row"),
        ({"labels": [0.5]}, "neuron for each row"),
        ({"retrieval_mode": "knn"}, "retrieval_mode must be"),
        ({"min_samples": -1}, "min_samples must be"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        SOM.from_codebook(np.ones((2, 2, 1))).collect_samples([[0]], **options)


@pytest.fixture
def mostly_alike(rng):
    X = rng.normal(size=(40_000, 4))
    X[rng.random(len(X)) < 0.9] = 0
    return SOM((10, 10)).fit(X), X


def test_a_huge_answer_shares_rows_that_cannot_be_changed(mostly_alike):
    som, X = mostly_alike
    tracemalloc.start()
    found = som.collect_samples(X[:20_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(rows.nbytes for rows in found) > 5e9
    assert peak < 1e8
    for rows, alone in zip(found[::500], som.collect_samples(X[:20_000:500]), strict=True):
        assert_array_equal(rows, alone)
        assert alone.flags.writeable
        assert not rows.flags.writeable


def test_an_answer_that_cannot_fit_is_refused(mostly_alike, monkeypatch):
    som, X = mostly_alike
    memory = psutil.virtual_memory()._replace(available=10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(ValueError, match="Pass fewer queries"):
        som.collect_samples(torch.tensor(X[:20_000]))
