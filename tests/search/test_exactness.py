"""Every search gives the neurons of a plain float64 statement of the metrics."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import SOM
from somatlas.search.cpu import fused

import reference
from reference import HARD_NUMBERS

BACKENDS = ["auto", "torch", "faiss"]


@pytest.fixture(autouse=True, params=["lanes", "tiles"], scope="module")
def screen(request):
    """Run each test with the quick screen of small maps, and with only that of large ones."""
    with mock.patch.object(fused.FusedSearch, "_takes_lanes", request.param == "lanes"):
        yield


def served(metric, backend):
    return backend != "faiss" or metric in ("euclidean", "cosine")


def best_two(som, X):
    with som.map_.searching(X) as (search, rows):
        matches = search.match(rows.read(slice(0, len(X))), second=True)
    return np.stack([matches.best, matches.second])


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
@pytest.mark.parametrize("metric", reference.METRICS)
def test_bmus_and_errors(metric, topology, pbc, gaps, rng):
    X, codebook = rng.normal(size=(60, 5)), rng.normal(size=(4, 7, 5))
    X = reference.with_gaps(X, rng) if gaps else X
    X[5] = 0
    weights = [1, 2.5, 0, 0.3, 1]
    D = reference.distances(X, codebook, metric, weights)
    for backend in (b for b in BACKENDS if served(metric, b)):
        som = SOM.from_codebook(
            codebook,
            metric=metric,
            topology=topology,
            pbc=pbc,
            feature_weights=weights,
            search_backend=backend,
        )
        assert_array_equal(som.predict(X), reference.best_two(D)[0])
        assert_array_equal([som.predict(x[None])[0] for x in X[:8]], som.predict(X)[:8])
        assert_allclose(som.distances(X), D, atol=1e-12)
        assert_allclose(som.bmu_distances(X), D.min(axis=1), atol=1e-12)
        errors = som.quantization_error(X), som.topographic_error(X)
        assert_allclose(errors, reference.errors(D, (4, 7), topology, pbc))


@given(
    metric=st.sampled_from(reference.METRICS),
    shape=st.tuples(st.integers(1, 9), st.integers(2, 9)),
    d=st.integers(1, 40),
    gaps=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64, np.int64]),
    seed=st.integers(0, 999),
)
def test_ties_go_to_the_lowest_index(metric, shape, d, gaps, dtype, seed):
    rng = np.random.default_rng(seed)
    X, codebook = rng.integers(-1, 3, (21, d)).astype(dtype), rng.integers(-1, 3, (*shape, d))
    X = reference.with_gaps(X, rng) if gaps and dtype != np.int64 else X
    expected = reference.best_two(reference.distances(X, codebook, metric))
    for backend in (b for b in BACKENDS if served(metric, b)):
        som = SOM.from_codebook(codebook, metric=metric, search_backend=backend)
        assert_array_equal(best_two(som, X), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("d", [3, 150])
@pytest.mark.parametrize("kind", HARD_NUMBERS)
def test_numbers_that_float32_gets_wrong(kind, d, backend, rng):
    X, W = (HARD_NUMBERS[kind](rng.normal(size=(n, d))) for n in (1500, 20 * 21))
    som = SOM.from_codebook(W.reshape(20, 21, d), search_backend=backend)
    D = cdist(X, W)
    found = np.take_along_axis(D, best_two(som, X).T, axis=1)
    assert_allclose(found, np.sort(D, axis=1)[:, :2], rtol=1e-11)
    assert_allclose(som.bmu_distances(X), D.min(axis=1), rtol=1e-11)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rows_far_beyond_float32(backend, rng):
    W = rng.normal(size=(6, 6, 3)) * 1e-30
    X = np.vstack([W[2, 3], rng.normal(size=(20, 3)) * 1e-22, rng.normal(size=(20, 3)) * 1e100])
    labels = SOM.from_codebook(W, search_backend=backend).predict(X)
    D = cdist(X, W.reshape(-1, 3))
    assert_allclose(D[np.arange(len(X)), labels], D.min(axis=1), rtol=1e-11)


@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("kind", [None, *HARD_NUMBERS])
@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize("d", [7, 19])
def test_pruning_loses_no_neuron(d, metric, kind, gaps, rng, monkeypatch):
    asked = []
    monkeypatch.setattr(fused.FusedSearch, "_takes_lanes", False)
    monkeypatch.setattr(fused.FusedSearch, "_pruning_pays", lambda *_: not asked.append(1))
    X = rng.normal(size=(2500, 2)) @ rng.normal(size=(2, d)) + rng.normal(0, 0.05, (2500, d))
    X = HARD_NUMBERS[kind](X / 2) if kind else X
    X = reference.with_gaps(X, rng, 0.1) if gaps else X
    som = SOM((29, 35), metric=metric).fit(X)
    asked.clear()
    found = best_two(som, X)
    expected = best_two(som.set_params(search_backend="torch"), X)
    if gaps and metric == "cosine":
        # No radius bounds these angles. Each search also renormalises the prototypes for each
        # row, and on nearly parallel rows that rounding can reorder neurons of equal distance.
        D, rows = som.distances(X), np.arange(len(X))
        assert_allclose(D[rows, found], D[rows, expected], rtol=1e-6)
    else:
        assert asked
        assert_array_equal(found, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_known_values(backend):
    def som(codebook, **params):
        return SOM.from_codebook(codebook, search_backend=backend, **params)

    assert som([[[5, 6, 7, 8]]]).quantization_error([[1, 2, 3, 4]]) == 8
    assert som([[[5, 6, 7, 8]]]).topographic_error([[1, 2, 3, 4]]) == 0
    assert som([[[0], [10], [1]]]).topographic_error([[0.4]]) == 1
    assert som([[[1, 2]]], metric="cosine").bmu_distances([[-3, -6]]) == pytest.approx(2)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("metric", reference.METRICS)
def test_a_row_equal_to_a_prototype_is_at_distance_zero(metric, rng):
    codebook = rng.normal(100, 30, (5, 6, 9))
    som, X = SOM.from_codebook(codebook, metric=metric), codebook.reshape(-1, 9)
    assert_array_equal(som.predict(X), np.arange(30))
    assert not som.bmu_distances(X).any()
    assert not som.distances(X).diagonal().any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_changed_codebook_is_searched_afresh(backend, rng):
    X, codebook = rng.normal(size=(50, 3)), rng.normal(size=(4, 5, 3))
    before = X.copy(), codebook.copy()
    som = SOM.from_codebook(codebook, search_backend=backend)
    labels = som.predict(X)
    som.codebook_[:] = som.codebook_[::-1, ::-1].copy()
    assert_array_equal(som.predict(X), 19 - labels)
    assert_array_equal(X, before[0])
    assert_array_equal(codebook, before[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_all_backends_train_the_same_map(metric, digits):
    first, *others = (SOM(metric=metric, search_backend=b).fit(digits.data) for b in BACKENDS)
    for other in others:
        assert_array_equal(other.codebook_, first.codebook_)


def test_faiss_says_what_it_cannot_serve(monkeypatch):
    with pytest.raises(ValueError, match="euclidean and cosine"):
        SOM(metric="manhattan", search_backend="faiss").fit(torch.eye(3))
    monkeypatch.setattr("somatlas.search.chooser.find_spec", lambda _: None)
    with pytest.raises(ImportError, match="pip install faiss-cpu"):
        SOM(search_backend="faiss").fit(torch.eye(3))


def test_pruning_is_chosen_only_where_it_pays(rng):
    sheet, noise = rng.random((9000, 2)) @ rng.random((2, 40)), rng.normal(size=(9000, 40))
    for X, pays in ((sheet, True), (noise, False)):
        with SOM((40, 40)).fit(X).map_.searching(X) as (search, _):
            assert search._pruning_pays(X, 2) == pays


def test_a_query_on_a_large_smooth_map_scores_few_of_its_tiles(rng, monkeypatch):
    X = rng.random((9000, 2)) @ rng.random((2, 40))
    som, match, scored = SOM((40, 40)).fit(X), fused.match_kernel.match, []
    monkeypatch.setattr(
        fused.match_kernel, "match", lambda *job: scored.append(match(*job)) or scored[-1]
    )
    som.predict(X)
    assert 0 < sum(scored) < 0.3 * len(X) * 1600 / fused.LANES


@given(d=st.integers(16, 400), noise=st.floats(-6, 0), seed=st.integers(0, 999))
def test_sixteen_bit_screening_keeps_every_near_tie(d, noise, seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(60, d)) * rng.lognormal(size=d)
    X, W = (centres[rng.integers(60, size=n)] + rng.normal(0, 10**noise, (n, d)) for n in (99, 180))
    expected = cdist(X, W).argsort(axis=1)[:, :2].T
    with mock.patch.object(fused, "HAS_INTEGER_PRODUCT", True):
        assert_array_equal(best_two(SOM.from_codebook(W.reshape(12, 15, d)), X), expected)


def test_the_sixteen_bit_screen_makes_the_shortlist(rng, monkeypatch):
    """With its table in the wrong order, a search that relies on it finds the wrong neurons."""
    monkeypatch.setattr(fused, "HAS_INTEGER_PRODUCT", True)
    monkeypatch.setattr(fused.FusedSearch, "_takes_lanes", False)
    W = rng.normal(size=(12, 16, 40))
    with SOM.from_codebook(W).map_.searching(W.reshape(-1, 40)) as (search, rows):
        chunk, tiles = rows.read(slice(0, 192)), search._tiling.integers[:-1]
        assert_array_equal(search.match(chunk).best, np.arange(192))
        tiles[:] = np.roll(tiles, 1, axis=0)
        assert (search.match(chunk).best.numpy() != np.arange(192)).mean() > 0.9


def test_the_sixteen_bit_screen_is_on_where_the_cpu_has_its_instruction():
    from numba.core.codegen import get_host_cpu_features

    assert ("+avx512vnni" in get_host_cpu_features()) == fused.HAS_INTEGER_PRODUCT
