"""What is drawn: where the cells are, their values, and the text around them."""

import itertools
from functools import partial

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM, Grid, HierarchicalSOM, plot

import reference


@pytest.fixture(scope="module", params=reference.LAYOUTS, ids=str)
def som(request, wine):
    return SOM((6, 9), topology=request.param[0], pbc=request.param[1], scale="standard").fit(
        wine.data
    )


def only(ax, kind=PolyCollection):
    (collection,) = (c for c in ax.collections if type(c) is kind)
    return collection


def drawn(ax):
    return only(ax).get_array().filled(np.nan)


def test_cells_tile_the_plane_and_carry_the_maps_values(som, wine):
    X, y, found = wine.data, wine.data["hue"], som.cluster("ward", 3)
    hits = som.build_map("hit")
    cases = [
        (plot.distance_map(som), som.build_map("distance")),
        (plot.hit_map(som, X), np.where(hits > 0, hits, np.nan)),
        (
            plot.metric_map(som, X, y, reduction="max"),
            som.build_map("metric", X, y, reduction="max"),
        ),
        (plot.score_map(som, X, y), som.build_map("score", X, y)),
        (plot.rank_map(som, y=y, by="std"), som.build_map("rank", X, y, by="std")),
        (
            plot.classification_map(som, X, wine.target),
            som.build_map("classification", X, wine.target).astype(float).filled(np.nan),
        ),
        (plot.cluster_map(som, found), found.neuron_labels),
        (plot.component_planes(som, ["ash", 12]).axes[1], som.codebook_[..., 12]),
    ]
    for ax, expected in cases:
        assert_allclose(drawn(ax), expected.ravel())
        corners = np.array([path.vertices[:-1] for path in only(ax).get_paths()])
        assert_allclose(corners.mean(axis=1), reference.positions((6, 9), som.topology), atol=1e-12)
        middles = (corners + np.roll(corners, 1, axis=1)) / 2 - corners.mean(axis=1, keepdims=True)
        assert_allclose(np.linalg.norm(middles, axis=2), 0.5)  # each side is halfway to a neighbour
        assert np.isclose(middles[0], [0.5, 0]).all(axis=1).any()
        assert ax.get_aspect() == 1
        assert not ax.yaxis_inverted()


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_rows_in_one_corner_show_in_that_corner(topology):
    grid = Grid((4, 5), topology)
    som, X = (
        SOM.from_codebook(grid.positions.reshape(4, 5, 2), topology=topology),
        [[4, 0], [4.1, 0]],
    )
    for ax in (
        plot.hit_map(som, X),
        plot.metric_map(som, X, [0, 0]),
        plot.classification_map(som, X, [0, 0]),
    ):
        assert list(np.flatnonzero(~np.isnan(drawn(ax)))) == [4]
        ax.figure.canvas.draw()
        colors = only(ax).get_facecolors()  # class 0, and a value of 0, differ from an empty cell
        assert colors[4, 3] == 1
        assert colors[0, 3] < 0.5
    assert_allclose(
        np.sort(only(plot.samples(som, X), PathCollection).get_offsets(), axis=0), X, atol=1e-9
    )
    assert_allclose(only(plot.trajectory(som, X), LineCollection).get_segments(), [X], atol=1e-9)


@pytest.mark.parametrize(("pbc", "xs"), [(False, [0.5]), (True, [-0.5, 0.5, 2.5])])
def test_borders_lie_between_clusters(pbc, xs):
    som = SOM.from_codebook([[[0], [9], [9.1]]], pbc=pbc)
    ax = plot.distance_map(som, clusters=som.cluster("ward", 2))
    edges = np.array(only(ax, LineCollection).get_segments())
    assert_allclose(np.sort(edges[:, 0, 0]), xs)
    assert_allclose(np.sort(edges[..., 1]), [[-0.5, 0.5]] * len(xs))


def test_hexagonal_borders_are_sides_of_cells(rng):
    grid = Grid((4, 5), "hexagonal")
    labels = rng.integers(3, size=20)
    corners = {tuple(corner) for corner in grid.outlines().reshape(-1, 2).round(6) + 0}
    edges = grid.borders(labels)
    assert {tuple(end) for end in edges.reshape(-1, 2).round(6) + 0} <= corners
    assert (
        len(edges)
        == (
            reference.within_order((4, 5), "hexagonal", False, 1) & (labels[:, None] != labels)
        ).sum()
        / 2
    )


def test_a_trajectory_crosses_the_seam_and_breaks_at_a_gap():
    som = SOM.from_codebook(np.eye(9)[None], pbc=True)
    X = np.r_[np.eye(9)[[0, 8]], [[np.nan] * 9], np.eye(9)[[4]]]
    steps = np.array(only(plot.trajectory(som, X), LineCollection).get_segments())[..., 0]
    assert_allclose(steps, [[0, -1], [9, 8]], atol=1e-9)


