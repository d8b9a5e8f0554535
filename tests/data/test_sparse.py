"""Sparse rows give what their dense copy gives, and stay sparse."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import somatlas
from somatlas import SOM, Chunks, JITLRegressor, SOMClassifier, SOMClustering, SOMOutlierDetector
from somatlas.data.sparse import SparseValues
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.training import loop, wide

import reference

METRICS = ["euclidean", "cosine", "tanimoto"]


def documents(n, d, words=12, topics=5):
    rng, topic = np.random.default_rng(0), np.arange(n) % topics
    own = topic[:, None] * 20 + rng.integers(20, size=(n, words))
    used = np.where(rng.random((n, words)) < 0.7, own, rng.integers(d, size=(n, words)))
    # In no order, and with cells that are stored twice.
    values = rng.uniform(0.5, 1.5, used.size)
    return sparse.csr_array((values, used.ravel(), np.arange(n + 1) * words), (n, d)), topic


SMALL, TOPICS = documents(300, 200)
WIDE, WIDE_TOPICS = documents(3000, 1500)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("X", [SMALL, WIDE], ids=["small", "wide"])
def test_the_map_of_the_dense_copy(metric, X, either_path):
    X = sparse.vstack([X, sparse.csr_array((1, X.shape[1]))], "csr")  # an empty row
    before = X.data.copy(), X.indices.copy()
    weights = np.arange(X.shape[0]) % 3 + 1
    som, dense = (SOM((4, 5), metric=metric).fit(rows, None, weights) for rows in (X, X.toarray()))
    assert_allclose(som.codebook_, dense.codebook_, atol=1e-9)
    assert_array_equal(som.labels_, dense.labels_)
    assert_allclose(som.map_.stats.scatter, dense.map_.stats.scatter, atol=1e-9)
    for call in ("bmu_distances", "distances", "embed", "quantize", "score"):
        assert_allclose(
            getattr(som, call)(X[-50:]), getattr(dense, call)(X[-50:].toarray()), atol=1e-7
        )
    assert_array_equal(X.data, before[0])
    assert_array_equal(X.indices, before[1])


@pytest.mark.parametrize(
    "params",
    [
        {"scale": "standard"},
        {"scale": "robust", "metric": "cosine"},
        {"scale": "minmax", "feature_weights": np.arange(200) % 3},
        {"metric": "manhattan"},
        {"metric": "correlation"},
        {"metric": "braycurtis"},
        {"algorithm": "minibatch", "random_state": 0, "n_epochs": 2},
        {"init": "sample", "random_state": 0, "n_epochs": 3, "topology": "hexagonal"},
    ],
    ids=str,
)
def test_other_settings(params):
    som, dense = (SOM((3, 4), **params).fit(X) for X in (SMALL, SMALL.toarray()))
    assert_allclose(som.codebook_, dense.codebook_, atol=1e-9)
    assert_allclose(
        som.partial_fit(SMALL[:40]).codebook_,
        dense.partial_fit(SMALL[:40].toarray()).codebook_,
        atol=1e-9,
    )
    assert som.quality(SMALL) == pytest.approx(dense.quality(SMALL.toarray()), abs=2e-3)


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:Constructing a DIA")
def test_every_format():
    X = SMALL.toarray()
    expected, tensor = SOM((3, 3)).fit(X).labels_, torch.tensor(X)
    forms = [
        sparse.csr_array(X).asformat(name) for name in ("csc", "coo", "lil", "dok", "bsr", "dia")
    ]
    forms += [
        sparse.csr_matrix(X),
        tensor.to_sparse(),
        tensor.to_sparse_csr(),
        tensor.to_sparse_csc(),
    ]
    for form in (*forms, Chunks([SMALL[:100], SMALL[100:]])):
        assert_array_equal(SOM((3, 3)).fit_predict(form), expected)
    for dtype in (bool, np.int8, np.float32):
        rows = sparse.csr_array(X.astype(dtype))
        assert_allclose(
            SOM((3, 3)).fit(rows).codebook_,
            SOM((3, 3)).fit(rows.toarray() * 1.0).codebook_,
            atol=1e-9,
        )


def test_stored_zeros_gaps_infinity_and_wild_values():
    X = sparse.csr_array(SMALL.toarray())
    X.data[::5], X.data[7] = 0, 1e9
    som = SOM((3, 3)).fit(X)
    assert len(som.gross_outliers_) == 1
    assert_allclose(som.codebook_, SOM((3, 3)).fit(X.toarray()).codebook_, atol=1e-9)
    assert som.cluster(n_clusters=2).predict(X)[som.gross_outliers_[0]] == -1
    X.data[7] = np.nan
    assert_allclose(som.bmu_distances(X), som.bmu_distances(X.toarray()))
    X.data[7] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        som.predict(X)


@given(st.sampled_from(METRICS), st.sampled_from(list(reference.HARD_NUMBERS)), st.integers(0, 99))
def test_the_search_is_exact(metric, kind, seed):
    rng = np.random.default_rng(seed)
    X = reference.HARD_NUMBERS[kind](rng.normal(size=(30, 60))) * (rng.random((30, 60)) < 0.05)
    X[:, 0] = reference.HARD_NUMBERS[kind](rng.normal(size=(30, 2)))[:, 0]
    W = np.r_[X[:6], X[:3], (X[6:9] + X[9:12]) / 2].astype(float).reshape(3, 4, 60)
    som, rows = SOM.from_codebook(W, metric=metric), sparse.csr_array(X)
    with som.map_.searching(rows) as (search, _):
        assert type(search).__name__ == "SparseSearch"
    D = som.distances(X)
    assert_allclose(som.distances(rows), D, rtol=1e-9, atol=1e-15 * (metric == "cosine"))
    assert_allclose(
        D[np.arange(30), som.predict(rows)],
        D.min(axis=1),
        rtol=1e-11,
        atol=1e-15 * (metric == "cosine"),
    )
    assert_array_equal(som.predict(rows)[:6], som.predict(X)[:6])


@pytest.mark.parametrize("metric", METRICS)
def test_clusters_and_classes_without_a_dense_table(metric, monkeypatch, tmp_path):
    def few_rows(self, index, whole=SparseValues.__getitem__):
        dense = whole(self, index)
        assert len(dense) == 1
        return dense

    monkeypatch.setattr(SparseValues, "__getitem__", few_rows)
    monkeypatch.setattr(SparseChunk, "values", None)
    model = SOMClustering(SOM((8, 8), metric=metric), n_clusters=5).fit(WIDE)
    assert adjusted_rand_score(WIDE_TOPICS, model.predict(WIDE)) > 0.95
    SOMClassifier(SOM(metric=metric)).fit(WIDE[:2900], WIDE_TOPICS[:2900]).save(
        tmp_path / "model.som"
    )
    assert somatlas.load(tmp_path / "model.som").score(WIDE[2900:], WIDE_TOPICS[2900:]) > 0.95


def test_what_needs_dense_rows_says_so():
    for model in (JITLRegressor(), SOMOutlierDetector(), SOM(log=[0])):
        with pytest.raises(TypeError, match="X is sparse"):
            model.fit(SMALL, TOPICS)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_the_wide_plan_is_as_good_as_the_plain_one(metric, monkeypatch, rng):
    X = rng.normal(size=(8000, 40)) * 0.85 ** np.arange(40) @ rng.normal(size=(40, 600))
    X = (X + 3 + 0.5 * rng.normal(size=X.shape)).astype(np.float32)
    X[::50, ::7] = np.nan
    spaces, space = [], wide.LeadingSpace
    monkeypatch.setattr(wide, "LeadingSpace", lambda data: spaces.append(1) or space(data))
    som = SOM((12, 12), metric=metric).fit(X[:7000])
    stopped = SOM((12, 12), metric=metric, callback=lambda record: True).fit(X[:7000])
    assert len(spaces) == 2
    assert stopped.codebook_.shape == (12, 12, 600)
    monkeypatch.setattr(loop, "suits_wide_plan", lambda *_: False)
    plain = SOM((12, 12), metric=metric).fit(X[:7000])
    assert som.quantization_error(X[7000:]) < 1.02 * plain.quantization_error(X[7000:])
    errors = som.history_["quantization_error"]
    assert errors[-2] == pytest.approx(errors[-1], rel=0.1)


def test_the_wide_plan_and_sparse_rows_on_a_device(device):
    expected = SOM((4, 5), metric="cosine").fit(WIDE)
    assert_allclose(
        SOM((4, 5), metric="cosine", device=str(device)).fit(WIDE).codebook_,
        expected.codebook_,
        atol=1e-9,
    )


@pytest.mark.parametrize("metric", ["cosine", "tanimoto"])
def test_quality_measures_residuals_from_the_stored_values(metric):
    weights = np.random.default_rng(0).uniform(0, 2, SMALL.shape[1])
    som = SOM((3, 4), metric=metric, feature_weights=weights).fit(SMALL)
    X = sparse.vstack([SMALL, sparse.csr_array((1, SMALL.shape[1]))])
    found, expected = som.quality(X), som.quality(X.toarray())
    for name in {"euclidean_quantization_error", "explained_variance"} & expected.keys():
        assert found[name] == pytest.approx(expected[name], rel=1e-9)
