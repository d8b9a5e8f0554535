"""Values that are absurdly far out have no say in a map, and whatever is merely rare has."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs
from torch.utils.data import DataLoader

import somatlas
from somatlas import SOM, Chunks, GrowingSOM, HierarchicalSOM, SOMClassifier, SOMOutlierDetector
from somatlas.data import stream

SCALES = [None, "auto", "standard", "minmax", "robust"]
FAULTS = {"code": lambda x: -9999, "huge": lambda x: 1e30, "unit": lambda x: 1000 * x}
BLOBS, CLASSES = make_blobs(1000, 6, centers=5, random_state=1)


def spoiled(X, fault="code", whole_rows=True, share=0.005):
    """Return a copy with faults, and the rows that have one."""
    rng, X = np.random.default_rng(5), X.copy()
    rows = np.sort(rng.choice(len(X), max(int(share * len(X)), 1), replace=False))
    where = rows if whole_rows else (rows, rng.integers(X.shape[1], size=len(rows)))
    X[where] = FAULTS[fault](X[where])
    return X, rows


def listed(X, **params):
    return SOM((2, 2), scale=None, **params).fit(X).gross_outliers_


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("scale", ["standard", "robust", "minmax"])
def test_one_bad_row_leaves_the_clean_map(scale, metric):
    X = BLOBS.copy()
    X[7] = -9999
    som = SOM(scale=scale, metric=metric).fit(X)
    clean = SOM(scale=scale, metric=metric).fit(np.delete(X, 7, axis=0))
    assert som.gross_outliers_.tolist() == [7]
    assert_allclose(som.codebook_, clean.codebook_, atol=1e-9)
    assert_array_equal(som.labels_, som.predict(X))
    assert som.history_["n_samples"][-1] == 999


def test_an_outlier_keeps_its_neuron_and_its_true_distance():
    X, rows = spoiled(BLOBS)
    som = SOM().fit(X)
    distances = cdist(X[rows], som.codebook_.reshape(-1, 6))
    assert_array_equal(som.labels_[rows], distances.argmin(axis=1))
    assert_allclose(som.bmu_distances(X)[rows], distances.min(axis=1))


@pytest.mark.parametrize("whole_rows", [True, False], ids=["rows", "cells"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("count", "topology"), [(300, "hexagonal"), (12_000, "rectangular")])
def test_the_clean_rows_fit_as_well_as_without(count, topology, scale, fault, whole_rows):
    X = make_blobs(count, 5, centers=5, random_state=0)[0]
    dirty, rows = spoiled(X, fault, whole_rows)
    som, clean = (SOM(topology=topology, scale=scale).fit(table) for table in (dirty, X))
    good = np.delete(X, rows, axis=0)
    assert som.quantization_error(good) == pytest.approx(clean.quantization_error(good), rel=0.05)
    assert set(som.gross_outliers_) <= set(rows)
    assert len(som.gross_outliers_) >= 0.95 * len(rows)  # 1,000 times nearly 0 is not far out


def test_one_huge_cell_costs_no_cluster():
    X = make_blobs(20_000, 50, centers=6, random_state=0)[0].astype(np.float32)
    X[123, 4] = 1e30
    som = SOM().fit(X)
    assert som.gross_outliers_.tolist() == [123]
    assert np.abs(som.codebook_).max() < 20
    assert np.bincount(np.delete(som.cluster(n_clusters=6).labels, 123)).min() > 3300


@given(
    count=st.integers(40, 400),
    offset=st.sampled_from([0, -3, 1e4, 1.7e9]),
    unit=st.sampled_from([1e-3, 1, 50]),
    far=st.sampled_from([-1e30, -1e4, 1e3, 1e100]),
    seed=st.integers(0, 999),
)
def test_a_far_cell_is_found_in_any_units(count, offset, unit, far, seed):
    rng = np.random.default_rng(seed)
    Z, row = rng.normal(size=(count, 3)), int(rng.integers(count))
    Z[rng.random(Z.shape) < 0.03] = np.nan
    Z[row, 1] = far
    assert listed(offset + unit * Z).tolist() == [row]


@pytest.mark.parametrize(("count", "width"), [(300, 5), (5000, 40), (100_000, 8)])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: rng.lognormal(0, 1, size),
        lambda rng, size: rng.lognormal(0, 2, size),
        lambda rng, size: rng.standard_t(3, size),
        lambda rng, size: 80 * rng.lognormal(0, 1, size) * (rng.random(size) < 0.01),
    ],
    ids=["normal", "lognormal", "wide lognormal", "student", "sparse"],
)
def test_heavy_tails_are_data(draw, count, width, rng):
    assert len(listed(draw(rng, (count, width)))) < 0.001 * count


def test_rare_flags_and_blank_pixels_are_data(rng):
    X = np.c_[rng.normal(0, 1e-3, 5000), np.zeros((5000, 2))]
    X[3, 1] = X[5:9, 2] = 1
    assert not len(listed(X))
    assert not len(listed(load_digits().data))
    X[77, 2] = -9999
    assert listed(X).tolist() == [77]


@pytest.mark.parametrize(("distance", "spread"), [(15, 1), (50, 10), (1000, 1)])
def test_a_rare_group_is_data(distance, spread, rng):
    X = rng.normal(size=(200_000, 4))
    X[:20] = distance + spread * X[:20]
    X[500, 0] = -9999
    assert listed(X).tolist() == [500]


@pytest.mark.parametrize("share", [0.003, 0.015, 0.1])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_shutdown_is_data(noise, share, rng):
    X, count = 1000 + rng.normal(size=(4000, 4)), int(share * 4000)
    X[:count] = [0, 0, 20, 1] + noise * rng.normal(size=(count, 4))
    X[2000:2010, 1] = -9999
    assert listed(X).tolist() == list(range(2000, 2010))


def test_explicit_epochs_are_the_textbook_rule():
    X, _ = spoiled(BLOBS)
    som = SOM((1, 1), n_epochs=1).fit(X)
    assert not len(som.gross_outliers_)
    assert_allclose(som.codebook_[0, 0], X.mean(axis=0))


def test_under_cosine_only_a_direction_can_be_absurd(rng):
    X = 100 + rng.normal(size=(500, 4))
    X[3] *= 1000
    X[9, 2] = -9999
    assert listed(X, metric="cosine").tolist() == [9]


def test_where_most_rows_have_a_bad_cell_only_the_cells_are_left_out(rng):
    X = make_blobs(400, 600, centers=3, random_state=0)[0]
    bad = rng.random(X.shape) < 0.003
    dirty = np.where(bad, -9999, X)
    som, gapped = SOM((3, 4)).fit(dirty), SOM((3, 4)).fit(np.where(bad, np.nan, X))
    assert_array_equal(som.gross_outliers_, np.flatnonzero(bad.any(axis=1)))
    assert_allclose(som.codebook_, gapped.codebook_)
    assert_array_equal(som.labels_, som.predict(dirty))


def test_weights_count_as_repeats(rng):
    X, rows = spoiled(BLOBS[:300], share=0.01)
    weights = rng.integers(1, 3, 300)
    weights[rows[0]] = 0
    som = SOM((4, 5)).fit(X, sample_weight=weights)
    assert_array_equal(som.gross_outliers_, rows[1:])
    assert_allclose(som.codebook_, SOM((4, 5)).fit(X.repeat(weights, axis=0)).codebook_)


@pytest.mark.parametrize("params", [{}, {"scale": "standard", "metric": "cosine"}], ids=str)
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_stream(shuffle, params, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**15)
    X = make_blobs(6000, 5, centers=6, random_state=0)[0]
    X[::97] = np.nan
    dirty, rows = spoiled(X, "huge", whole_rows=False)
    order = torch.Generator().manual_seed(0)
    som = SOM(**params).fit(DataLoader(torch.from_numpy(dirty), 500, shuffle, generator=order))
    expected = SOM(**params).fit(X).quantization_error(X)
    assert som.quantization_error(X) == pytest.approx(expected, rel=0.05)
    assert len(som.gross_outliers_) == len(rows)
    assert shuffle or som.gross_outliers_.tolist() == rows.tolist()


@pytest.mark.parametrize("form", [pd.DataFrame, torch.tensor, lambda X: Chunks(np.split(X, 4))])
def test_every_form_of_input(form, device):
    X, rows = spoiled(BLOBS, "huge", whole_rows=False)
    som = SOM(device=device).fit(form(X))
    assert_array_equal(som.gross_outliers_, rows)
    assert_allclose(som.codebook_, SOM(device="cpu").fit(X).codebook_, atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [GrowingSOM(), HierarchicalSOM(), SOM(algorithm="minibatch", random_state=0)],
    ids=["growing", "tree", "minibatch"],
)
def test_other_maps(model, tmp_path):
    X, rows = spoiled(BLOBS, "huge", whole_rows=False)
    expected = model.fit(np.delete(X, rows, axis=0)).quantization_error(BLOBS)
    model.fit(X).save(tmp_path / "saved")
    assert model.quantization_error(BLOBS) == pytest.approx(expected, rel=0.05)
    assert_array_equal(somatlas.load(tmp_path / "saved").gross_outliers_, rows)
    assert (model.labels_ >= 0).all()


def test_outliers_have_no_vote():
    X, rows = spoiled(BLOBS, share=0.015)
    y = CLASSES.copy()
    y[rows] = 99
    assert SOMClassifier().fit(X, y).score(BLOBS, CLASSES) == 1


def test_one_bad_cell_does_not_blind_the_detector(rng):
    X, new = 1000 + rng.normal(size=(3000, 5)), 1000 + rng.normal(size=(200, 5))
    X[50, 2], new[:, 2] = 0, new[:, 2] + 10
    assert (SOMOutlierDetector(contamination=0.01).fit(X).predict(new) == -1).all()


@pytest.mark.parametrize("size", [1, 3, 200])
def test_partial_fit_keeps_them_out_too(size):
    batch = BLOBS[:size].copy()
    batch[0, 2] = 1e30
    som = SOM().fit(BLOBS).partial_fit(batch)
    assert som.gross_outliers_.tolist() == [0]
    assert_array_equal(som.labels_, som.predict(batch))
    assert np.abs(som.codebook_).max() < 20
    assert not len(som.partial_fit(BLOBS[:size]).gross_outliers_)


def test_partial_fit_follows_a_batch_that_has_moved_as_a_whole():
    som = SOM().fit(BLOBS).partial_fit(BLOBS[:50] + 5000, forgetting=1)
    assert not len(som.gross_outliers_)
    assert som.quantization_error(BLOBS + 5000) < 100
