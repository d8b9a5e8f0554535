"""Clusters of wide tables that are mostly zeros."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

from somatlas import SOM
from somatlas.analysis.clustering.wide import is_wide, on_spanned_axes, scaled_means


def texts(topics, words, n=600):
    rng = np.random.default_rng(0)
    y, common = rng.integers(topics, size=n), 1 / np.arange(10, words + 10)
    shares = [(common + rng.permutation(common)) / (2 * common.sum()) for _ in range(topics)]
    counts = np.array([rng.multinomial(100, shares[topic]) for topic in y])
    return TfidfTransformer().fit_transform(counts).toarray(), y


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("topics", "words"), [(1, 2500), (4, 2500), (4, 800)])
def test_topics_are_found(metric, topics, words):
    X, y = texts(topics, words)
    found = SOM(metric=metric, scale=None, random_state=0).fit(X).cluster()
    assert adjusted_rand_score(y, found.labels) > 0.9


def test_fewer_axes_keep_the_distances_and_the_spreads():
    fitted = SOM((5, 5), scale=None).fit(texts(4, 2500)[0]).map_
    assert is_wide(fitted)
    points, cells, _ = on_spanned_axes(fitted)
    assert points.shape[1] <= 25
    assert pdist(points) == pytest.approx(pdist(scaled_means(fitted)), abs=1e-6)
    assert cells.counts @ cells.spreads == pytest.approx(fitted.stats.scatter.sum().item())
