"""The compiled loops that lay a codebook out for the screen."""

from __future__ import annotations

import math

from numba import float32, float64, int64, types

from somatlas.jit import REORDER, Array, array, compiled, keep_compact
from somatlas.search.cpu.emitter import LANES
from somatlas.search.cpu.simd import (
    CENTRE,
    GAIN,
    SHRINK,
    round_tile,
)


@compiled(entry=True)
def fit_scales(prototypes: Array, by_angle: bool, scales: Array) -> None:
    """Centre the screen on a few of the prototypes, and shrink their spread to 1."""
    keep_compact()
    n_neurons, n_features = prototypes.shape
    stride = 1 + n_neurons // 16
    count, spread = (n_neurons - 1) // stride + 1, 0.0
    for probe in range(0 if by_angle else count):  # angles are taken at the origin
        for j in range(n_features):
            scales[CENTRE, j] += prototypes[probe * stride, j] / count
    for probe in range(0 if by_angle else count):
        for j in range(n_features):
            size = abs((prototypes[probe * stride, j] - scales[CENTRE, j]) * scales[GAIN, j])
            spread = size if size > spread else spread
    for j in range(n_features):
        scales[SHRINK, j] = scales[GAIN, j] / (spread if spread > 1e-150 else 1.0)


@compiled(entry=True, fastmath=REORDER)
def pack(points: Array, order: Array, scales: Array, table: Array) -> None:
    """Lay `points` out as tiles. An `order` of -1 is padding, which scores infinity."""
    keep_compact()
    n_features = points.shape[1]
    for place in range(len(order)):
        tile, lane, point = place // LANES, place % LANES, order[place]
        source = point if point >= 0 else len(points) - 1
        norm = 0.0
        for j in range(n_features):
            value = (points[source, j] - scales[CENTRE, j]) * scales[SHRINK, j]
            table[tile, j, lane] = value
            norm += value * value
        table[tile, n_features, lane] = norm / 2 if point >= 0 else math.inf
        table[tile, n_features + 1, lane] = 0.0 if point >= 0 else math.inf


@compiled(entry=True)
def round_table(table: Array, integers: Array) -> float:
    """Fill the table for INTEGER, and return the longest rounding of a prototype, in units."""
    longest = 0.0
    for tile in range(len(table)):
        squares = round_tile(table, tile, integers)
        longest = squares if squares > longest else longest
    return math.sqrt(longest)


_POINTS, _FRAME = array(float64, 2), array(float64, 2, writable=True)
_TABLE = array(float32, 3, writable=True)
SIGNATURES = {
    fit_scales: (_POINTS, types.boolean, _FRAME),
    pack: (_POINTS, array(int64, 1), _FRAME, _TABLE),
    round_table: (_TABLE, _TABLE),
}