def test_charts(wine):
    som = SOM((20, 20), scale="standard").fit(wine.data)
    quantization, topographic = plot.learning_curves(som, color="red").axes
    assert_array_equal(quantization.lines[0].get_ydata(), som.history_["quantization_error"])
    assert_array_equal(topographic.lines[0].get_ydata(), som.history_["topographic_error"])
    found = som.cluster("ward", 3)
    spread = plot.elbow(som, "ward", max_clusters=4).lines[0].get_ydata()
    assert spread[2] == pytest.approx(
        found.scores["inertia"] / som.cluster("ward", 1).scores["inertia"]
    )
    bands = [patch.get_data() for patch in plot.silhouette(som, found).patches]
    assert [np.ptp(band.edges) for band in bands] == pytest.approx(np.bincount(found.labels))
    titles = [ax.get_title() for ax in plot.compare_clusterings(som).axes]
    assert [title.split(":")[0] for title in titles] == ["auto", "kmeans", "ward", "average"]


def test_samples_take_colours_from_labels_or_values(wine):
    som = SOM(scale="standard").fit(X := torch.tensor(wine.data.to_numpy()))
    ax = plot.samples(som, X, wine.target_names[wine.target])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(wine.target_names)
    _, counts = np.unique(only(ax, PathCollection).get_facecolors(), axis=0, return_counts=True)
    assert sorted(counts) == sorted(np.bincount(wine.target))
    ax = plot.samples(som, X, wine.data["hue"], max_rows=50)
    assert ax.get_title() == "50 of 178 rows"
    assert set(only(ax, PathCollection).get_array()) <= set(wine.data["hue"])


def test_the_users_axes_and_style_are_followed(som, wine):
    before = mpl.rcParams.copy()
    with mpl.rc_context({"image.cmap": "magma", "axes.prop_cycle": plt.cycler(color="rgb")}):
        _, (left, right) = plt.subplots(1, 2)
        assert plot.distance_map(som, ax=left, vmax=9, edgecolors="k") is left
        assert (only(left).cmap.name, only(left).get_clim()[1]) == ("magma", 9)
        plot.classification_map(som, y=wine.target, ax=right)
        assert only(right).cmap(0) == (1, 0, 0, 1)
    assert len(plt.get_fignums()) == 1
    assert mpl.rcParams == before


