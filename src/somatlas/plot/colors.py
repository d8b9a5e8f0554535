"""A colour scale as matplotlib's keywords, and its colour bar."""

from __future__ import annotations

import math
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from somatlas.plot.canvas import figure_of
from somatlas.plot.fonts import as_typed
from somatlas.plot.scales import scale_of

_BEYOND_VIRIDIS = {"under": "#000000", "over": "#F2711C"}
_MOST_TICKS = 6


class LogNormWithZeros(LogNorm):
    """Zeros and negative values lie below this scale; `LogNorm` would show them as missing."""

    def __call__(self, value: Any, clip: bool | None = None) -> Any:
        """Return the place of each `value` on the scale, from 0 to 1."""
        return super().__call__(np.ma.maximum(value, np.finfo(np.float64).tiny), clip)


def scaled(
    style: dict[str, Any], values: Any, hits: Any = None, log: bool = False
) -> dict[str, Any]:
    """Return `style` with the scale that suits `values`, unless it sets one.

    Without `hits`, the values count equally.
    """
    if any(style.get(key) is not None for key in ("norm", "vmin", "vmax", "clim")):
        return style
    scale = scale_of(values, np.ones(np.size(values)) if hits is None else hits, log)
    if not (scale.logarithmic or scale.clips_low or scale.clips_high):
        return style
    cmap = mpl.colormaps.get_cmap(style.get("cmap") or mpl.rcParams["image.cmap"])
    if cmap == mpl.colormaps["viridis"]:
        cmap = cmap.with_extremes(**_BEYOND_VIRIDIS)
    norm = (LogNormWithZeros if scale.logarithmic else Normalize)(scale.low, scale.high)
    return style | {"cmap": cmap, "norm": norm}


def add_colorbar(ax: Axes, artist: Any, label: str = "", whole: bool = False) -> Colorbar:
    """Put a colour bar beside a map, with an arrow at each end that values lie beyond.

    `whole` keeps its ticks on integers.
    """
    stretch = 1.0 if isinstance(aspect := ax.get_aspect(), str) else aspect
    width, height = np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim()) * stretch
    unit = 0.04 * math.sqrt(width * height * max(width / height / 3, height / width / 3, 1))
    tall = max(width / height / 3, 1)  # a flat map gets a bar taller than itself
    place = (1 + 0.7 * unit / width, (1 - tall) / 2, unit / width, tall)
    values, norm = np.ma.masked_invalid(artist.get_array()), artist.norm
    least, most = (values.min(), values.max()) if values.count() else (np.nan, np.nan)
    arrows = [["neither", "max"], ["min", "both"]]
    extend = arrows[int(least < norm.vmin)][int(most > norm.vmax)] if norm.scaled() else None
    ticks: Any = None
    if type(norm) is Normalize:
        ticks = [least] if least == most else MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10])
    elif isinstance(norm, LogNormWithZeros):
        ticks = _logarithmic_ticks(artist.norm.vmin, artist.norm.vmax)
    bar = figure_of([ax]).colorbar(
        artist,
        cax=ax.inset_axes(place),
        format=StrMethodFormatter("{x:.10g}"),
        ticks=ticks,
        extend=extend,
        extendfrac=0.07,
    )
    if ticks is not None:
        bar.ax.yaxis.set_minor_locator(NullLocator())
    bar.set_label(label, **as_typed(label))
    bar.ax.tick_params(labelsize="small", length=2)
    bar.ax.xaxis.set_visible(False)
    bar.outline.set_visible(False)
    return cast(Colorbar, bar)


def _logarithmic_ticks(low: float, high: float) -> list[float]:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for steps in ([1, 2, 5], [1, 3], [1]):
        ticks = [tick for tick in np.outer(decades, steps).ravel() if low <= tick <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
