import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM

import reference


def test_an_unfitted_map_is_fitted(rng):
    X = rng.random((200, 3))
    assert_array_equal(SOM().partial_fit(X).codebook_, SOM().fit(X).codebook_)


@pytest.mark.parametrize("forgetting", [0, 0.6])
def test_new_rows_blend_against_the_gathered_weight(forgetting, rng):
    old, new = rng.random((300, 3)), reference.with_gaps(rng.random((40, 3)) + 0.2, rng)
    som = SOM((4, 6), sigma_final=0.9).fit(old)
    W, H = (
        som.codebook_.reshape(-1, 3),
        reference.kernel("gaussian", reference.grid_distances((4, 6), "rectangular", False), 0.9),
    )
    gathered = (1 - forgetting) * H[som.labels_].sum(axis=0)[:, None]
    h = H[som.predict(new)]
    expected = (gathered * W + h.T @ np.nan_to_num(new)) / (gathered + h.T @ ~np.isnan(new))
    epochs = len(som.history_["sigma"])
    som.partial_fit(new, forgetting=forgetting)
    assert_allclose(som.codebook_.reshape(-1, 3), expected)
    assert_array_equal(som.labels_, som.predict(new))
    assert len(som.history_["shape"]) == epochs + 1
    assert som.history_["quantization_error"][-1] == pytest.approx(som.quantization_error(new))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_one_row_hardly_moves_a_map(kernel, metric, rng):
    X = rng.normal(size=(10_000, 5))
    som = SOM(neighborhood=kernel, metric=metric).fit(X)
    for each in (som, SOM.from_codebook(som.codebook_, neighborhood=kernel, metric=metric)):
        before = each.quantization_error(X)
        assert each.partial_fit(X[:1] + 1).quantization_error(X) == pytest.approx(before, rel=0.01)


def test_forgetting_follows_a_drift(rng):
    X = rng.normal(size=(5000, 2))
    errors = []
    for forgetting in (0, 0.5):
        som = SOM((8, 8)).fit(X)
        for batch in np.split(X + 3, 50)[:15]:
            som.partial_fit(batch, forgetting=forgetting)
        errors.append(som.quantization_error(X + 3))
    assert errors[1] < 0.8 * errors[0]


def test_a_batch_of_empty_rows_changes_nothing(rng):
    som = SOM().fit(rng.random((50, 2)))
    before = som.codebook_.copy()
    assert som.partial_fit([[np.nan, np.nan]]).labels_.tolist() == [-1]
    assert_array_equal(som.codebook_, before)
