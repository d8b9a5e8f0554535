import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from somatlas import SOM, HierarchicalSOM, plot

import reference

CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def nested_blobs(seed, d):
    """Four groups of four blobs, each square turned at random."""
    rng = np.random.default_rng(seed)

    def square(side):
        return side * CORNERS @ np.linalg.qr(rng.normal(size=(d, d)))[0][:2]

    centres = np.concatenate([group + square(2.5) for group in square(12)])
    blobs = rng.permutation(np.arange(16).repeat(50))
    return centres[blobs] + rng.normal(0, 0.5, (len(blobs), d)), blobs


def purity(found, truth):
    return pd.crosstab(found, truth).max(axis=1).sum() / len(truth)


@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
@parametrize_with_checks([HierarchicalSOM(min_samples=8)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("HierarchicalSOM", HierarchicalSOM())


@pytest.mark.parametrize("d", [2, 10])
def test_groups_part_on_top_and_blobs_on_the_leaves(d):
    for seed in range(20):
        X, blobs = nested_blobs(seed, d)
        tree = HierarchicalSOM().fit(X)
        assert purity(tree.paths(X)[:, 0], blobs // 4) >= 0.95
        assert purity(tree.labels_, blobs) >= 0.95
        assert len(set(tree.labels_)) <= 48


@settings(max_examples=25)
@given(
    st.integers(1, 300),
    st.integers(1, 4),
    st.sampled_from(reference.METRICS),
    st.booleans(),
    st.integers(1, 4),
)
@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
def test_a_row_takes_the_nearest_neuron_at_each_level(count, d, metric, gaps, depth):
    rng = np.random.default_rng(count)
    X, new = rng.normal(size=(count, d)), rng.normal(size=(30, d))
    if gaps:
        X[1:], new = (np.where(rng.random(a.shape) < 0.3, np.nan, a) for a in (X[1:], new))
    tree = HierarchicalSOM(metric=metric, max_depth=depth, min_samples=6).fit(X)
    assert tree.depth_ <= depth
    assert all(len(som.labels_) >= 6 for path, som in tree.maps_.items() if path)
    assert_array_equal(tree.labels_, tree.predict(X))
    errors = []
    for row, leaf, path in zip(new, tree.predict(new), tree.paths(new), strict=True):
        if np.isnan(row).all():
            assert (leaf, set(path)) == (-1, {-1})
            continue
        assert tree.leaves_[leaf] == tuple(path[path >= 0])
        for level, neuron in enumerate(tree.leaves_[leaf]):
            flat = tree.maps_[tree.leaves_[leaf][:level]].codebook_.reshape(-1, d)
            distances = reference.distances(row[None], flat, metric)[0]
            assert distances[neuron] == pytest.approx(distances.min(), abs=1e-9)
        assert_array_equal(tree.prototypes_[leaf], flat[neuron])
        errors.append(distances[neuron])
    assert tree.quantization_error(new) == pytest.approx(np.mean(errors), abs=1e-9)


def test_identical_rows_and_noise_end(rng):
    assert HierarchicalSOM().fit(np.ones((500, 3))).depth_ == 1
    assert len(HierarchicalSOM().fit(rng.normal(size=(5000, 20))).leaves_) < 100


def test_each_rule_for_a_child_map_can_be_turned_off(rng):
    X, _ = nested_blobs(0, 2)
    assert HierarchicalSOM(tau_depth=1).fit(X).depth_ == 2
    assert HierarchicalSOM(tau_depth=1, split_groups=False).fit(X).depth_ == 1
    assert HierarchicalSOM(min_samples=201).fit(X).depth_ == 1
    smooth = rng.random((3000, 2))
    coarse, fine = (
        HierarchicalSOM(tau_depth=tau, split_groups=False).fit(smooth) for tau in (0.2, 0.005)
    )
    assert (coarse.depth_, fine.depth_) == (1, 3)


def test_children_are_oriented_like_the_top_map():
    X, _ = nested_blobs(1, 2)
    tree = HierarchicalSOM(tau_depth=0.001, split_groups=False, max_depth=3).fit(X)

    def directions(som):
        steps = [np.diff(som.codebook_, axis=axis).mean(axis=(0, 1)) for axis in (0, 1)]
        return steps / np.linalg.norm(steps, axis=1, keepdims=True)

    assert len(tree.maps_) > 10
    for path, som in tree.maps_.items():
        assert (directions(som) * directions(tree.maps_[path[:-1]])).sum(axis=1).min() > 0.5


def test_every_map_is_an_ordinary_one_on_the_top_map_s_scale(wine, tmp_path):
    X = wine.data.copy()
    X.loc[wine.target == 2, "ash"] = np.nan  # some children never see this column
    tree = HierarchicalSOM(scale="standard").fit(X)
    standard = (X - X.mean()) / X.std(ddof=0)
    for path, som in tree.maps_.items():
        assert isinstance(som, SOM)
        reached = (tree.paths(X)[:, : len(path)] == path).all(axis=1)
        assert_array_equal(som.predict(X[reached]), som.labels_)
        flat = (som.codebook_.reshape(-1, 13) - X.mean().to_numpy()) / X.std(ddof=0).to_numpy()
        assert_allclose(som.distances(X[:3]), reference.distances(standard[:3].to_numpy(), flat))
    quantized = tree.quantize(X)
    assert quantized.index.equals(X.index)
    assert_array_equal(quantized, tree.prototypes_[tree.labels_])


def test_tensors_on_a_device_get_tensors_back(device):
    X, _ = nested_blobs(0, 3)
    expected, rows = HierarchicalSOM().fit(X), torch.from_numpy(X).to(device)
    tree = HierarchicalSOM().fit(rows)
    assert_allclose(tree.prototypes_, expected.prototypes_)
    for call in ("predict", "paths", "quantize"):
        result = getattr(tree, call)(rows)
        assert result.device == rows.device
        assert_allclose(result.cpu(), getattr(expected, call)(X))


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_the_picture_nests_each_leaf_in_its_top_neuron(topology, digits):
    tree = HierarchicalSOM(topology=topology, min_gain=0.03).fit(digits.data)
    plt.switch_backend("agg")
    frame = pd.DataFrame({"leaf": tree.labels_, "y": digits.data.sum(axis=1)})
    for y, expected in (
        (None, frame.groupby("leaf").size()),
        (frame.y, frame.groupby("leaf").y.mean()),
    ):
        cells = plot.hierarchy(tree, y=y).collections[0]
        assert_allclose(cells.get_array().compressed(), expected)
    outlines = tree.maps_[()].grid_.outlines()
    for leaf, shape in zip(tree.leaves_, cells.get_paths(), strict=True):
        corners = shape.vertices + 1e-6 * (outlines[leaf[0]].mean(axis=0) - shape.vertices)
        assert Path(outlines[leaf[0]]).contains_points(corners).all()
    axes = plot.hierarchy(tree, digits.data, [f"${label}$" for label in digits.target])
    assert axes.get_legend().get_texts()[0].get_text() == "$0$"
    plt.close("all")
    with pytest.raises(TypeError, match="needs a HierarchicalSOM"):
        plot.hierarchy(tree.maps_[()])


def test_one_wild_row_does_not_flatten_the_tree(rng):
    X = rng.random((4000, 2))
    clean = HierarchicalSOM().fit(X).score(X)
    assert HierarchicalSOM().fit(np.r_[X, [[99_999, 99_999]]]).score(X) > 1.3 * clean
