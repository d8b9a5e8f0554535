"""Whole fits: their quality, invariants and history."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from somatlas import SOM
from somatlas.training import progress

import reference

ALGORITHMS = ["batch", "minibatch", "online"]
RNG = np.random.default_rng(1)
AWKWARD = {
    "one feature": RNG.normal(size=(30, 1)),
    "constant columns": np.c_[RNG.normal(size=30), np.full(30, 0.1), np.zeros(30)],
    "rank one": np.outer(RNG.normal(size=30), [1, 2, 3]),
    "identical rows": np.full((30, 3), 0.7),
    "one row": np.array([[1.0, 2.0]]),
    "fewer rows than neurons": RNG.normal(size=(3, 200)),
    "a last batch of one row": RNG.normal(size=(9, 2)),
}


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_gives_a_finite_map(name, algorithm):
    X = AWKWARD[name]
    for params in [
        {"shape": (4, 5), "n_epochs": 1},
        {"shape": (1, 1), "n_epochs": 2, "scale": "standard"},
        {"shape": (5, 1), "n_epochs": 2, "metric": "cosine", "topology": "hexagonal"},
        {"n_epochs": 2, "init": "sample", "scale": "robust", "neighborhood": "mexican_hat"},
        {"init": "random", "scale": "minmax", "pbc": True, "metric": "chebyshev"},
    ]:
        som = SOM(algorithm=algorithm, batch_size=8, random_state=0, **params).fit(X)
        assert np.isfinite(som.codebook_).all()
        assert np.isfinite([som.score(X), *som.embed(X).ravel()]).all()
        assert_array_equal(som.labels_, som.predict(X))


@pytest.mark.parametrize(
    "params",
    [
        *({"algorithm": a} for a in ALGORITHMS),
        *({"neighborhood": k} for k in reference.KERNELS),
        *({"metric": m} for m in ("manhattan", "cosine")),
        *({"topology": t, "pbc": p} for t, p in reference.LAYOUTS),
        {"init": "random"},
        {"init": "sample"},
    ],
    ids=str,
)
def test_digits_give_an_ordered_map(params, digits):
    som = SOM(random_state=0, **params).fit(digits.data)
    assert som.topographic_error(digits.data) < 0.11
    assert np.linalg.norm(som.quantize(digits.data) - digits.data, axis=1).mean() < 21


@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
def test_the_automatic_plan_is_as_good_as_full_epochs(topology, pbc, rng):
    X = rng.random((60_000, 3)) * [3, 2, 0.3]
    auto, full = (
        SOM((24, 30), topology=topology, pbc=pbc, n_epochs=n).fit(X) for n in ("auto", 15)
    )
    assert auto.quantization_error(X) < 1.02 * full.quantization_error(X)
    assert auto.topographic_error(X) < full.topographic_error(X) + 0.02
    assert auto.history_["n_samples"][0] < 10_000
    assert auto.history_["shape"][0].prod() < 24 * 30 / 4
    assert (full.history_["n_samples"] == 60_000).all()
    assert (full.history_["shape"] == (24, 30)).all()


def test_the_last_update_sees_every_row(rng):
    X = rng.normal(size=(50_000, 2))
    assert_allclose(SOM((1, 1)).fit(X).codebook_[0, 0], X.mean(axis=0), atol=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_of_three_finds_three_clusters(seed):
    centres = [[0, 0], [10, 2], [4, 9]]
    X, y = make_blobs([100, 60, 140], centers=centres, random_state=seed)
    assert adjusted_rand_score(y, SOM((1, 3)).fit_predict(X)) == 1


def test_sorted_rows_give_as_good_a_map_as_shuffled(rng):
    X, _ = make_blobs(200_000, 8, centers=12, shuffle=False, random_state=0)
    in_order, shuffled = (SOM((20, 20)).fit(rows) for rows in (X, rng.permutation(X)))
    assert in_order.quantization_error(X) < 1.01 * shuffled.quantization_error(X)
    assert in_order.topographic_error(X) < shuffled.topographic_error(X) + 0.03


def test_units_and_offsets_do_not_change_the_map(rng):
    X = rng.normal(size=(5000, 4)) * [3, 2, 1, 1]
    plain, moved = SOM().fit(X), SOM().fit(X * 1000 + 500)
    assert_array_equal(plain.labels_, moved.labels_)
    assert plain.topographic_error(X) == moved.topographic_error(X * 1000 + 500)


@pytest.mark.parametrize(
    "params",
    [
        {},
        *({"algorithm": a, "init": "random", "random_state": 3, "n_epochs": 2} for a in ALGORITHMS),
    ],
)
def test_same_map_on_any_threads_and_no_global_state_is_touched(params, rng):
    X = rng.normal(size=(20_000, 12))
    maps = SOM((12, 11), **params), SOM((12, 11), **params)

    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), str(legacy), torch.get_rng_state().tolist()

    before, threads = state(), torch.get_num_threads()
    try:
        for count, som in zip((1, 3), maps, strict=True):
            torch.set_num_threads(count)
            som.fit(X)
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    assert_array_equal(maps[0].codebook_, maps[1].codebook_)
    assert state() == before


@pytest.mark.parametrize("scale", [None, "standard", "minmax", "robust"])
@pytest.mark.parametrize("metric", reference.METRICS)
def test_weighted_rows_equal_repeated_rows(metric, scale, rng):
    X, counts = reference.with_gaps(rng.normal(size=(80, 6)), rng, 0.1), rng.integers(0, 4, 80)
    weighted = SOM((4, 5), metric=metric, scale=scale).fit(X, sample_weight=counts)
    repeated = SOM((4, 5), metric=metric, scale=scale).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.codebook_, repeated.codebook_, atol=1e-9)
    assert weighted.score(X, sample_weight=counts) == pytest.approx(
        repeated.score(X.repeat(counts, axis=0))
    )


def test_samples_follow_the_weights(rng):
    X = np.r_[rng.normal(size=(30_000, 2)), rng.normal(9, 1, (300, 2))]
    som = SOM((10, 10)).fit(X, sample_weight=np.r_[np.ones(30_000), np.full(300, 100)])
    assert 35 < (som.codebook_[..., 0] > 4.5).sum() < 65


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_rows_without_a_bmu_change_nothing(algorithm, rng):
    X = rng.normal(size=(200, 3))
    padded = np.insert(X, [0, 50, 50], [np.nan, np.nan, 99], axis=0)
    plain, other = (
        SOM(feature_weights=[1, 1, 0], algorithm=algorithm, n_epochs=3, random_state=0).fit(rows)
        for rows in (X, padded)
    )
    assert_allclose(other.codebook_, plain.codebook_, atol=1e-10)
    assert list(np.flatnonzero(other.labels_ < 0)) == [0, 51, 52]


def test_a_feature_of_weight_zero_is_learned_but_decides_nothing(rng):
    X = rng.random((2000, 2))
    som = SOM((8, 9), feature_weights=[1, 1, 0]).fit(np.c_[X, 1000 * X[:, 0]])
    assert_array_equal(som.labels_, SOM((8, 9)).fit(X).labels_)
    assert_allclose(som.codebook_[..., 2], 1000 * som.codebook_[..., 0])


def test_under_cosine_length_has_no_weight(rng):
    X = rng.normal(size=(500, 4)) + 1
    plain, stretched = (
        SOM(metric="cosine").fit(rows) for rows in (X, X * rng.lognormal(0, 3, (500, 1)))
    )
    assert_allclose(plain.codebook_, stretched.codebook_, atol=1e-10)


@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize(
    ("scale", "scaler"),
    [("standard", StandardScaler), ("minmax", MinMaxScaler), ("robust", RobustScaler)],
)
def test_scale_equals_a_scaler_in_front(scale, scaler, metric, wine, rng):
    X = reference.with_gaps(wine.data.to_numpy() * rng.normal(1, 1e-3, wine.data.shape), rng, 0.05)
    scaler = scaler().fit(X)
    built_in = SOM((5, 7), metric=metric, scale=scale).fit(X)
    outside = SOM((5, 7), metric=metric).fit(scaler.transform(X))
    assert_array_equal(built_in.labels_, outside.labels_)
    assert_allclose(built_in.bmu_distances(X), outside.bmu_distances(scaler.transform(X)))
    assert_allclose(
        built_in.quantize(X), scaler.inverse_transform(outside.quantize(scaler.transform(X)))
    )


def test_history_measures_the_map_after_each_epoch(digits):
    X, seen = digits.data, []
    som = SOM((6, 7), n_epochs=5, callback=seen.append).fit(X)
    assert [r["quantization_error"] for r in seen] == list(som.history_["quantization_error"])
    for count in (1, 3, 5):
        calls = iter(range(1, 6))
        stopped = SOM((6, 7), n_epochs=5, callback=lambda _, c=calls, n=count: next(c) == n).fit(X)
        assert len(stopped.history_["sigma"]) == count
        assert stopped.quantization_error(X) == pytest.approx(seen[count - 1]["quantization_error"])
        assert stopped.topographic_error(X) == pytest.approx(seen[count - 1]["topographic_error"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_early_stop_leaves_a_whole_map(algorithm, rng):
    X = rng.normal(size=(9000, 3))
    som = SOM((30, 20), algorithm=algorithm, callback=lambda _: True).fit(X)
    assert som.codebook_.shape == (30, 20, 3)
    assert_array_equal(som.labels_, som.predict(X))
    assert som.history_["quantization_error"] == pytest.approx([som.quantization_error(X)])
    assert som.history_["shape"].tolist() == [[30, 20]]
    assert som.history_["n_samples"].tolist() == [9000]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("verbose", "patience", "shown"),
    [(True, 99, True), ("auto", 99, False), ("auto", 0, True), (False, 0, False)],
)
def test_progress_bar(verbose, patience, shown, algorithm, capsys, monkeypatch, rng):
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.setattr(progress, "_is_watched", lambda _: True)
    SOM(verbose=verbose, algorithm=algorithm).fit(rng.random((50, 2)))
    printed = capsys.readouterr()
    assert ("100%" in printed.err) if shown else not printed.err
    assert not printed.out


@pytest.mark.parametrize("n_epochs", ["auto", 3])
def test_whole_weights_equal_repeats_when_rows_are_sampled(n_epochs, rng):
    X, counts = rng.normal(size=(2000, 4)) * [4, 3, 2, 1], rng.integers(0, 30, 2000)
    weighted = SOM((9, 8), n_epochs=n_epochs).fit(X, sample_weight=counts)
    repeated = SOM((9, 8), n_epochs=n_epochs).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.codebook_, repeated.codebook_, atol=1e-9)


def test_a_callback_may_use_autograd(rng):
    weight = torch.ones(1, requires_grad=True)
    SOM(n_epochs=3, callback=lambda _: (weight * torch.ones(1)).backward()).fit(rng.random((9, 2)))
    assert weight.grad == 3


def test_a_few_rows_among_identical_ones_are_not_sampled_away(rng):
    X = np.zeros((100_000, 3))
    X[rng.choice(len(X), 6)] = rng.normal(0, 10, (6, 3))
    som = SOM((12, 12)).fit(X)
    assert len(set(som.labels_)) >= 5


@pytest.mark.parametrize("gaps", [False, True])
def test_the_plan_for_large_data_trains_the_same_map_on_every_backend(gaps, rng):
    X = rng.normal(size=(21_000, 17)) * np.linspace(3, 1, 17)
    X = reference.with_gaps(X, rng) if gaps else X
    fused, plain = (SOM((13, 12), search_backend=b).fit(X) for b in ("auto", "torch"))
    assert_array_equal(fused.codebook_, plain.codebook_)
