"""The steps that `match_kernel.match` adds for error bars, and for costs that are ratios.

Error bars multiply each difference by a precision. A ratio is a norm over the sum of two *totals*,
the row's and the neuron's. For Bray-Curtis that is the cost itself. Tanimoto's distance is
``2 q / (1 + q)`` with ``q = |x - w|^2 / (|x|^2 + |w|^2)``, so q ranks the neurons as it does.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from somatlas.jit import REORDER, Array, compiled, keep_compact
from somatlas.search.cpu.simd import (
    ERROR,
    GAIN,
    REACH,
    ROWS,
    SHIFT,
    SHRINK,
    SIZE,
    SQUARE,
    UNIT,
    divide_scores,
    exact_cost,
    lowest_lane,
)


class Variant(NamedTuple):
    """What turns a plain norm into the cost, and one thread's working memory for that."""

    precisions: Array  # empty without error bars
    boxes: Array  # with error bars, the box around each tile stands in for its centre and radius
    ratio: bool
    amounts: Array  # a table of each prototype's terms of its total; empty if norms are screened
    gains: Array  # each row's gain times its precisions
    row_totals: Array
    totals: Array  # of the neurons over each row's features, laid out like scores
    ratios: Array  # lower bounds, laid out like scores
    limits: Array  # for each row, a ratio that its best neurons cannot exceed


@compiled(fastmath=REORDER)
def weigh_group(
    variant: Variant, index: Array, first: int, scales: Array, group: Array, notes: Array
) -> None:
    """Multiply the rows, and the factors that keep a prototype's features, by the precisions.

    Each row's are divided by their sum, which suits float32 and keeps the order of the neurons.
    """
    keep_compact()
    precisions, gains = variant.precisions, variant.gains
    for r in range(ROWS):
        i = index[first + r if first + r < len(index) else first]
        total, size = 1e-300, 0.0
        for j in range(precisions.shape[1]):
            gains[r, j] = precisions[i, j] * scales[GAIN, j]
            total += precisions[i, j]
        shrink = 1 / total
        for j in range(precisions.shape[1]):
            share = precisions[i, j] * shrink
            value = group[0, r, j] * share
            group[0, r, j] = value
            group[1, r, j] *= share
            size += value * value
        if notes[SIZE, r] < 1e30:  # a row beyond float32 stays unscreened
            notes[SIZE, r] = 4 * size  # x and w are each rounded once more, which doubles the error


@compiled(fastmath=REORDER)
def note_totals(way: int, rows: Array, n_features: int, scales: Array, totals: Array) -> None:
    """Write each row's total on the screen. NaN, for a negative amount, keeps every neuron."""
    keep_compact()
    for r in range(ROWS):
        total = signed = 0.0
        for j in range(n_features):
            value = rows[r, j] * scales[SHRINK, j]
            value = value if value == value else 0.0
            total += value * value if way == SQUARE else value
            signed += value < 0
        totals[r] = total if way == SQUARE or signed == 0 else math.nan


@compiled()
def note_ratios(
    way: int,
    variant: Variant,
    gaps: bool,
    scores: Array,
    tiles: Array,
    count: int,
    rank: int,
    notes: Array,
    slope: float,
    relative: float,
) -> None:
    """Bound the ratios of the scored tiles, and note the norm that a better neuron cannot exceed.

    That norm follows from the triangle inequality, which bounds a neuron's total by the row's
    total and the norm itself.
    """
    keep_compact()
    _, _, _, amounts, _, row_totals, totals, ratios, limits = variant
    widen = (1 + 4 * relative) * (1 + 4 * (amounts.shape[1] + 8) * UNIT)  # norms, then totals
    for r in range(ROWS):
        shift, total = notes[SHIFT, r], row_totals[r]
        error = notes[ERROR, r] + 2 * UNIT * (shift + notes[ERROR, r])
        divide_scores(
            *(scores, totals, ratios, amounts, tiles, count, r, gaps),
            *(slope, shift - error, shift + error, total),
        )
        limits[r] = q = lowest_lane(ratios, r, rank) * widen + 1e-37
        if not q < 0.999:
            notes[REACH, r] = math.inf
        elif way == SQUARE:
            notes[REACH, r] = total * ((q + math.sqrt(q * (2 - q))) / (1 - q)) ** 2
        else:
            notes[REACH, r] = 2 * total * q / (1 - q)


@compiled(fastmath=REORDER)
def _shared(way: int, rows: Array, r: int, prototypes: Array, k: int, scales: Array) -> float:
    """Return Tanimoto's ``x.w``, or Bray-Curtis's ``sum(x + w)``, over the row's features."""
    keep_compact()
    total = 0.0
    for j in range(prototypes.shape[1]):
        x, w = rows[r, j] * scales[GAIN, j], prototypes[k, j] * scales[GAIN, j]
        term = x * w if way == SQUARE else x + w
        total += term if term == term else 0.0
    return total


@compiled()
def variant_cost(
    way: int, variant: Variant, rows: Array, r: int, prototypes: Array, k: int, scales: Array
) -> float:
    """Return the float64 cost between ``rows[r]`` and ``prototypes[k]``."""
    keep_compact()
    gains = variant.gains[r:] if len(variant.precisions) else scales  # GAIN is the first row
    norm: float = exact_cost(way, rows, r, prototypes, k, 1.0, gains)
    if not variant.ratio:
        return norm
    total: float = _shared(way, rows, r, prototypes, k, scales)
    total += norm if way == SQUARE else 0.0
    return norm / total if total > 0 else norm
