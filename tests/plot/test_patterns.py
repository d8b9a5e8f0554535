"""Prototypes, stars and names in the cells, and which of them `save_all` chooses."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.collections import EllipseCollection, LineCollection
from numpy.testing import assert_allclose
from PIL import Image
from scipy import sparse

from somatlas import SOM, plot


def shown_at(ax, x, y):
    image = ax.images[0]
    left, right, bottom, top = image.get_extent()
    rows, columns = image.get_array().shape[:2]
    row, column = (y - bottom) / (top - bottom) * rows, (x - left) / (right - left) * columns
    return np.ma.filled(image.get_array(), np.nan)[int(row), int(column)]


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("stored", ["rising", "falling", "transposed"])
def test_a_field_has_north_at_the_top(stored, topology, rng):
    coords = {"day": range(50), "lat": [-10, 10], "lon": [0, 20]}
    X = xr.DataArray(rng.random((50, 2, 2)), coords)
    X[:, 0, 0] = np.nan
    X = {"rising": X, "falling": X[:, ::-1], "transposed": X.transpose("day", "lon", "lat")}[stored]
    som = SOM((2, 3), topology=topology).fit(X)
    ax, north_west = plot.prototypes(som), som.prototypes().sel(lat=10, lon=0).to_numpy().ravel()
    for (x, y), expected in zip(som.grid_.positions, north_west, strict=True):
        assert shown_at(ax, x - 0.2, y + 0.2) == expected
        assert np.isnan(shown_at(ax, x - 0.2, y - 0.2))


@pytest.mark.parametrize("shape", [(6, 6, 3), (3, 6, 6)])
def test_colour_images_and_flat_pixels(shape, rng):
    X = rng.random((40, *shape))
    som = SOM((2, 2)).fit(X.reshape(40, -1))
    first = som.codebook_[0, 0].reshape(shape)
    corner = first[0, 0] if shape[2] == 3 else first[:, 0, 0]
    assert_allclose(shown_at(plot.prototypes(som, shape=shape), -0.4, 0.4), [*corner, 1])
    with pytest.raises(ValueError, match="pass shape="):
        plot.prototypes(som, "image")
    with pytest.raises(ValueError, match="108 features"):
        plot.prototypes(som, shape=(8, 8))


@pytest.mark.parametrize(
    ("shape", "count"), [((40,), 6), ((40, 2), 12), ((2, 40), 12), ((9000,), 6)]
)
def test_lines_keep_their_peaks_and_their_cells(shape, count, rng):
    X = rng.random((30, *shape)) / 100
    X.reshape(30, -1)[:, 7] = 5
    som = SOM((2, 3), scale=None).fit(X)
    lines = np.array(plot.prototypes(som).collections[1].get_segments())
    offsets = lines.reshape(6, -1, 2) - som.grid_.positions[:, None]
    assert len(lines) == count
    assert np.abs(offsets).max() < 0.5
    assert (offsets[..., 1].max(axis=1) > 0.39).all()


def test_a_wedge_grows_with_its_feature():
    som = SOM.from_codebook([[[0, 5], [1, 3]]])
    wedges = plot.prototypes(som).collections[1].get_paths()
    radii = [np.linalg.norm(wedge.vertices[1] - wedge.vertices[0]) for wedge in wedges]
    assert list(np.greater(radii, 0.4)) == [False, True, True, False]


@pytest.mark.parametrize("layout", ["grid", "tree"])
def test_a_stars_area_follows_its_hits(layout):
    som = SOM.from_codebook([[[0, 0], [9, 9], [1, 1]]])
    ax = plot.stars(som, X=[[0, 0]] * 4 + [[9, 9]], layout=layout)
    (discs,) = (each for each in ax.collections if isinstance(each, EllipseCollection))
    assert_allclose(discs.get_widths() / discs.get_widths()[0], [1, 0.5])
    legend = plot.stars(som, layout=layout, clusters=som.cluster("ward", 2)).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["0", "1"]


def test_a_rare_marker_is_short_where_it_is_absent():
    som = SOM.from_codebook(np.r_[np.linspace(0, 0.1, 9), 5][None, :, None])
    wedges = plot.stars(som).collections[1].get_paths()
    radii = np.array([np.linalg.norm(wedge.vertices[1] - wedge.vertices[0]) for wedge in wedges])
    assert radii[:9].max() < 0.15 * radii[9]


def test_the_tree_joins_the_nearest_prototypes():
    values = np.array([0, 30, 10, 10, 20])
    edges, discs, _ = plot.stars(
        SOM.from_codebook(values[None, :, None]), layout="tree"
    ).collections
    ends = np.array(edges.get_segments())[:, :, None] - np.asarray(discs.get_offsets())
    pairs = np.abs(ends).sum(axis=3).argmin(axis=2)
    assert sorted(np.ptp(values[pairs], axis=1)) == [0, 10, 10, 10]


def test_labels_never_overlap_and_count_the_rest(wine):
    som = SOM(scale="standard").fit(wine.data)
    ax = plot.labels(som, wine.data, [None, "", *(rf"$\wine{row}$" for row in range(176))])
    counts = []
    for size in ((7, 6), (3, 3)):
        ax.figure.set_size_inches(size)
        ax.figure.canvas.draw()
        *names, note = (text for text in ax.texts if text.get_visible())
        boxes = [name.get_window_extent() for name in names]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        assert note.get_text() == f"{176 - len(names)} of 176 labels are left out"
        counts.append(len(names))
    assert counts[0] > counts[1] > 5
    with pytest.raises(ValueError, match="2 names, but X has 178"):
        plot.labels(som, wine.data, ["a", "b"])


@pytest.mark.parametrize("form", ["field", "pixels", "wide", "sparse", "series"])
def test_save_all_draws_prototypes_instead_of_many_planes(form, tmp_path, rng):
    X = {
        "field": rng.random((40, 5, 6)),
        "pixels": pd.DataFrame(rng.random((40, 16))).add_prefix("pixel"),
        "wide": rng.random((40, 300)),
        "sparse": sparse.random_array((40, 5000), density=0.01, rng=rng, format="csr"),
        "series": rng.random((40, 20)),
    }[form]
    som = SOM((3, 3), metric="dtw" if form == "series" else "euclidean").fit(X)
    names = {path.stem for path in plot.save_all(som, X, folder=tmp_path, dpi=20)}
    assert names - {"cluster_map"} == {"distance_map", "hit_map", "prototypes", "samples"}


def test_saved_planes_have_borders_and_nothing_is_cut_off(wine, tmp_path, monkeypatch):
    X = wine.data.iloc[:, :4].add_suffix(" of the wine, as the laboratory measured it") * 1e6
    som, figures, pack = SOM().fit(X), [], plot.gallery.pack
    monkeypatch.setattr(plot.gallery, "pack", lambda figure: figures.append(figure) or pack(figure))
    options = {"clustering": som.cluster("ward", 3), "only": plot.FIGURES, "dpi": 72}
    paths = plot.save_all(som, X, wine.target, folder=tmp_path, **options)
    for path, figure in zip(paths, figures, strict=True):
        pixels = np.array(Image.open(path).convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, path.stem
        boxes = [ax.get_tightbbox() for ax in figure.axes]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        if path.stem == "component_planes":
            assert all(isinstance(ax.collections[1], LineCollection) for ax in figure.axes)
