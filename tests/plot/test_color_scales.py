"""Colour scales show the bulk of the rows, and say what they clip."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import LogNorm, Normalize

from somatlas import SOM, plot
from somatlas.plot.scales import Scale, scale_of


def middle_share(cells, neurons):
    """Return the share of the colours that the middle 80% of these rows take."""
    return np.ptp(np.quantile(np.asarray(cells.norm(cells.get_array()))[neurons], [0.1, 0.9]))


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_a_shutdown_is_clipped_and_marked(share, rng):
    X = 500 + rng.normal(size=(5000, 2)) @ rng.normal(0, 5, (2, 4))
    stopped = int(share * len(X))
    X[:stopped] = rng.normal(0, 0.05, (stopped, 4))
    som = SOM().fit(X)
    for ax in [*plot.component_planes(som).axes, plot.metric_map(som, X, X[:, 0])]:
        cells = ax.collections[0]
        assert middle_share(cells, som.labels_[stopped:]) > 0.25
        assert cells.colorbar.extend in ("min", "both")
        assert cells.to_rgba(0.0) != cells.to_rgba(cells.norm.vmin)
    distances = plot.distance_map(som).collections[0]
    assert isinstance(distances.norm, LogNorm) or distances.colorbar.extend == "max"


def test_a_skewed_target_is_logarithmic_with_its_zeros(rng):
    X = rng.normal(size=(3000, 2))
    y, som = np.floor(np.exp(3 * X[:, 0])), SOM().fit(X)
    cells = plot.metric_map(som, X, y).collections[0]
    assert isinstance(cells.norm, LogNorm)
    assert cells.colorbar.extend == "min"
    assert cells.to_rgba(0.0) == tuple(cells.cmap.get_under())
    assert middle_share(cells, som.labels_) > 0.4
    cells.figure.canvas.draw()
    assert "100" in [text.get_text() for text in cells.colorbar.ax.get_yticklabels()]
    assert isinstance(plot.samples(som, X, y).collections[1].norm, LogNorm)


def test_logged_and_skewed_columns_are_logarithmic(rng):
    X = pd.DataFrame({"logged": rng.uniform(1, 100, 3000), "CO": rng.lognormal(0, 1.2, 3000)})
    for ax in plot.component_planes(SOM(log=["logged"]).fit(X)).axes:
        assert isinstance(ax.collections[0].norm, LogNorm)


def test_clean_data_keep_their_whole_range(wine, rng):
    groups = [rng.normal(size=(600, 3)) + 40 * (np.arange(600)[:, None] % n == 0) for n in (2, 3)]
    for X in (wine.data, *groups):
        for ax in plot.component_planes(SOM().fit(X)).axes:
            cells = ax.collections[0]
            assert (type(cells.norm), cells.colorbar.extend) == (Normalize, "neither")


def test_the_users_scale_wins(rng):
    X = rng.lognormal(0, 2, (1000, 1))
    som, norm = SOM().fit(X), Normalize(1, 2)

    def cells(**style):
        return plot.component_planes(som, **style).axes[0].collections[0]

    assert cells(norm=norm).norm is norm
    assert cells(norm="linear").get_clim() == (som.codebook_.min(), som.codebook_.max())
    limited = cells(vmin=0, vmax=3)
    assert (type(limited.norm), limited.get_clim()) == (Normalize, (0, 3))
    assert limited.colorbar.extend == "max"


def test_spikes_flags_and_nothing():
    spiked = scale_of(np.r_[np.linspace(-1, 1, 99), 1e6], np.ones(100))
    assert (spiked.low, spiked.clips_low, spiked.clips_high) == (-1, False, True)
    assert spiked.high == pytest.approx(1, abs=0.1)
    assert scale_of([0, 0, 1], [45, 45, 10]) == Scale(0, 1, False, False, False)
    assert scale_of([2, np.nan], [0, 5], log=True) == Scale(2, 2, False, False, False)
    assert scale_of([np.nan], [1]) == Scale(0, 1, False, False, False)
