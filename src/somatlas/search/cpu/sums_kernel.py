"""The compiled per-neuron sums. Rows arrive as they do in `match_kernel`."""

from __future__ import annotations

from numba import float32, float64, int64

from somatlas.jit import Array, array, compiled, keep_compact


@compiled()
def _add_row(source: Array, i: int, weight: float, values: Array, weights: Array, k: int) -> None:
    keep_compact()
    for j in range(source.shape[1]):
        value = source[i, j]
        values[k, j] += (value if value == value else 0.0) * weight
    if weights.shape[1] == 1:  # the row has a BMU, so if it has only one value, that is present
        weights[k, 0] += weight
        return
    for j in range(source.shape[1]):
        weights[k, j] += (source[i, j] == source[i, j]) * weight


@compiled(entry=True)
def add_rows(
    single: Array,
    double: Array,
    row_weights: Array,
    best: Array,
    second: Array,
    row_distances: Array,
    adjacent: Array,
    values: Array,
    weights: Array,
    hits: Array,
    distances: Array,
    topographic_errors: Array,
) -> None:
    """Add rows to the fields of `NeuronSums`, in order and with the roundings of `Search.sums`."""
    keep_compact()
    for i in range(len(best)):
        k = best[i]
        if k < 0:
            continue
        weight = row_weights[i] if len(row_weights) else 1.0
        if len(single):
            _add_row(single, i, weight, values, weights, k)
        else:
            _add_row(double, i, weight, values, weights, k)
        torn = second[i] >= 0
        for j in range(adjacent.shape[1]):
            torn &= adjacent[k, j] != second[i]
        hits[k] += weight
        distances[k] += row_distances[i] * weight
        topographic_errors[k] += torn * weight


@compiled()
def _add_squares(source: Array, i: int, weight: float, points: Array, sums: Array, k: int) -> None:
    keep_compact()
    for j in range(source.shape[1]):
        square = (source[i, j] - points[k, j]) ** 2
        sums[k, j] += (square if square == square else 0.0) * weight


@compiled(entry=True)
def add_squares(
    single: Array, double: Array, row_weights: Array, best: Array, points: Array, sums: Array
) -> None:
    """Add up `Search.squares`."""
    keep_compact()
    for i in range(len(best)):
        weight = row_weights[i] if len(row_weights) else 1.0
        if best[i] < 0 or weight == 0:
            continue
        if len(single):
            _add_squares(single, i, weight, points, sums, best[i])
        else:
            _add_squares(double, i, weight, points, sums, best[i])


_FLOATS, _LABELS = array(float64, 1), array(int64, 1)
SIGNATURES = {
    add_rows: (
        *(array(float32, 2), array(float64, 2), _FLOATS, _LABELS, _LABELS, _FLOATS),
        *(array(int64, 2), *(array(float64, ndim, writable=True) for ndim in (2, 2, 1, 1, 1))),
    ),
    add_squares: (
        *(array(float32, 2), array(float64, 2), _FLOATS, _LABELS),
        *(array(float64, 2), array(float64, 2, writable=True)),
    ),
}
