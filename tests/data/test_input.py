"""Every kind of table goes in, results come back in kind, and bad input is refused by name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from somatlas import SOM, Chunks
from somatlas.data import table as tables
from somatlas.data import table_rows

import simulated_gpu

X = np.random.default_rng(0).integers(0, 50, (90, 3)).astype(float)
NAMES = ["a", "b", "c"]


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


FORMS = {
    "list": X.tolist(),
    "float32": X.astype(np.float32),
    "float16": X.astype(np.float16),
    "uint8": X.astype(np.uint8),
    "int64": X.astype(np.int64),
    "big-endian": X.astype(">f8"),
    "object": X.astype(object),
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1].copy()[::-1],
    "read-only": read_only(X),
    "pandas": pd.DataFrame(X, columns=NAMES),
    "pandas mixed": pd.DataFrame(X, columns=NAMES).astype({"a": "Int64", "b": object, "c": "int8"}),
    "pandas unnamed": pd.DataFrame(X),
    "polars": pl.DataFrame(X, schema=NAMES),
    "polars mixed": pl.DataFrame(X, schema=NAMES).cast({"a": pl.Int16, "b": pl.Decimal(9, 2)}),
    "tensor": torch.tensor(X),
    "tensor with grad": torch.tensor(X, dtype=torch.float32, requires_grad=True),
    "bfloat16": torch.tensor(X).bfloat16(),
}


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("resident", [0, 2**27])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_map(form, resident, monkeypatch):
    monkeypatch.setattr(table_rows, "spare_bytes", lambda _: resident)
    for params in ({"scale": "robust"}, {"metric": "cosine"}):
        som, expected = SOM(**params).fit(FORMS[form]), SOM(**params).fit(X)
        assert_allclose(som.codebook_, expected.codebook_, atol=1e-12)
        assert_array_equal(som.predict(FORMS[form]), expected.labels_)
        assert_array_equal(som.predict(FORMS[form][:1]), expected.labels_[:1])


@pytest.mark.parametrize(
    "gapped",
    [
        [[None, 1], [2, 3]],
        np.ma.masked_equal([[9, 1], [2, 3]], 9),
        pd.DataFrame({"a": pd.array([None, 2], dtype="Int64"), "b": [1, 3]}),
        pd.DataFrame({"a": [pd.NA, 2], "b": [1, 3]}),
        pl.DataFrame({"a": [None, 2], "b": [1, 3]}),
    ],
)
def test_every_spelling_of_a_gap(gapped):
    assert_array_equal(np.asarray(SOM((1, 1)).fit(gapped).impute(gapped), float), [[2, 1], [2, 3]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tensor_gets_tensors_back(dtype):
    tensor = torch.tensor(X, dtype=dtype)
    som = SOM()
    assert som.fit_predict(tensor).dtype == som.predict(tensor).dtype == torch.int64
    for call in ("transform", "embed", "bmu_distances", "distances", "quantize", "impute"):
        result = getattr(som, call)(tensor)
        assert result.dtype == dtype
        assert result.data_ptr() != tensor.data_ptr()
        assert_allclose(result, getattr(som, call)(X), atol=1e-5)


def test_a_device_without_float64_is_read_once_and_gets_its_results(monkeypatch):
    monkeypatch.setattr(tables, "HOST_ONLY", (simulated_gpu.DEVICE.type,))
    tensor, expected = torch.tensor(X).float().to(simulated_gpu.DEVICE), SOM().fit(X)
    with simulated_gpu.watching(float64=False) as watch:
        som = SOM().fit(tensor)
        assert len(watch.waits) == 1
        assert_allclose(som.codebook_, expected.codebook_, atol=1e-12)
        for call in ("predict", "embed", "bmu_distances", "distances", "quantize", "impute"):
            watch.waits.clear()
            result = getattr(som, call)(tensor)
            assert len(watch.waits) == 2  # to the host, and back
            assert result.device == tensor.device
            assert_allclose(result.cpu(), getattr(som, call)(X), atol=1e-5)
        labels = som.predict(Chunks(tensor.split(30)))
        assert labels.device == tensor.device
        assert_array_equal(labels.cpu(), som.labels_)


def test_a_frame_comes_back_as_a_frame():
    frame = pd.DataFrame(X, columns=NAMES, index=np.arange(90)[::-1] // 2).astype({"a": int})
    frame.iloc[4, 1] = np.nan
    before = frame.copy()
    som = SOM().fit(frame)
    pd.testing.assert_index_equal(som.quantize(frame).index, frame.index)
    expected = frame.copy()
    expected.iloc[4, 1] = som.quantize(frame).iloc[4, 1]
    pd.testing.assert_frame_equal(som.impute(frame), expected)
    pd.testing.assert_frame_equal(frame, before)
    assert som.impute(pl.from_pandas(frame)).equals(pl.from_pandas(expected))


def with_cell(value, dtype=float):
    table = X.astype(dtype)
    table[7, 2] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_cell(np.inf), "infinity.*row 7, column 2.*NaN"),
        (with_cell(-np.inf, np.float32), "infinity.*row 7"),
        (with_cell(1e200), "too large"),
        (np.r_[[[np.nan] * 3], with_cell(np.inf)], "infinity.*row 8"),
        (with_cell("7", object), "text.*column 2"),
        ([[1, "x", 3]], "text.*column 1\\."),
        (pd.DataFrame(X, columns=NAMES).assign(b="0.5"), "text.*'b'"),
        (pd.DataFrame(X, columns=NAMES).assign(b=pd.Timestamp("2020")), "date.*'b'"),
        (pl.DataFrame(X, schema=NAMES).with_columns(c=pl.lit("0.5")), "text.*'c'"),
        (sparse.csr_array(with_cell(np.inf)), "infinity.*row 7"),
        (sparse.csr_array(X + 1j), "Complex"),
        (X + 1j, "Complex"),
        (X[:0], "no rows"),
        (X[:, :0], "0 feature"),
        (X[0], "Reshape"),
        ([[1, 2, 3], [1]], "same length"),
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_bad_tables(table, message, metric):
    som = SOM(metric=metric).fit(X)
    for call in (som.fit, som.partial_fit, som.predict, som.impute, som.score):
        with pytest.raises((ValueError, TypeError), match=message):
            call(table)


def test_nothing_to_learn():
    only_first = np.r_[1.0, np.full(len(X) - 1, np.nan)]
    with pytest.raises(ValueError, match="only missing values in column 'b'"):
        SOM().fit(pd.DataFrame(X, columns=NAMES).assign(b=only_first), None, np.isnan(only_first))
    with pytest.raises(ValueError, match="no row to train on"):
        SOM().fit(X * np.nan)
    with pytest.raises(ValueError, match="no row to train on"):
        SOM(metric="cosine").fit(X * 0)


def test_features_are_checked():
    frame = pd.DataFrame(X, columns=NAMES)
    som = SOM().fit(frame)
    with pytest.raises(ValueError, match="same order"):
        som.predict(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="unseen at fit time:\n- z"):
        som.predict(pl.DataFrame(X, schema=["a", "b", "z"]))
    assert not hasattr(som.fit(X), "feature_names_in_")
    with pytest.raises(ValueError, match="2 features, but SOM is expecting 3"):
        som.predict(torch.ones(4, 2))


def test_numeric_column_names_are_kept_and_checked():
    frame = pd.DataFrame(X, columns=[400.0, 410.0, 420.0])
    som = SOM().fit(frame)
    assert_array_equal(som.build_map("component", feature=410), som.codebook_[..., 1])
    assert_array_equal(som.predict(X), som.predict(frame))
    with pytest.raises(ValueError, match=r"Column 0 of X is 420\.0, but was 400\.0"):
        som.predict(frame.iloc[:, ::-1])
