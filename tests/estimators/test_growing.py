import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import (
    SOM,
    Chunks,
    GrowingSOM,
    JITLRegressor,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
    explore,
    plot,
)
from somatlas.data import stream
from somatlas.nn import SOMLayer

import reference


def rectangle(seed, count=2000):
    rng = np.random.default_rng(seed)
    return rng.random((count, 2)) * [4, 1] @ np.linalg.qr(rng.normal(size=(2, 2)))[0]


def relative_error(som, X):
    nearest = cdist(X, som.codebook_.reshape(-1, X.shape[1])).min(axis=1)
    return nearest.mean() / np.linalg.norm(X - X.mean(axis=0), axis=1).mean()


@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
@parametrize_with_checks([GrowingSOM(), GrowingSOM(topology="hexagonal", scale="standard")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("tau", [0.2, 0.1, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_a_long_rectangle_gets_a_long_map_just_large_enough(seed, tau, topology):
    X = rectangle(seed)
    som = GrowingSOM(tau, topology=topology).fit(X)
    assert 2.5 <= max(som.grid_.shape) / min(som.grid_.shape) <= 6
    assert (som.stopped_by_, som.grid_.topology) == ("tau", topology)
    # Growth ends just under tau, and the last, narrow epochs then fit closer.
    assert 0.5 * tau < relative_error(som, X) <= tau
    assert som.topographic_error(X) < 0.05


def test_the_history_shows_the_growth():
    som = GrowingSOM().fit(rectangle(0))
    sizes = som.history_["shape"].prod(axis=1)
    assert (sizes[0], sizes[-1]) == (4, som.grid_.n_neurons)
    assert (np.diff(sizes) >= 0).all()
    assert (sizes[1:] / sizes[:-1]).max() < 1.8
    assert som.history_["quantization_error"][-1] == pytest.approx(
        som.quantization_error(rectangle(0))
    )


@pytest.mark.parametrize("most", [50, 200, 2500])
def test_it_is_as_good_as_a_map_of_its_final_shape(digits, most):
    train, test = digits.data[::2], digits.data[1::2]
    grown = GrowingSOM(max_neurons=most).fit(train)
    fixed = SOM(grown.grid_.shape).fit(train)
    assert grown.grid_.n_neurons <= min(most, len(train) / 2)
    assert grown.quantization_error(test) < 1.03 * fixed.quantization_error(test)


def test_noise_stops_paying(rng):
    som = GrowingSOM().fit(rng.normal(size=(5000, 30)))
    assert som.stopped_by_ == "min_gain"
    assert som.grid_.n_neurons < 200


@settings(max_examples=40)
@given(
    st.integers(1, 150),
    st.integers(1, 4),
    st.sampled_from(reference.METRICS),
    st.sampled_from(["plain", "identical", "gapped", "few values"]),
    st.integers(4, 40),
)
@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
def test_any_rows_give_a_finite_map_within_the_limit(count, d, metric, kind, most):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, d))
    if kind == "gapped":
        X[1:][rng.random((count - 1, d)) < 0.3] = np.nan
    elif kind != "plain":
        X = np.ones_like(X) + (kind == "few values") * (X > 1)
    som = GrowingSOM(0, max_neurons=most, metric=metric).fit(X)
    assert np.isfinite(som.codebook_).all()
    assert som.grid_.n_neurons <= (4 if kind == "identical" else max(min(most, count / 2), 4))
    assert_array_equal(som.labels_, som.predict(X))


def test_a_callback_stops_the_growth_at_the_size_that_it_saw():
    som = GrowingSOM(topology="hexagonal", callback=lambda record: np.prod(record["shape"]) > 20)
    som.fit(rectangle(0))
    assert (som.stopped_by_, som.grid_.topology) == ("callback", "hexagonal")
    assert 20 < som.grid_.n_neurons < 35


def test_a_stream_grows_a_like_map(monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**15)
    X = rectangle(0, 20_000)
    assert relative_error(GrowingSOM().fit(Chunks(np.split(X, 20))), X) <= 0.1


def test_everything_takes_it_as_a_map(wine, tmp_path):
    X, y = wine.data, wine.target
    unfitted = GrowingSOM(max_neurons=30, scale="standard", feature_weights={"ash": 0})
    for model in (SOMClassifier(unfitted), JITLRegressor(unfitted)):
        assert model.fit(X, y).score(X, y) > 0.8
    assert len(set(SOMClustering(unfitted, n_clusters=3).fit_predict(X))) == 3
    assert (SOMOutlierDetector(unfitted).fit(X).predict(X[:5] * 3) == -1).all()
    som = unfitted.fit(X)
    assert len(plot.save_all(som, X, y, folder=tmp_path, only=plot.FIGURES, dpi=20)) > 8
    assert "alcohol" in explore(som, X, y).html
    assert_array_equal(SOMLayer.from_som(som).to_som().predict(X), som.labels_)
    before = som.grid_, som.stopped_by_
    assert (som.partial_fit(X[:9]).grid_, som.stopped_by_) == before
    assert isinstance(som.set_output(transform="pandas").transform(X), pd.DataFrame)


@pytest.mark.parametrize(
    "params", [{"tau": 2}, {"sigma_final": 0}, {"max_neurons": 3}, {"min_gain": -1}], ids=str
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        GrowingSOM(**params).fit(rectangle(0))


@pytest.mark.parametrize("seed", range(4))
def test_far_rows_that_a_sample_misses_do_not_fake_tau(seed):
    rng = np.random.default_rng(seed)
    spiked = rng.random((4000, 2))
    spiked[7] = 99_999
    for X in (spiked, rng.lognormal(0, 3, (20_000, 2))):
        som = GrowingSOM(scale="standard").fit(X)
        alone = SOM((1, 1), scale="standard").fit(X)
        rows = np.delete(X, som.gross_outliers_, axis=0)
        reached = som.quantization_error(rows) < 0.11 * alone.quantization_error(rows)
        assert reached or som.stopped_by_ != "tau"
