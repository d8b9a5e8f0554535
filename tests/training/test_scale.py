"""What scale="auto" does with a table of measurements, and with points in a space."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, load_iris

import somatlas
from somatlas import (
    SOM,
    Chunks,
    GrowingSOM,
    HierarchicalSOM,
    JITLRegressor,
    ScaleWarning,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
)

NOISE = np.random.default_rng(0).normal(size=(300, 3))
UNITS = [[1000, 1000, 1], [1000, 1, 1], [1, 1, 1e-3]]


def frame(X):
    return pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize("kind", [SOM, GrowingSOM, HierarchicalSOM])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_frame_in_mixed_units_is_standardised(kind, form, wine, tmp_path):
    model = kind().fit(form(wine.data))
    assert_array_equal(model.labels_, kind(scale="standard").fit(wine.data).labels_)
    model.save(tmp_path / "saved")
    assert model.scale_ == somatlas.load(tmp_path / "saved").scale_ == "standard"


@pytest.mark.parametrize("kind", [SOMClustering, SOMClassifier, JITLRegressor, SOMOutlierDetector])
def test_so_it_is_in_every_estimator(kind, wine):
    for model in (kind(), kind(SOM())):
        assert model.fit(wine.data, wine.target).som_.scale_ == "standard"


def test_a_soft_sensor_keeps_its_scaling_when_it_refits(wine):
    model = JITLRegressor(SOM()).fit(wine.data[:50], wine.target[:50])
    assert model.partial_fit(wine.data[50:], wine.target[50:]).som_.scale_ == "standard"


@pytest.mark.parametrize("units", UNITS)
def test_however_many_columns_are_wide(units):
    assert SOM().fit(frame(NOISE * units)).scale_ == "standard"
    assert SOM().fit(Chunks([frame(NOISE * units)] * 2)).scale_ == "standard"
    for bare in (NOISE * units, pd.DataFrame(NOISE * units)):
        with pytest.warns(ScaleWarning, match=r"column [01] is .* column [12].*standard") as caught:
            assert SOM().fit(bare).scale_ is None
        assert caught[0].filename == __file__


@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_columns_that_share_a_unit_stay_as_given(load):
    X = load(as_frame=True).data
    assert SOM().fit(X).scale_ is SOM().fit(X.to_numpy()).scale_ is None


def test_a_rare_flag_is_not_drowned(rng):
    X = pd.DataFrame({"income": rng.normal(5e4, 1e4, 5000), "flag": np.arange(5000) < 3})
    assert SOM().fit(X).scale_ == "standard"


def test_constant_columns_and_gross_outliers_decide_nothing():
    X = frame(NOISE).assign(site=7.0)
    X.loc[4, "a"] = 1e30
    assert SOM().fit(X).scale_ is None


def test_none_is_as_given_and_silent(wine):
    som = SOM(scale=None).fit(wine.data)
    assert som.scale_ is None
    assert som.bmu_distances(wine.data) == pytest.approx(
        np.linalg.norm(wine.data - som.quantize(wine.data), axis=1)
    )


@pytest.mark.parametrize(
    ("units", "weights"),
    [([1000, 1, 1], [1e-6, 1, 1]), ([1000, 1, 1], [0, 1, 1]), ([1, 1, 1], [1e4, 1, 1])],
)
def test_weights_that_the_user_chose_are_not_undone(units, weights):
    assert SOM(feature_weights=weights).fit(frame(NOISE * units)).scale_ is None


def test_directions_are_not_centred():
    X = frame(np.abs(NOISE) * [15, 1, 1])
    som = SOM(metric="cosine").fit(X)
    assert_array_equal(som.predict(3 * X), som.labels_)


def test_partial_fit_keeps_the_first_choice():
    som = SOM().fit(frame(NOISE * UNITS[0]))
    assert som.partial_fit(frame(NOISE)).scale_ == "standard"
