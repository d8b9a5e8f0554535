"""Input that could be misread is refused, and the code that the error suggests works."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import somatlas
from somatlas import SOM, Chunks, HierarchicalSOM, JITLRegressor, SOMClassifier

IMAGES = np.random.default_rng(0).normal(size=(100, 33, 49))
FLAT, LINES = IMAGES.reshape(100, -1), IMAGES.reshape(-1, 49)
TABLE, LABELS = LINES[:90, :3], np.arange(100) % 3
NAMES = {"np": np, "pd": pd, "pl": pl, "torch": torch, "somatlas": somatlas}


def fit(X):
    return SOM((2, 2), n_epochs=1).fit(X)


def follow(X, pattern, call=fit):
    """Return the value of the code that `pattern` finds in the error of ``call(X)``."""
    with pytest.raises(ValueError, match=pattern) as error:
        call(X)
    code = re.search(pattern, str(error.value))[1]
    return eval(code, NAMES | {"X": X, "DataLoader": DataLoader})


def assert_reads_as(X, expected):
    assert_allclose(fit(X).codebook_, fit(expected).codebook_, atol=1e-9)


class Samples(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS, strict=True)


AS_ROWS = r"such as an image, pass (.*?)\. If"
AS_CHUNKS = r"chunks of rows, pass (.*)\.$"
ALIKE = {
    "list": list(IMAGES),
    "tuple": tuple(IMAGES),
    "values": dict(enumerate(IMAGES)).values(),
    "pairs": list(zip(IMAGES, LABELS, strict=True)),
    "tensors": list(torch.tensor(IMAGES)),
    "tensors with grad": list(torch.tensor(IMAGES, requires_grad=True)),
    "pandas": [pd.DataFrame(image) for image in IMAGES],
    "polars": [pl.DataFrame(image) for image in IMAGES],
    "dataset": TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS)),
    "iterable dataset": Samples(),
}


@pytest.mark.parametrize("form", ALIKE)
def test_items_of_one_shape_may_be_rows_or_chunks(form):
    assert_reads_as(follow(ALIKE[form], AS_ROWS), FLAT)
    chunks = follow(ALIKE[form], AS_CHUNKS)
    assert isinstance(chunks, Chunks)
    assert_reads_as(chunks, LINES)
    with pytest.raises(ValueError, match=r"\.stack.*somatlas\.Chunks"):
        fit(LINES).predict(ALIKE[form])


@pytest.mark.parametrize("model", [SOMClassifier(), JITLRegressor(), HierarchicalSOM()], ids=repr)
def test_a_call_that_needs_one_table_does_not_suggest_chunks(model):
    for pattern, expected in ((AS_ROWS, IMAGES), (AS_CHUNKS, LINES)):
        assert_array_equal(follow(list(IMAGES), pattern, lambda X: model.fit(X, LABELS)), expected)


def test_one_column_frames_two_tables_and_colour_images():
    frames = [pd.DataFrame({"value": column}) for column in FLAT[:, :40].T]
    assert_array_equal(follow(frames, AS_ROWS), FLAT[:, :40].T[..., None])
    assert_array_equal(follow(frames, r"one column, pass (.*?\))"), FLAT[:, :40])
    assert_reads_as(follow((TABLE[:45], TABLE[45:]), AS_CHUNKS), TABLE)
    coloured = list(zip(IMAGES.reshape(100, 3, 11, 49), LABELS, strict=True))
    assert_array_equal(follow(coloured, AS_ROWS).reshape(100, -1), FLAT)


def test_stacking_keeps_masks():
    masked = np.ma.masked_greater(IMAGES, 2)
    assert_reads_as(follow(list(masked), AS_ROWS), np.where(FLAT > 2, np.nan, FLAT))


def test_a_dataset_of_labelled_vectors():
    data = TensorDataset(torch.tensor(FLAT), torch.tensor(LABELS))
    assert_reads_as(follow(data, r"Pass its rows: (.*), or"), FLAT)
    assert_reads_as(follow(data, r"or (DataLoader.*)\.$"), FLAT)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_a_list_of_chunks_needs_saying_only_if_it_has_two_readings(sizes):
    rows = TABLE[: sum(sizes)]
    som, parts = SOM.from_codebook(TABLE[-6:].reshape(2, 3, 3)), np.split(rows, np.cumsum(sizes))
    parts.pop()
    assert_array_equal(som.predict(Chunks(parts)), som.predict(rows))
    if len(sizes) > 1 and len(set(sizes)) == 1 and sizes[0] > 1:
        with pytest.raises(ValueError, match="Chunks"):
            som.predict(parts)
    else:
        assert_array_equal(som.predict(parts), som.predict(rows))


def test_chunks_can_be_read_again_if_their_iterable_can():
    once = Chunks(iter(IMAGES))
    with pytest.raises(ValueError, match="only once"):
        fit(once)
    assert_array_equal(fit(LINES).predict(Chunks(once)), fit(LINES).labels_)
    again = Chunks(IMAGES)
    assert len(list(again)) == len(list(again)) == 100
    with pytest.raises(TypeError, match="iterable of tables, got int"):
        Chunks(3)


@pytest.mark.parametrize("form", [np.asarray, torch.tensor, np.ndarray.tolist])
def test_three_dimensions(form):
    assert_reads_as(form(IMAGES), FLAT)
    image = form(IMAGES[:2])
    if hasattr(image, "shape"):
        assert_array_equal(
            follow(image, r"features, pass (.*)\.$", fit(LINES).map_.predict), LINES[:66]
        )


def test_a_lazy_frame():
    lazy, som = pl.DataFrame(TABLE).lazy(), fit(TABLE)
    for call in (fit, som.impute, som.collect_samples):
        assert_reads_as(follow(lazy, r"Pass (X.*\)),", call), TABLE)
    with pytest.raises(ValueError, match=r"y is a LazyFrame.*y\.collect\(\)"):
        som.build_map("metric", y=lazy)
    with pytest.raises(ValueError, match=r"Each chunk of X is a LazyFrame.*chunk\.collect\(\)"):
        fit([lazy, lazy])


SITES = [1, 2, 30] * 30
ENCODED = pa.array(SITES).dictionary_encode()
WITH_SITES = {
    "pandas": pd.DataFrame({"site": pd.Categorical(SITES), "a": TABLE[:, 0]}),
    "pandas text": pd.DataFrame({"site": pd.Categorical(map(str, SITES)), "a": TABLE[:, 0]}),
    "pandas arrow": pd.DataFrame(
        {"site": pd.arrays.ArrowExtensionArray(ENCODED), "a": TABLE[:, 0]}
    ),
    "arrow": pa.table({"site": ENCODED, "a": TABLE[:, 0]}),
    **{
        str(kind): pl.DataFrame({"site": pl.Series(map(str, SITES), dtype=kind), "a": TABLE[:, 0]})
        for kind in (pl.Categorical, pl.Enum(["1", "2", "30"]))
    },
}


@pytest.mark.parametrize("form", WITH_SITES)
def test_categories_are_not_numbers(form):
    for X in (WITH_SITES[form], Chunks([WITH_SITES[form]])):
        assert {str(site) for site in fit(X).prototypes()["site"]} <= {"1", "2", "30"}


def test_flags_are_features_and_numbered_categories_are_targets():
    flags = TABLE > 0
    for frame in (pd.DataFrame(flags), pl.DataFrame(flags)):
        expected = SOM((2, 2), n_epochs=1, scale="standard").fit(flags.astype(float))
        assert_allclose(fit(frame).codebook_, expected.codebook_, atol=1e-9)
    som, ratings = fit(TABLE), pd.Series(pd.Categorical(SITES))
    assert_array_equal(som.build_map("metric", y=ratings), som.build_map("metric", y=SITES))
