"""A distance that is defined outside the package works throughout it."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import somatlas
from somatlas import SOM, explore, plot
from somatlas.distances import Distance
from somatlas.nn import SOMLayer

X, GROUPS = make_blobs(400, 4, centers=3, random_state=1)


class Cubic(Distance):
    """Minkowski's distance of order 3."""

    def cost(self, rows, prototypes, gaps=True):
        return self.differences(rows, prototypes, gaps).abs().pow(3).sum(dim=-1) ** (1 / 3)


def expected_distances(som, rows):
    return cdist(rows, som.codebook_.reshape(-1, 4), "minkowski", p=3)


@pytest.mark.parametrize("algorithm", ["batch", "minibatch", "online"])
def test_it_fits_and_answers_queries(algorithm):
    som = SOM((5, 6), metric=Cubic, algorithm=algorithm, n_epochs=3, random_state=0).fit(X)
    D = expected_distances(som, X)
    assert_array_equal(som.labels_, D.argmin(axis=1))
    assert_array_equal(som.predict(X), D.argmin(axis=1))
    assert_allclose(som.distances(X), D)
    assert som.quality(X)["quantization_error"] == pytest.approx(D.min(axis=1).mean())
    euclidean = cdist(X, som.codebook_.reshape(-1, 4)).argmin(axis=1)
    assert (euclidean != som.labels_).any()


def test_it_matches_a_row_with_gaps_by_the_values_that_it_has():
    som, gapped = SOM(metric=Cubic).fit(X), X.copy()
    gapped[:, 0] = np.nan
    D = cdist(X[:, 1:], som.codebook_.reshape(-1, 4)[:, 1:], "minkowski", p=3)
    assert_array_equal(som.predict(gapped), D.argmin(axis=1))


def test_it_clusters_and_plots(tmp_path):
    som = SOM(metric=Cubic).fit(X)
    assert adjusted_rand_score(GROUPS, som.cluster().labels) == 1
    plt.switch_backend("agg")
    drawn = plot.distance_map(som).collections[0].get_array()
    plt.close("all")
    between = expected_distances(som, som.codebook_.reshape(-1, 4))
    assert_allclose(
        drawn, [between[n, on[on >= 0]].mean() for n, on in enumerate(som.grid_.adjacent)]
    )
    assert len(plot.save_all(som, X, GROUPS, folder=tmp_path, only=plot.FIGURES, dpi=20)) >= 8
    assert "U-matrix" in explore(som, X).html


def test_the_other_estimators_and_the_layer_take_it():
    assert somatlas.SOMClassifier(SOM(metric=Cubic)).fit(X, GROUPS).score(X, GROUPS) == 1
    tree = somatlas.HierarchicalSOM(metric=Cubic).fit(X)
    assert_array_equal(tree.predict(X), tree.labels_)
    som = SOM(metric=Cubic).fit(X)
    assert_array_equal(SOMLayer.from_som(som)(torch.tensor(X)).bmus, som.labels_)


def test_it_cannot_be_saved_even_once_the_parameter_has_changed(tmp_path):
    som = SOM(metric=Cubic).fit(X)
    with pytest.raises(ValueError, match="holds no code"):
        som.save(tmp_path / "map.som")
    with pytest.raises(ValueError, match="holds no code"):
        som.set_params(metric="euclidean").save(tmp_path / "map.som")


def test_a_cost_below_zero_is_refused():
    class Product(Distance):
        def cost(self, rows, prototypes, gaps=True):
            return -(rows * prototypes).sum(dim=-1)

    with pytest.raises(ValueError, match="The metric returned NaN or less than 0"):
        SOM(metric=Product).fit(X)
