"""The compiled loop of the online rule."""

from __future__ import annotations

import math
from typing import Any

from numba import boolean, float64, int64, uint64
from numpy.typing import NDArray

from somatlas import metrics
from somatlas.jit import array, compiled, keep_compact
from somatlas.metrics import METRICS
from somatlas.search import contract
from somatlas.search.contract import TIE

Array = NDArray[Any]

_MANHATTAN, _COSINE, _CHEBYSHEV = map(METRICS.index, ("manhattan", "cosine", "chebyshev"))
COST, NORM, PULL = range(3)  # the rows of `work`


@compiled(metrics, contract, entry=True, fastmath={"contract"})
def take_steps(
    rows: Array,
    columns: Array,
    metric: int,
    gain: Array,
    strengths: Array,
    codes: Array,
    keys: Array,
    centre: int,
    repels: bool,
    bounds: Array,
    work: Array,
    neurons: Array,
    least: Array,
) -> None:
    """Move the prototypes toward each row in turn, noting its two best neurons and its cost.

    `columns` holds the prototypes transposed, so that the loops run along the neurons. Each
    column takes the last row's update just before it is measured, while it is in the cache.
    """
    keep_compact()
    n_features, n_neurons = columns.shape
    for step in range(len(rows) + 1):
        for k in range(n_neurons):
            work[COST, k] = work[NORM, k] = 0.0
        for j in range(n_features):
            if step:
                x = rows[step - 1, j]
                if x == x:
                    for k in range(n_neurons):
                        columns[j, k] += work[PULL, k] * (x - columns[j, k])
                if repels:
                    for k in range(n_neurons):
                        value = columns[j, k] if columns[j, k] > bounds[0, j] else bounds[0, j]
                        columns[j, k] = value if value < bounds[1, j] else bounds[1, j]
            x, g = rows[step, j] if step < len(rows) else math.nan, gain[j]
            if x != x:
                continue
            if metric == _MANHATTAN:
                for k in range(n_neurons):
                    work[COST, k] += abs((x - columns[j, k]) * g)
            elif metric == _CHEBYSHEV:
                for k in range(n_neurons):
                    term = abs((x - columns[j, k]) * g)
                    work[COST, k] = term if term > work[COST, k] else work[COST, k]
            elif metric == _COSINE:
                for k in range(n_neurons):
                    term = columns[j, k] * g
                    work[COST, k] += term * (x * g)
                    work[NORM, k] += term * term
            else:
                for k in range(n_neurons):
                    term = (x - columns[j, k]) * g
                    work[COST, k] += term * term
        if step == len(rows):
            break
        slack = 0.0
        if metric == _COSINE:
            slack = 1e-14  # this form of the chord cancels, so ties need an absolute margin
            for k in range(n_neurons):
                cosine = work[COST, k] / math.sqrt(work[NORM, k]) if work[NORM, k] > 0 else 0.0
                work[COST, k] = 2 - 2 * cosine if cosine < 1 else 0.0
        best, second, lowest, next_lowest = -1, -1, math.inf, math.inf
        for k in range(n_neurons):
            cost = work[COST, k]
            if cost < next_lowest:
                if cost * TIE + slack < lowest:
                    best, second, lowest, next_lowest = k, best, cost, lowest
                elif cost * TIE + slack < next_lowest:
                    second, next_lowest = k, cost
        neurons[0, step], neurons[1, step], least[step] = best, second, lowest
        origin = centre - keys[best]
        for k in range(n_neurons):
            work[PULL, k] = strengths[step, uint64(codes[uint64(origin + keys[k])])]


SIGNATURES = {
    take_steps: (
        array(float64, 2),
        array(float64, 2, writable=True),
        int64,
        array(float64, 1),
        array(float64, 2),
        array(int64, 1),
        array(int64, 1),
        int64,
        boolean,
        array(float64, 2),
        array(float64, 2, writable=True),
        array(int64, 2, writable=True),
        array(float64, 1, writable=True),
    )
}
