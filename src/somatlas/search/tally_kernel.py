"""The compiled per-neuron sums. Rows arrive as they do in `match_kernel`."""

from __future__ import annotations

from numba import float32, float64, int64, uint64

from somatlas.jit import Array, array, compiled, keep_compact


@compiled()
def _add_row(source: Array, i: int, weight: float, table: Array, k: int) -> None:
    keep_compact()
    n_features = source.shape[1]
    for j in range(n_features):
        value = source[i, j]
        table[k, j] += (value if value == value else 0.0) * weight
    if table.shape[1] > n_features + 3:
        for j in range(n_features):
            table[k, uint64(n_features + j)] += (source[i, j] == source[i, j]) * weight


@compiled(entry=True)
def tally(
    single: Array,
    double: Array,
    weights: Array,
    best: Array,
    second: Array,
    distance: Array,
    adjacent: Array,
    table: Array,
) -> None:
    """Add rows to a `Tally` table, in their order and with the roundings of `Search.tally`."""
    keep_compact()
    last = table.shape[1] - 1
    for i in range(len(best)):
        k = best[i]
        if k < 0:
            continue
        weight = weights[i] if len(weights) else 1.0
        if len(single):
            _add_row(single, i, weight, table, k)
        else:
            _add_row(double, i, weight, table, k)
        torn = second[i] >= 0
        for j in range(adjacent.shape[1]):
            torn &= adjacent[k, j] != second[i]
        table[k, last - 2] += weight
        table[k, last - 1] += distance[i] * weight
        table[k, last] += torn * weight


_FLOATS, _LABELS = array(float64, 1), array(int64, 1)
SIGNATURES = {
    tally: (
        *(array(float32, 2), array(float64, 2), _FLOATS, _LABELS, _LABELS, _FLOATS),
        *(array(int64, 2), array(float64, 2, writable=True)),
    )
}
