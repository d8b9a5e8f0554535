"""Rows among neurons that lie too close together for float32, as seen from the map's centre.

Seen from their own centre they are far enough apart, so each crowd gets a search of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Floats, Indices

_TOGETHER = 1e-3  # of the map's size
_FEWEST_ROWS, _MOST_CROWDS = 16, 64


def crowds(
    values: NDArray[Any], rows: Indices, anchors: Indices, points: Floats, gain: Floats
) -> Iterator[tuple[Indices, Indices | None]]:
    """Yield groups of the `rows`, each with the neurons that can be their best two; None for all.

    `anchors` has a neuron near each row.
    """
    others = []
    for _ in range(_MOST_CROWDS):
        if len(rows) < _FEWEST_ROWS:
            break
        centre = points[anchors[0]]
        apart = _lengths(points, centre, gain)
        near = apart[anchors] <= _TOGETHER * apart.max()
        own, rows, anchors = rows[near], rows[~near], anchors[~near]
        # A row has two neurons within its reach plus the centre's nearest, so any other within
        # that of the row lies within twice its reach plus that of the centre.
        reach = _lengths(values[own], centre, gain).max()
        neurons = np.flatnonzero(apart <= 1.001 * (2 * reach + np.partition(apart, 1)[1]))
        if len(own) >= _FEWEST_ROWS and 4 * len(neurons) < 3 * len(points):
            yield own, neurons
        else:
            others.append(own)
    if len(rest := np.concatenate([rows, *others])):
        yield rest, None


def _lengths(points: NDArray[Any], centre: Floats, gain: Floats) -> Floats:
    differences = (points - centre) * gain
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", differences, differences))
    return lengths
