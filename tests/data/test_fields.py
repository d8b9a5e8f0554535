"""Arrays of more than two dimensions, DataArrays, AnnData, and columns without a value."""

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

import somatlas
from somatlas import SOM, SOMClassifier, SOMClustering, SOMOutlierDetector

RNG = np.random.default_rng(0)
SEA = RNG.random((4, 5)) < 0.7
KIND = np.arange(120) % 3
VALUES = np.where(SEA, 3 * RNG.normal(size=(3, 4, 5))[KIND] + RNG.normal(size=(120, 4, 5)), np.nan)
COORDS = {
    "time": pd.date_range("2020", periods=120),
    "lat": [0.1, 10.1, 20.1, 30.1],
    "lon": range(5),
}
FIELD = xr.DataArray(VALUES, COORDS, name="sst")


@pytest.mark.parametrize(
    "X",
    [VALUES, FIELD, torch.tensor(VALUES), np.ma.masked_invalid(VALUES), DataLoader(VALUES, 50)],
    ids=type,
)
def test_land_is_carried_through(X):
    som, plain = SOM((3, 4)).fit(X), SOM((3, 4)).fit(VALUES[:, SEA])
    assert_array_equal(som.labels_, plain.labels_)
    assert som.codebook_.shape == (3, 4, 20)
    patterns = np.asarray(som.prototypes())
    assert_allclose(patterns[:, :, SEA], plain.codebook_)
    assert np.isnan(patterns[:, :, ~SEA]).all()
    assert som.quality(VALUES) == pytest.approx(plain.quality(VALUES[:, SEA]))
    assert_allclose(som.quantize(VALUES), patterns.reshape(12, 4, 5)[som.labels_])
    assert som.predict(np.full((1, 4, 5), np.nan)) == -1


def test_a_data_array_comes_back_with_its_coordinates(tmp_path):
    SOM((3, 4)).fit(FIELD).save(tmp_path / "map.som")
    som = somatlas.load(tmp_path / "map.som")
    assert som.prototypes().dims == ("som_row", "som_col", "lat", "lon")
    assert_array_equal(som.prototypes()["lat"], COORDS["lat"])
    holed = FIELD.where(RNG.random(FIELD.shape) > 0.1).astype(np.float32)
    filled = som.impute(holed)
    xr.testing.assert_identical(filled.where(holed.notnull()), holed)
    assert_array_equal(filled.isnull(), FIELD.isnull())
    assert_array_equal(som.predict(FIELD.assign_coords(lat=np.float32(COORDS["lat"]))), som.labels_)
    assert som.map_.schema.names[6] == "lat=10.1, lon=1"


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FIELD[:, ::-1], "Coordinate 0 of 'lat' in X is 30.1, but was 0.1"),
        (FIELD.transpose("time", "lon", "lat"), "dimensions"),
        (VALUES.swapaxes(1, 2), r"shape \(5, 4\)"),
        (VALUES[0], r"X\[None\]"),
        (FIELD.to_dataset(), "Dataset"),
    ],
)
def test_other_coordinates_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        SOM((3, 4)).fit(FIELD).predict(X)


def test_fields_in_the_other_estimators():
    assert SOMClustering().fit(FIELD).n_clusters_ == 3
    assert SOMClassifier().fit(FIELD, KIND).score(FIELD, KIND) == 1
    assert SOMOutlierDetector().fit(FIELD).contributions(FIELD).dims == FIELD.dims


def test_weights_in_the_shape_of_the_field():
    weights = np.cos(np.deg2rad(FIELD["lat"])).broadcast_like(FIELD[0])
    flat = SOM((3, 3), feature_weights=weights.to_numpy()[SEA]).fit(VALUES[:, SEA])
    assert_array_equal(SOM((3, 3), feature_weights=weights).fit(FIELD).labels_, flat.labels_)


def test_an_empty_column_of_a_frame():
    X = pd.DataFrame(VALUES[:, SEA]).add_prefix("c").assign(never=np.nan, words=None)
    som = SOM((3, 3)).fit(X)
    assert_allclose(som.codebook_[..., :-2], SOM((3, 3)).fit(X.iloc[:, :-2]).codebook_)
    pd.testing.assert_frame_equal(som.impute(X), X)
    assert_array_equal(som.predict(X.assign(never=1e9, words="now")), som.labels_)
    with pytest.warns(UserWarning, match="'never' was empty"):
        som.partial_fit(X.assign(never=1.0))


@pytest.mark.filterwarnings("ignore")  # anndata's own, about pandas
def test_annotated_data():
    frame = pd.DataFrame(VALUES[:, SEA]).add_prefix("CD").add_prefix("cell", axis=0)
    cells = anndata.AnnData(frame)
    som = SOM((3, 3)).fit(cells)
    assert list(som.feature_names_in_) == list(frame)
    assert_array_equal(som.predict(cells), SOM((3, 3)).fit(frame).labels_)
    pd.testing.assert_frame_equal(
        som.quantize(cells), som.quantize(frame), check_index_type=False, check_column_type=False
    )
    with pytest.raises(ValueError, match="same order"):
        som.predict(cells[:, ::-1])


def test_a_curved_grid_and_what_goes_with_a_field_are_checked(tmp_path):
    curved = xr.DataArray(
        VALUES, dims=["t", "y", "x"], coords={"lat": (("y", "x"), RNG.random((4, 5)))}
    )
    SOM((2, 2)).fit(curved).save(tmp_path / "map.som")
    som = somatlas.load(tmp_path / "map.som")
    assert_array_equal(som.prototypes()["lat"], curved["lat"])
    with pytest.raises(ValueError, match="'lat' in X"):
        som.predict(curved[:, ::-1])
    flipped = xr.ones_like(FIELD[:, ::-1])
    with pytest.raises(ValueError, match="'lat' in feature_weights"):
        SOM(feature_weights=flipped[0]).fit(FIELD)
    with pytest.raises(ValueError, match="'lat' in errors"):
        SOM().fit(FIELD, errors=flipped)
