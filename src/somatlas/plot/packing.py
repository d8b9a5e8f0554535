"""Laying out a figure that is only to be saved, with one measurement of its text.

A constrained layout and ``bbox_inches="tight"`` would go over the whole figure four times.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_PADDING = 0.07  # inches, round each panel


def pack(figure: Figure) -> None:
    """Keep each panel's size, and move the panels and the figure's edges to just clear the text."""
    renderer, panels = cast(Any, FigureCanvasAgg(figure)).get_renderer(), list[Any](figure.axes)
    outer, inner = [], []
    for panel in panels:
        beside = [*panel.child_axes, *panel.texts, *panel.artists, panel.get_legend()]
        extra = [artist for artist in beside if artist is not None]
        outer.append(panel.get_tightbbox(renderer, bbox_extra_artists=extra).get_points().copy())
        inner.append(panel.bbox.get_points().copy())
    boxes = np.array(inner) / figure.dpi  # by panel, then lower or upper corner, then x or y
    reach = np.array(outer) / figure.dpi - boxes[:, :1]
    specs = [panel.get_subplotspec() for panel in panels]
    places = np.array([(spec.colspan.start, -spec.rowspan.start) for spec in specs])
    corners, size = np.zeros((len(panels), 2)), np.zeros(2)
    for axis in range(2):
        for line in np.unique(places[:, axis]):
            members = places[:, axis] == line
            before, after = reach[members, 0, axis].min(), reach[members, 1, axis].max()
            corners[members, axis] = size[axis] + _PADDING - before
            size[axis] += after - before + 2 * _PADDING
    figure.set_size_inches(*size)
    for panel, corner, box in zip(panels, corners, boxes, strict=True):
        panel.set_position((*corner / size, *(box[1] - box[0]) / size))
