"""A masked value is missing, wherever it is passed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from somatlas import SOM, JITLRegressor
from somatlas.data.targets import read_labels

X = np.random.default_rng(0).integers(0, 50, (60, 3))
HIDDEN = np.arange(60) % 7 == 0
FITTED = SOM((2, 2)).fit(X)


def masked(values, code=-9999):
    return np.ma.array(np.where(HIDDEN, code, values), mask=HIDDEN)


class Variable:
    """Turns into a masked array, as a variable of a netCDF file does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize("form", [list, tuple, Variable])
@pytest.mark.parametrize("dtype", [int, float, object])
def test_masked_rows(form, dtype):
    rows = np.ma.column_stack([masked(X[:, 0]), X[:, 1:]]).astype(dtype)
    expected = SOM((2, 2)).fit(rows.astype(float).filled(np.nan))
    assert_array_equal(SOM((2, 2)).fit(form(rows)).codebook_, expected.codebook_)


@pytest.mark.parametrize(
    "form", [np.ma.asarray, list, lambda y: y[:, None], lambda y: [*y[:, None]]]
)
@pytest.mark.parametrize("kind", ["metric", "score", "rank"])
def test_masked_targets(kind, form):
    expected = FITTED.build_map(kind, X[~HIDDEN], X[~HIDDEN, 0])
    assert_array_equal(FITTED.build_map(kind, X, form(masked(X[:, 0]))).reshape(2, 2), expected)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1),
    st.sampled_from([int, float, bool, str, object]),
)
def test_masked_labels_are_no_class(items, dtype):
    values, mask = map(np.array, zip(*items, strict=True))
    y = np.ma.array(values.astype(dtype), mask=mask)
    for form in (y, y[:, None], list(y)):
        classes, codes = read_labels(form, len(y))
        assert_array_equal(codes < 0, mask)
        assert classes[codes[~mask]].tolist() == y.compressed().tolist()
        assert len(classes) == len(set(y.compressed()))
    assert read_labels(y, len(y))[0].dtype == y.dtype


def test_a_mask_is_refused_where_nothing_may_be_missing():
    values = masked(np.ones(60, int), code=1)
    for weights in (values, list(values)):
        with pytest.raises(ValueError, match=r"sample_weight.*masked"):
            SOM().fit(X, sample_weight=weights)
    with pytest.raises(ValueError, match=r"feature_weights.*masked"):
        SOM(feature_weights=values[:3]).fit(X)
    with pytest.raises(ValueError, match="codebook"):
        SOM.from_codebook(values.reshape(4, 5, 3))
    with pytest.raises(ValueError, match="labels must be"):
        FITTED.collect_samples(X, labels=values)


def test_a_masked_target_is_no_laboratory_value():
    assert JITLRegressor().fit(X, masked(X[:, 0])).n_history_ == (~HIDDEN).sum()
