"""The compiled search of `SparseSearch`.

A row's products with all prototypes are sums over its stored values, each times one line of the
transposed codebook. Those are taken in float32. The float64 costs decide among the neurons that
their rounding cannot rule out.
"""

from __future__ import annotations

import math

from numba import float32, float64, int64

from somatlas.distances import Form
from somatlas.distances.cosine import PARALLEL
from somatlas.jit import REORDER, Array, array, compiled
from somatlas.search.contract import TIE

_CHORD, _UNION = int(Form.CHORD), int(Form.SQUARES_OVER_UNION)
_UNIT = 2.0**-24
_LARGEST, _UNDERFLOW = 1e20, 1e-22  # of a squared length in the screen; what its products may lose
_CANCELLED = 1e-2  # a cost that is under this share of the prototype's length is summed in full
_SIDE = 16


@compiled(entry=True, fastmath=REORDER)
def add_norms(prototypes: Array, gain: Array, start: int, stop: int, norms: Array) -> None:
    """Add the features from `start` to `stop` to each prototype's squared length."""
    for k in range(len(prototypes)):
        own, total = prototypes[k, start:stop], 0.0
        gains = gain[start:stop]
        for j in range(len(own)):
            total += (own[j] * gains[j]) ** 2
        norms[k] += total


@compiled(entry=True)
def transpose(prototypes: Array, gain: Array, start: int, stop: int, table: Array) -> None:
    """Write the lines of `table` from `start` to `stop`."""
    for first in range(0, len(prototypes), _SIDE):
        for j in range(start, stop):
            for k in range(first, min(first + _SIDE, len(prototypes))):
                table[j, k] = prototypes[k, j] * gain[j]


@compiled(fastmath=REORDER)
def _cost(
    form: int, columns: Array, values: Array, prototype: Array, norm: float, gain: Array
) -> float:
    """Return `Distance.cost` of one row, whose `columns` are in order."""
    apart = met = product = 0.0
    for i in range(len(columns)):
        g, w = gain[columns[i]], prototype[columns[i]]
        apart += ((values[i] - w) * g) ** 2
        met += (w * g) ** 2
        product += values[i] * w * g * g
    squares = apart + (norm - met)
    if squares < _CANCELLED * norm:
        squares, start = apart, 0
        for i in range(len(columns) + 1):
            stop = columns[i] if i < len(columns) else len(prototype)
            for j in range(start, stop):
                squares += (prototype[j] * gain[j]) ** 2
            start = stop + 1
    if form == _CHORD:
        return 2.0 if norm == 0 else 0.0 if squares < PARALLEL else squares
    if form == _UNION:
        return squares / (squares + product) if squares + product > 0 else 0.0
    return squares


@compiled(entry=True)
def exact_costs(
    form: int,
    starts: Array,
    columns: Array,
    values: Array,
    prototypes: Array,
    norms: Array,
    gain: Array,
    neurons: Array,
    costs: Array,
) -> None:
    """Write each row's cost for its `neurons`."""
    for c in range(neurons.shape[1]):  # a prototype stays in the cache for the rows that share it
        for row in range(len(neurons)):
            cells, k = slice(starts[row], starts[row + 1]), neurons[row, c]
            costs[row, c] = _cost(
                form, columns[cells], values[cells], prototypes[k], norms[k], gain
            )


@compiled(fastmath=REORDER)
def _products(columns: Array, values: Array, gain: Array, table: Array, products: Array) -> float:
    """Write a row's product with every prototype, and return its squared length."""
    for k in range(len(products)):
        products[k] = 0
    size, whole = 0.0, len(columns) - len(columns) % 4
    for i in range(0, whole, 4):
        a, b, c, d = (
            table[columns[i]],
            table[columns[i + 1]],
            table[columns[i + 2]],
            table[columns[i + 3]],
        )
        p, q = float32(values[i] * gain[columns[i]]), float32(values[i + 1] * gain[columns[i + 1]])
        r, s = (
            float32(values[i + 2] * gain[columns[i + 2]]),
            float32(values[i + 3] * gain[columns[i + 3]]),
        )
        for k in range(len(products)):
            products[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]
    for i in range(len(columns)):
        size += (values[i] * gain[columns[i]]) ** 2
        if i >= whole:
            a, p = table[columns[i]], float32(values[i] * gain[columns[i]])
            for k in range(len(products)):
                products[k] += p * a[k]
    return size


@compiled(fastmath=REORDER)
def _bound(
    form: int, size: float, count: int, norms: Array, products: Array, bounds: Array
) -> None:
    """Write the least and the most that each cost can be, for a row of `count` values."""
    for k in range(len(norms)):
        both = size + (1.0 if form == _CHORD else norms[k])
        error = (count + 8) * _UNIT * both / 2 + _UNDERFLOW
        most, least = products[k] + error, products[k] - error
        if form == _UNION:
            bounds[0, k] = (both - 2 * most) / (both - most) if both > 2 * most else 0.0
            bounds[1, k] = (both - 2 * least) / (both - least)
        else:
            bounds[0, k], bounds[1, k] = both - 2 * most, both - 2 * least


@compiled()
def _take_lowest(costs: Array, count: int) -> tuple[int, float]:
    """Return the first place of the lowest cost, and that cost. The place is then used up."""
    least, place = math.inf, 0
    for c in range(count):
        least = min(least, costs[c])
    while costs[place] > least * TIE:
        place += 1
    costs[place] = math.inf
    return place, least


@compiled(entry=True)
def match(
    form: int,
    starts: Array,
    columns: Array,
    values: Array,
    prototypes: Array,
    norms: Array,
    gain: Array,
    table: Array,
    products: Array,
    bounds: Array,
    candidates: Array,
    neurons: Array,
    least: Array,
) -> None:
    """Write each row's best one or two `neurons`, and its `least` cost. `table` may be empty."""
    screens = len(table) > 0
    for norm in norms:
        screens &= norm < _LARGEST
    for row in range(len(least)):
        own, stored = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        size = _products(own, stored, gain, table, products) if screens else math.inf
        first = second = math.inf
        if size < _LARGEST:
            _bound(form, size, len(own), norms, products, bounds)
            for k in range(len(norms)):
                if bounds[1, k] < second:
                    first, second = min(first, bounds[1, k]), max(first, bounds[1, k])
        limit, count = (first if len(neurons) == 1 else second) * TIE, 0
        for k in range(len(norms)):
            if limit == math.inf or bounds[0, k] <= limit:
                candidates[count] = k
                count += 1
        costs = bounds[1]
        for c in range(count):
            costs[c] = _cost(
                form, own, stored, prototypes[candidates[c]], norms[candidates[c]], gain
            )
        for rank in range(len(neurons)):
            place, cost = _take_lowest(costs, count)
            neurons[rank, row] = candidates[place]
            least[row] = cost if rank == 0 else least[row]


_FLOATS, _POINTS = array(float64, 1), array(float64, 2)
_JOB = (int64, array(int64, 1), array(int64, 1), _FLOATS, _POINTS, _FLOATS, _FLOATS)
SIGNATURES = {
    add_norms: (_POINTS, _FLOATS, int64, int64, array(float64, 1, True)),
    transpose: (_POINTS, _FLOATS, int64, int64, array(float32, 2, True)),
    exact_costs: (*_JOB, array(int64, 2), array(float64, 2, True)),
    match: (
        *(*_JOB, array(float32, 2), array(float32, 1, True), array(float64, 2, True)),
        *(array(int64, 1, True), array(int64, 2, True), array(float64, 1, True)),
    ),
}
