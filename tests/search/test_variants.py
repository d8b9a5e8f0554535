"""Correlation, Bray-Curtis, Tanimoto and error bars run on the fast searches, and stay exact."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM
from somatlas.search.cpu import fused, match_kernel, variants
from somatlas.search.generic import GenericSearch
from somatlas.search.shortlist import ShortlistSearch

import reference
from reference import HARD_NUMBERS

pytestmark = pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")

METRICS = ["correlation", "braycurtis", "tanimoto"]
CASES = [*METRICS, "errors"]


@contextmanager
def kernel_runs(case):
    name = "match" if case == "correlation" else "match_variant"
    with mock.patch.object(match_kernel, name, wraps=getattr(match_kernel, name)) as kernel:
        yield
    assert kernel.called


def metric_of(case):
    return "euclidean" if case == "errors" else case


def errors_for(case, X, rng, decades=1):
    return 10 ** (decades * rng.random(X.shape)) if case == "errors" else None


def matches(som, X, errors=None, generic=False):
    with som.map_.searching(X, errors=errors) as (search, rows):
        if generic:
            search = GenericSearch(search.grid, search.distance, search.prototypes, len(X))
        found = search.match(rows.read(slice(0, len(X))), second=True)
    return np.stack([found.best.cpu(), found.second.cpu()]), found.distances.cpu().numpy()


def sheet(rng, n_rows, d):
    return rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, d)) + rng.normal(0, 0.05, (n_rows, d))


@given(
    metric=st.sampled_from(METRICS),
    shape=st.tuples(st.integers(1, 6), st.integers(2, 7)),
    d=st.integers(3, 40),
    gaps=st.booleans(),
    weighted=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 999),
)
def test_ties_go_to_the_lowest_index(metric, shape, d, gaps, weighted, dtype, seed):
    rng = np.random.default_rng(seed)
    X, W = rng.integers(0, 3, (21, d)).astype(dtype), rng.integers(0, 3, (*shape, d))
    X[2:] = reference.with_gaps(X[2:], rng) if gaps else X[2:]
    X[0], X[1, :2], X[5], W[0, 1] = np.arange(d), (2, 0), 0, 0
    weights = np.r_[1, 2, rng.integers(0, 3, d - 2)] if weighted else None
    D = reference.distances(X, W, metric, weights)
    with kernel_runs(metric):
        neurons, distances = matches(
            SOM.from_codebook(W, metric=metric, feature_weights=weights), X
        )
    assert_array_equal(neurons, reference.best_two(D))
    assert_allclose(distances, D.min(axis=1), atol=1e-12)


@given(
    kind=st.sampled_from(list(HARD_NUMBERS)),
    d=st.integers(1, 40),
    decades=st.sampled_from([0, 1, 8, 60, -60]),
    gaps=st.booleans(),
    seed=st.integers(0, 999),
)
def test_error_bars_of_any_size(kind, d, decades, gaps, seed):
    rng = np.random.default_rng(seed)
    X, W = (HARD_NUMBERS[kind](rng.normal(size=(n, d))).astype(float) for n in (50, 143))
    errors = errors_for("errors", X, rng, decades)
    errors[:, 1:][rng.random((50, d - 1)) < 0.3 * gaps] = np.inf
    D = reference.chi_distances(X, errors, W)
    with kernel_runs("errors"):
        neurons, distances = matches(SOM.from_codebook(W.reshape(11, 13, d)), X, errors)
    assert_allclose(np.take_along_axis(D, neurons.T, 1), np.sort(D)[:, :2], rtol=1e-11)
    assert_allclose(distances, D.min(axis=1), rtol=1e-11)


@given(
    metric=st.sampled_from(["braycurtis", "tanimoto"]),
    d=st.integers(2, 200),
    noise=st.floats(-9, 0),
    gaps=st.booleans(),
    signed=st.booleans(),
    seed=st.integers(0, 999),
)
def test_the_screen_of_ratios_keeps_every_near_tie(metric, d, noise, gaps, signed, seed):
    rng = np.random.default_rng(seed)
    centres = rng.lognormal(size=(40, d)) * rng.lognormal(size=(40, 1))
    X, W = (
        centres[rng.integers(40, size=n)] * rng.lognormal(0, 10**noise, (n, d)) for n in (99, 180)
    )
    X = reference.with_gaps(X, rng) if gaps else X
    som = SOM.from_codebook(W.reshape(12, 15, d), metric=metric)
    som.codebook_[:] -= signed  # as a linear start or the Mexican hat can leave them
    with kernel_runs(metric), mock.patch.object(fused, "HAS_INTEGER_PRODUCT", True):
        assert_array_equal(matches(som, X)[0], matches(som, X, generic=True)[0])


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("kind", [None, *HARD_NUMBERS])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("d", [7, 19])
def test_pruning_loses_no_neuron(d, case, kind, gaps, rng, monkeypatch):
    asked = []
    X = HARD_NUMBERS[kind](sheet(rng, 1500, d) / 2) if kind else sheet(rng, 1500, d)
    X = np.abs(X) if case == "braycurtis" else X
    X = reference.with_gaps(X, rng, 0.1) if gaps else X
    errors = errors_for(case, X, rng)
    som = SOM((23, 25), metric=metric_of(case)).fit(X, errors=errors)
    monkeypatch.setattr(fused.FusedSearch, "_takes_lanes", False)
    monkeypatch.setattr(fused.FusedSearch, "_pruning_pays", lambda *_: not asked.append(1))
    with kernel_runs(case):
        neurons, distances = matches(som, X, errors)
    expected, their_distances = matches(som, X, errors, generic=True)
    assert asked
    if case == "correlation":  # to normalise a prototype again can reorder equal distances
        D, rows = som.distances(X), np.arange(len(X))
        assert_allclose(D[rows, neurons], D[rows, expected], rtol=1e-6, atol=1e-20)
    else:
        assert_array_equal(neurons, expected)
        assert_allclose(distances, their_distances, rtol=1e-11)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("case", ["braycurtis", "tanimoto", "errors"])
def test_the_screen_makes_the_shortlist(case, gaps, rng):
    """With its tiles in the wrong order, a search that relies on them finds the wrong neurons."""
    W = rng.random((192, 12))
    X = np.where(np.eye(12)[np.arange(192) % 12] * gaps, np.nan, W)
    som = SOM.from_codebook(W.reshape(12, 16, 12), metric=metric_of(case))
    with som.map_.searching(X, errors=errors_for(case, X, rng)) as (search, rows):
        chunk, tiles = rows.read(slice(0, 192)), search._tiling.table[:-1]
        assert_array_equal(search.match(chunk).best, np.arange(192))
        tiles[:] = np.roll(tiles, 1, axis=0)
        assert (search.match(chunk).best.numpy() != np.arange(192)).mean() > 0.9


@pytest.mark.parametrize("case", ["braycurtis", "tanimoto", "errors"])
def test_a_query_on_a_large_smooth_map_scores_few_of_its_tiles(case, rng, monkeypatch):
    X = rng.random((9000, 2)) @ rng.random((2, 40))
    som, match, scored = (
        SOM((40, 40), metric=metric_of(case)).fit(X),
        match_kernel.match_variant,
        [],
    )
    monkeypatch.setattr(
        match_kernel, "match_variant", lambda *job: scored.append(match(*job)) or scored[-1]
    )
    som.predict(X, errors=errors_for(case, X, rng))
    assert 0 < sum(scored) < 0.3 * len(X) * 1600 / fused.LANES


def test_correlation_shortlists_rows_with_gaps(rng):
    X, W = reference.with_gaps(rng.normal(size=(60, 30)), rng), rng.normal(size=(6, 7, 30))
    with mock.patch.object(ShortlistSearch, "_settle", autospec=True) as settle:
        X = X[~np.isnan(X).all(axis=1)]
        neurons, _ = matches(SOM.from_codebook(W, metric="correlation"), X)
    assert not settle.called
    assert_array_equal(neurons, reference.best_two(reference.distances(X, W, "correlation")))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_compiled_and_plain_code_train_the_same_map(case, gaps, rng):
    X = np.exp(sheet(rng, 6000, 9) / 2).astype(np.float32)
    X = reference.with_gaps(X, rng, 0.05) if gaps else X
    given = {"errors": errors_for(case, X, rng), "sample_weight": rng.integers(0, 4, len(X)) / 3}
    with kernel_runs(case):
        compiled = SOM((8, 9), metric=metric_of(case)).fit(X, **given)
    plain = SOM((8, 9), metric=metric_of(case), search_backend="torch").fit(X, **given)
    assert_array_equal(compiled.codebook_, plain.codebook_)


@pytest.mark.parametrize("d", [1, 21])
def test_sums_with_error_bars_round_as_plain_ones(d, rng):
    X = reference.with_gaps(rng.normal(size=(200, d)), rng)
    som = SOM.from_codebook(rng.normal(size=(3, 4, d)))
    with som.map_.searching(X, errors=errors_for("errors", X, rng)) as (search, rows):
        assert isinstance(search, variants.VariantSearch)
        plain = GenericSearch(search.grid, search.distance, search.prototypes, len(X))
        chunk = rows.read(slice(0, len(X)))
        chunk = chunk._replace(weights=chunk.values.new_tensor(rng.random(len(X))))
        found = search.match(chunk, second=True)
        ours, theirs = (
            [*one.sums(chunk, found, True), one.squares(chunk, found)] for one in (search, plain)
        )
    for field, expected in zip(ours, theirs, strict=True):
        assert_array_equal(field, expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_device_trains_the_same_map(case, gaps, device, rng):
    X = np.exp(sheet(rng, 300, 6) / 2)
    X = reference.with_gaps(X, rng, 0.05) if gaps else X
    errors = errors_for(case, X, rng)
    here, there = (
        SOM((4, 5), metric=metric_of(case), device=place).fit(X, errors=errors)
        for place in ("cpu", device)
    )
    assert_allclose(there.codebook_, here.codebook_, rtol=1e-8, atol=1e-10)
    assert_array_equal(there.predict(X, errors=errors), here.predict(X, errors=errors))


def test_faiss_refuses_error_bars(rng):
    X, som = rng.normal(size=(30, 3)), SOM((2, 3), search_backend="faiss")
    with pytest.raises(ValueError, match="does not serve errors="):
        som.fit(X, errors=np.ones(3))
    with pytest.raises(ValueError, match="does not serve errors="):
        som.fit(X).predict(X, errors=np.ones(3))