def assert_text_is_clear(figure):
    figure.canvas.draw()
    texts = [ax.title for ax in figure.axes]
    for ax in figure.axes:
        texts += ax.get_legend().get_texts() if ax.get_legend() else []
        for bar in ax.child_axes:
            low, high = bar.get_ylim()
            texts += [t for t in bar.get_yticklabels() if low <= t.get_position()[1] <= high]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert all(figure.bbox.padded(1).contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("shape", [(10, 12), (4, 30), (30, 4)])
def test_many_long_names_stay_clear(shape, rng):
    names = [f"Outlet temperature of heat exchanger number {i} (degrees C)" for i in range(60)]
    X = pd.DataFrame(rng.normal(1e4, 1, (300, 60)), columns=names)
    som, y = SOM(shape).fit(X), np.array(names)[rng.integers(30, size=300)]
    assert_text_is_clear(plot.component_planes(som, None if shape == (10, 12) else range(7)))
    assert_text_is_clear(plot.classification_map(som, X, y).figure)
    assert_text_is_clear(plot.samples(som, X, y).figure)


def test_names_are_drawn_as_typed(rng):
    names = [r"$\nope{ and $", "_hidden"]
    X = pd.DataFrame(rng.random((40, 2)), columns=names)
    som, y = SOM().fit(X), pd.Series(names * 20, name=names[0])
    figures = [
        plot.component_planes(som),
        plot.classification_map(som, X, y).figure,
        plot.samples(som, X, y).figure,
        plot.compare_clusterings(som, dict.fromkeys(names, som.cluster())),
    ]
    for figure in figures:
        figure.canvas.draw()
        assert set(names) <= {text.get_text() for text in figure.findobj(Text)}
    plot.metric_map(som, X, X).canvas.draw()
    plot.samples(som, X, X[names[0]]).figure.canvas.draw()


@pytest.mark.parametrize(
    ("format", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_save_all(format, start, tmp_path, rng):
    X = pd.DataFrame(rng.random((60, 2)), index=pd.date_range("2020", periods=60))
    X.iloc[:30] += 3
    y = {"png": None, "svg": X[0] > 0.5, "pdf": X}[format]
    paths = plot.save_all(SOM().fit(X), X, y, folder=tmp_path / "new", format=format, dpi=40)
    always = "distance_map hit_map component_planes samples trajectory cluster_map"
    extra = {"png": "", "svg": "classification_map", "pdf": "metric_map"}[format]
    assert {path.stem for path in paths} == set(f"{always} timeline {extra}".split())
    assert all(path.read_bytes().startswith(start) for path in (tmp_path / "new").iterdir())
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("shape", "X"), [((1, 1), [[1, 2]]), ((1, 7), np.ones((9, 2))), ((5, 1), np.eye(2))]
)
def test_the_smallest_maps_can_be_drawn(shape, X, tmp_path):
    y = np.arange(len(X)) + 0.5
    paths = plot.save_all(SOM(shape).fit(X), X, y, folder=tmp_path, dpi=30, only=plot.FIGURES)
    assert len(paths) >= 12


def test_bad_requests(som, wine, tmp_path):
    with pytest.raises(ValueError, match="y has 3 rows"):
        plot.save_all(som, wine.data, [1, 2, 3], folder=tmp_path / "out")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="metric_map"):
        plot.classification_map(som, wine.data, np.arange(178))
    with pytest.raises(ValueError, match="13 panels"):
        plot.component_planes(som, ax=plt.gca())
    with pytest.raises(ValueError, match="clustering of this map"):
        plot.cluster_map(som, SOM.from_codebook(np.eye(3)[None]).cluster())


def test_a_style_for_each_row_stays_with_its_row(som, wine):
    dots = only(
        plot.samples(som, wine.data, c=np.arange(178), s=np.arange(178) + 1), PathCollection
    )
    assert_allclose(dots.get_offsets(), som.embed(wine.data)[dots.get_array().astype(int)])
    assert_array_equal(dots.get_sizes(), dots.get_array() + 1)


def test_ordered_categories_keep_their_order(som, wine):
    y = pd.cut(wine.data["hue"], 3, labels=["low", "medium", "high"])
    texts = plot.classification_map(som, y=y).get_legend().get_texts()
    assert [text.get_text() for text in texts[:3]] == ["low", "medium", "high"]


@pytest.mark.parametrize("categorical", [True, False])
def test_rows_without_a_target_lie_underneath(categorical, rng):
    X, y = rng.random((2000, 2)), np.full(2000, np.nan)
    y[::100] = np.arange(20) % 2
    som = SOM((4, 4)).fit(X)
    dots = only(plot.samples(som, X, y, categorical=categorical), PathCollection)
    dots.update_scalarmappable()
    on_top = np.sort(dots.get_offsets()[-20:], axis=0)
    assert_allclose(on_top, np.sort(som.embed(X[::100]), axis=0))
    grey = np.ptp(dots.get_facecolors()[:, :3], axis=1) == 0
    assert list(grey) == [True] * 1980 + [False] * 20
    assert dots.get_sizes()[-20:].min() > dots.get_sizes()[:-20].max()


def test_legends_tell_no_rows_from_no_labelled_rows(rng):
    X = rng.random((200, 2))
    som, tree, y = SOM((5, 5)).fit(X), HierarchicalSOM().fit(X), ["a", "b"]
    for draw in (partial(plot.classification_map, som), partial(plot.hierarchy, tree)):
        assert draw(X[:2], y).get_legend().get_texts()[-1].get_text() == "no rows"
        gaps = draw(X, y + [None] * 198)
        assert gaps.get_legend().get_texts()[-1].get_text() == "no labelled rows"


@pytest.mark.parametrize(
    ("count", "title"), [(300, "Trajectory"), (301, "Trajectory of the last 300 of 301 rows")]
)
def test_a_saved_trajectory_says_what_it_leaves_out(count, title, tmp_path, rng):
    X = pd.DataFrame(rng.random((count, 2)), pd.date_range("2024", periods=count))
    with mpl.rc_context({"svg.fonttype": "none"}):
        plot.save_all(SOM((3, 3)).fit(X), X, folder=tmp_path, format="svg")
    assert f">{title}<" in (tmp_path / "trajectory.svg").read_text("utf-8")


def test_a_long_trajectory_keeps_every_step(rng):
    X = rng.normal(size=(25_000, 2)).cumsum(axis=0)
    X[777] = np.nan
    som = SOM((6, 6)).fit(X)
    lines = plot.trajectory(som, X).collections[1].get_segments()
    steps = np.concatenate([np.c_[line[:-1], line[1:]] for line in lines])
    xy = som.embed(X)
    assert len(lines) < 600
    np.testing.assert_array_equal(steps, np.delete(np.c_[xy[:-1], xy[1:]], [776, 777], axis=0))
