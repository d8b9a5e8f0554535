"""Rows without a label, and labels of the wrong kind."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from somatlas import SOM, SOMClassifier

X, Y = make_blobs(300, 6, centers=3, random_state=1)
UNKNOWN = np.arange(300) % 10 > 0
TEXT = np.array(["a", "b", "c"])[Y]
PARTLY = {
    "NaN": (np.where(UNKNOWN, np.nan, Y), Y.astype(float)),
    "None": (np.where(UNKNOWN, None, Y).tolist(), Y),
    "masked": (np.ma.array(np.where(UNKNOWN, -9999, Y), mask=UNKNOWN), Y),
    "tensor": (torch.tensor(np.where(UNKNOWN, np.nan, Y)), Y.astype(float)),
    "text": (np.where(UNKNOWN, None, TEXT).tolist(), TEXT.astype(object)),
    "pandas": (pd.Series(TEXT, dtype="string").mask(UNKNOWN), TEXT.astype(object)),
    "polars": (pl.Series(np.where(UNKNOWN, None, TEXT).tolist()), TEXT.astype(object)),
}


@pytest.mark.parametrize("form", PARTLY)
def test_rows_without_a_label_shape_the_map_and_have_no_vote(form):
    y, truth = PARTLY[form]
    model = SOMClassifier().fit(X, y)
    assert_array_equal(model.som_.codebook_, SOM(sigma_final=0.3).fit(X).codebook_)
    assert_array_equal(model.classes_, np.unique(truth), strict=True)
    assert_array_equal(model.predict(X), truth)
    shares = np.bincount(Y[~UNKNOWN]) / (~UNKNOWN).sum()
    assert model.predict_proba(X[:1] * np.nan)[0] == pytest.approx(shares)
    assert model.score(X, y) == 1


def test_some_row_needs_a_label():
    model = SOMClassifier().fit(X, Y)
    for call in (model.fit, model.score):
        for y in ([None] * 300, np.full(300, np.nan), np.ma.masked_all(300, int)):
            with pytest.raises(ValueError, match="Label at least one"):
                call(X, y)
    with pytest.raises(ValueError, match="no neuron has a class"):
        model.fit(np.where(UNKNOWN[:, None], X, np.nan), PARTLY["NaN"][0])
    with pytest.raises(ValueError, match="zero for every row that has a label"):
        model.score(X, PARTLY["NaN"][0], sample_weight=UNKNOWN)


def test_labels_of_another_kind_than_the_classes_are_refused():
    with pytest.raises(ValueError, match="y holds text, but the classes are numbers"):
        SOMClassifier().fit(X, Y).score(X, Y.astype(str))
    with pytest.raises(ValueError, match="y holds numbers, but the classes are text"):
        SOMClassifier().fit(X, Y.astype(str)).score(X, Y)
    assert SOMClassifier().fit(X, Y).score(X, Y.astype(float)) == 1
