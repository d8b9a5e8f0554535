"""Fans, which have a wedge for each feature, and their key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.offsetbox import AnchoredOffsetbox, DrawingArea
from matplotlib.patches import Polygon
from matplotlib.text import Text

from somatlas.analysis.maps import category_of
from somatlas.estimators.som import SOM
from somatlas.grid import Floats
from somatlas.plot import canvas
from somatlas.plot.fonts import as_typed, width_of

MOST_WEDGES = 60
_MOST_LEVEL_NAMES = 12  # more are written along their wedges, or they would touch
_LETTERS = 24
_SHORTEST = 0.08  # so that a neuron with every value low still shows


def wedge_lengths(som: SOM, features: Any) -> tuple[list[str], Floats]:
    """Return the names of `features`, and each neuron's place in their ranges, from 0 to 1."""
    schema, encoding = som.map_.schema, som.map_.schema.encoding
    if features is None:
        chosen = np.flatnonzero(~np.isin(encoding.owners, encoding.empty)).tolist()
    else:
        chosen = []
        for each in [features] if np.isscalar(features) else features:
            column = category_of(som.map_, each)
            levels = np.flatnonzero(encoding.owners == column).tolist()
            chosen += levels or [schema.index(each)]
    if not 0 < len(chosen) <= MOST_WEDGES:
        raise ValueError(
            f"A fan holds 1 to {MOST_WEDGES} features, not {len(chosen):,}. Choose some with "
            "plot.stars(som, features), or draw lines with plot.prototypes(som)."
        )
    # Nothing is clipped: a marker that few cells have must stay short in all the others.
    values = encoding.from_units(som.codebook_.reshape(som.grid_.n_neurons, -1).copy())[:, chosen]
    low, span = values.min(axis=0), np.ptp(values, axis=0)
    names = [schema.names[feature] for feature in chosen]
    return names, (values - low) / np.where(span > 0, span, 1)


def draw_fans(
    ax: Axes,
    centres: Floats,
    radii: Floats,
    lengths: Floats,
    names: Sequence[str],
    style: dict[str, Any],
) -> None:
    """Draw a fan at each of `centres`, with `lengths` as shares of its radius, and the key."""
    colors = canvas.class_colors(len(names), style.pop("cmap", None))
    wedges = _wedges(len(names))
    reach = radii[:, None] * (_SHORTEST + (1 - _SHORTEST) * lengths)
    corners = centres[:, None, None] + reach[..., None, None] * wedges
    look: dict[str, Any] = {"facecolor": colors, "linewidth": 0, "zorder": 2.5}
    look["rasterized"] = lengths.size > 20_000
    look |= mpl.cbook.normalize_kwargs(style, PolyCollection)
    ax.add_collection(
        PolyCollection(cast(Any, corners.reshape(-1, *wedges.shape[1:])), **look), autolim=False
    )
    _add_key(ax, names, colors)


def key_inches(names: Sequence[str]) -> float:
    """Return the width that the key takes beside a map."""
    return 2 * _key_reach(names) / 72 + 0.2


def _wedges(count: int) -> Floats:
    """Return the corners of the wedges of a unit circle, clockwise from the top."""
    angles = (np.arange(count)[:, None] + np.linspace(0, 1, 2 + 24 // count)) * 2 * np.pi / count
    arcs = np.stack([np.sin(angles), np.cos(angles)], axis=2)
    return np.concatenate([np.zeros((count, 1, 2)), arcs], axis=1)


def _key_font(names: Sequence[str]) -> FontProperties:
    return FontProperties(family=as_typed(*names).get("fontfamily"), size="small")


def _key_radius(names: Sequence[str]) -> float:
    per_name = 0.45 if len(names) <= _MOST_LEVEL_NAMES else 0.2
    return _key_font(names).get_size_in_points() * max(3, per_name * len(names))


def _key_reach(names: Sequence[str]) -> float:
    """Return the distance in points from the key's centre to the end of its longest name."""
    font = _key_font(names)
    longest = max(width_of(canvas.shortened(name, _LETTERS), font) for name in names)
    return _key_radius(names) + 4 + longest


def _add_key(ax: Axes, names: Sequence[str], colors: Sequence[str]) -> None:
    radius, reach, level = _key_radius(names), _key_reach(names), len(names) <= _MOST_LEVEL_NAMES
    centre = np.array([reach, radius + 12 if level else reach])
    area = DrawingArea(*2 * centre)
    for place, (name, wedge) in enumerate(zip(names, _wedges(len(names)), strict=True)):
        area.add_artist(Polygon(centre + radius * wedge, facecolor=colors[place], linewidth=0))
        angle = (place + 0.5) * 2 * np.pi / len(names)
        x, y = centre + (radius + 4) * np.array([np.sin(angle), np.cos(angle)])
        on_right = angle <= np.pi
        look: dict[str, Any] = {"ha": "left" if on_right else "right", "va": "center"}
        if np.isclose(angle, np.pi) and level:
            look = {"ha": "center", "va": "top"}
        elif not level:
            look["rotation"] = (90 if on_right else 270) - np.degrees(angle)
        look |= {"size": "small", "rotation_mode": "anchor", **as_typed(name)}
        area.add_artist(Text(x, y, canvas.shortened(name, _LETTERS), **look))
    beside: dict[str, Any] = {"bbox_to_anchor": (1, 0.5), "bbox_transform": ax.transAxes}
    key = AnchoredOffsetbox("center left", child=area, frameon=False, pad=0, **beside)
    key.set_clip_on(False)
    ax.add_artist(key)
    ax.set_anchor("E")  # as for a legend
