"""What figures accept as a map, and how often they go over the rows and the neurons."""

from collections import Counter

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from somatlas import (
    SOM,
    HierarchicalSOM,
    JITLRegressor,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
    explore,
    plot,
)
from somatlas.analysis.clustering import finder


def arguments(X, y, found):
    """Return what each figure of a single map takes after the map."""
    return {
        **dict.fromkeys(["distance_map", "learning_curves", "prototypes", "stars"], ()),
        **dict.fromkeys(["hit_map", "trajectory", "timeline", "labels"], (X,)),
        **dict.fromkeys(["metric_map", "score_map", "rank_map"], (X, y)),
        **dict.fromkeys(["classification_map", "samples"], (X, y)),
        **dict.fromkeys(["cluster_map", "cluster_borders", "silhouette"], (found,)),
        "component_planes": ([0],),
        "compare_clusterings": ([found],),
        "elbow": ("ward",),
    }


def pixels(drawn):
    figure = drawn.get_figure(root=True)
    figure.set_dpi(30)
    figure.set_layout_engine("none")
    figure.canvas.draw()
    image = np.array(figure.canvas.buffer_rgba())
    plt.close(figure)
    return image


@pytest.mark.parametrize("kind", [SOMClustering, SOMClassifier, JITLRegressor, SOMOutlierDetector])
def test_an_estimator_is_drawn_as_its_map(kind, wine):
    model = kind(SOM((4, 5), scale="standard")).fit(wine.data, wine.target)
    cases = arguments(wine.data, wine.target, model.som_.cluster("ward", 3))
    others = ["hierarchy", "save_all", "predictions", "control_chart", "contributions"]
    assert {*cases, *others} == set(plot.__all__)
    for name in cases if kind is SOMClassifier else ["hit_map"]:
        draw = getattr(plot, name)
        assert_array_equal(*(pixels(draw(each, *cases[name])) for each in (model, model.som_)))


def test_a_clusterer_shows_its_own_clusters(wine, tmp_path):
    model = SOMClustering(SOM(scale="standard"), "ward", 7).fit(wine.data)
    cells = plot.cluster_map(model).collections[0].get_array()
    assert_array_equal(cells, model.clustering_.neuron_labels.ravel())
    assert len(plot.silhouette(model).patches) == 7
    assert plot.compare_clusterings(model).axes[0].get_title() == "ward: 7 clusters"
    plot.save_all(model, wine.data, folder=tmp_path, format="svg")
    assert "ward: 7 clusters" in (tmp_path / "cluster_map.svg").read_text()


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (SOM(), NotFittedError, "SOM instance is not fitted"),
        (SOMClustering(), NotFittedError, "SOMClustering instance is not fitted"),
        (np.eye(3), TypeError, "Expected a fitted SOM.*got ndarray.$"),
        (HierarchicalSOM(), TypeError, "plot.hierarchy draws"),
    ],
)
def test_anything_else_is_refused(model, error, message, tmp_path):
    X = np.eye(3)
    for name, rest in arguments(X, [0, 1, 2], None).items():
        with pytest.raises(error, match=message):
            getattr(plot, name)(model, *rest)
    with pytest.raises(error, match=message):
        plot.save_all(model, X, folder=tmp_path / "out")
    with pytest.raises(error, match=message):
        explore(model, X)
    assert not plt.get_fignums()
    assert not list(tmp_path.iterdir())


def test_save_all_places_the_rows_and_finds_each_partition_once(wine, tmp_path, monkeypatch):
    model = SOMClustering(SOM((5, 5), scale="standard"), "kmeans", 3)
    model.fit(X := wine.data.iloc[:, :2])
    calls, predict, kmeans = Counter(), SOM.predict, finder.kmeans
    monkeypatch.setattr(SOM, "predict", lambda *a: calls.update(["predict"]) or predict(*a))
    monkeypatch.setattr(finder, "kmeans", lambda *a: calls.update([a[2]]) or kmeans(*a))
    plot.save_all(model, X, wine.data["hue"], folder=tmp_path, dpi=20, only=plot.FIGURES)
    assert calls == Counter(["predict", *range(2, 13), 3])  # "auto" tries k-means too


@pytest.mark.parametrize(("method", "most"), [("kmeans", 5), ("gmm", 4), ("ward", 68)])
def test_the_elbow_is_that_of_the_clusterings(method, most, wine):
    som = SOM((14, 14), scale="standard").fit(wine.data)
    options = {"feature_space": "combined", "weighting": "equal"}
    shares = plot.elbow(som, method, max_clusters=most, **options).lines[0].get_ydata()
    inertia = [som.cluster(method, k + 1, **options).scores["inertia"] for k in range(most)]
    assert_allclose(shares, np.divide(inertia, inertia[0]))


def test_a_tree_numbers_its_classes_beyond_ten(rng):
    y = np.repeat(np.arange(12), 30)
    X = np.c_[y % 4, y // 4] * 10 + rng.normal(size=(360, 2)) * 0.1
    tree = HierarchicalSOM(max_neurons=4, random_state=0).fit(X)
    assert tree.depth_ > 1
    ax = plot.hierarchy(tree, X, [f"class {label:02}" for label in y])
    cells = ax.collections[0]
    assert [text.get_text() for text in ax.texts] == [str(n + 1) for n in range(12)]
    for code, text in enumerate(ax.texts):
        inside = [path.contains_point(text.get_position()) for path in cells.get_paths()]
        assert list(cells.get_array()[inside]) == [code]
    assert not plot.hierarchy(tree, X, y % 10).texts
    with pytest.raises(ValueError, match="Leaves take their colour from one column of y, not 2"):
        plot.hierarchy(tree, X, X)
    means = plot.hierarchy(tree, y=X[:, 0]).collections[0].get_array()
    assert_allclose(means[tree.labels_], X[:, 0], atol=0.5)
    assert plot.hierarchy(tree).collections[0].get_array().sum() == 360


def test_figures_that_have_nothing_to_show():
    som = SOM.from_codebook(np.eye(3)[None])
    for draw, message in [
        (lambda: plot.learning_curves(som), "not trained here"),
        (lambda: plot.elbow(som, "hdbscan"), "has no elbow"),
        (lambda: plot.elbow(som, max_clusters=0), "max_clusters must be"),
        (lambda: plot.silhouette(som, som.cluster("ward", 1)), "at least 2 clusters"),
        (lambda: plot.compare_clusterings(som, []), "no clusterings"),
        (lambda: plot.component_planes(som, []), "1 to 100 component planes"),
        (lambda: som.cluster("hdbscan", 2), "finds the number of clusters itself"),
        (lambda: plot.hit_map(som), "seen no rows"),
        (lambda: plot.classification_map(som, np.eye(3)), "needs y"),
        (lambda: plot.samples(som, np.eye(3), np.eye(3)), "Rows take their colour"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def test_classes_take_a_colour_map(wine):
    som = SOM((4, 4), scale="standard").fit(wine.data)
    for cmap, places in (("Set1", [0, 1, 2]), ("viridis", [0, 0.5, 1.0])):
        cells = plot.classification_map(som, y=wine.target, cmap=cmap).collections[0]
        assert_allclose(cells.to_rgba(np.arange(3)), mpl.colormaps[cmap](places), atol=1 / 255)
