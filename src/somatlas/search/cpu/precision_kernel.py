"""The compiled per-feature sums of rows with error bars. Rows arrive as in `match_kernel`."""

from __future__ import annotations

from numba import float32, float64, int64

from somatlas.jit import Array, array, compiled, keep_compact


@compiled()
def _add_row(
    source: Array, precisions: Array, i: int, weight: float, values: Array, weights: Array, k: int
) -> None:
    keep_compact()
    for j in range(source.shape[1]):
        value, own = source[i, j], precisions[i, j] * precisions[i, j] * weight
        values[k, j] += (value if value == value else 0.0) * own
        weights[k, j] += own


@compiled(entry=True)
def add_values(
    single: Array,
    double: Array,
    precisions: Array,
    row_weights: Array,
    best: Array,
    values: Array,
    weights: Array,
) -> None:
    """Add rows to the first two fields of `NeuronSums`, with the roundings of `Search.sums`."""
    keep_compact()
    for i in range(len(best)):
        if best[i] < 0:
            continue
        weight = row_weights[i] if len(row_weights) else 1.0
        if len(single):
            _add_row(single, precisions, i, weight, values, weights, best[i])
        else:
            _add_row(double, precisions, i, weight, values, weights, best[i])


@compiled()
def _add_squares(
    source: Array, precisions: Array, i: int, weight: float, points: Array, sums: Array, k: int
) -> None:
    keep_compact()
    for j in range(source.shape[1]):
        square = (source[i, j] - points[k, j]) ** 2
        sums[k, j] += (square if square == square else 0.0) * weight * precisions[i, j] ** 2


@compiled(entry=True)
def add_squares(
    single: Array,
    double: Array,
    precisions: Array,
    row_weights: Array,
    best: Array,
    points: Array,
    sums: Array,
) -> None:
    """Add up `Search.squares`."""
    keep_compact()
    for i in range(len(best)):
        weight = row_weights[i] if len(row_weights) else 1.0
        if best[i] < 0 or weight == 0:
            continue
        if len(single):
            _add_squares(single, precisions, i, weight, points, sums, best[i])
        else:
            _add_squares(double, precisions, i, weight, points, sums, best[i])


_TABLE, _SUMS = array(float64, 2), array(float64, 2, writable=True)
_ROWS = (array(float32, 2), _TABLE, _TABLE, array(float64, 1), array(int64, 1))
SIGNATURES = {add_values: (*_ROWS, _SUMS, _SUMS), add_squares: (*_ROWS, _TABLE, _SUMS)}
