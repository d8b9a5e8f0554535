"""The compiled loop of the online rule."""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import float64, int64, types, uint64
from numba.extending import intrinsic

from somatlas.distances import Form
from somatlas.jit import Array, array, compiled, keep_compact
from somatlas.search.contract import TIE
from somatlas.search.cpu.emitter import DOUBLE, INDEX, LANES, Emitter, emitted

_CHORD = Form.CHORD.value
COST, NORM, PULL = range(3)  # the rows of `work`
FOLLOWED, KEEP, MEASURED, GAIN, LOW, HIGH = range(6)  # the rows of `features`


@intrinsic
def _move_and_measure(_: Any, form: Any, tiles: Any, tile: Any, features: Any, work: Any) -> Any:
    """Pull a tile of prototypes toward one row and measure it against the next, in one pass."""

    def body(emit: Emitter, form: Any, tiles: Any, tile: Any, features: Any, work: Any) -> None:
        first, zero = emit.mul(tile, INDEX(LANES)), ir.VectorType(DOUBLE, LANES)(None)
        pull = emit.read(emit.address(work, PULL, first))
        cost, norm = emit.variable(zero), emit.variable(zero)
        for case in Form:
            with (
                emit.case(form, case.value),
                emit.loop(INDEX(0), emit.extract_value(tiles.shape, 1)) as j,
            ):
                followed, keep, x, gain, low, high = (
                    emit.splat(emit.load(emit.address(features, row, j))) for row in range(6)
                )
                w = emit.read(emit.address(tiles, tile, j, 0))
                w = emit.math("fmuladd", pull, emit.math("fmuladd", keep, w, followed), w)
                w = emit.pick("<", emit.pick(">", w, low), high)
                emit.write(w, emit.address(tiles, tile, j, 0))
                term = emit.fmul(w if case == Form.CHORD else emit.fsub(x, w), gain)
                total = emit.load(cost)
                if case == Form.CHORD:
                    emit.store(emit.math("fmuladd", term, term, emit.load(norm)), norm)
                    total = emit.math("fmuladd", term, emit.fmul(x, gain), total)
                elif case == Form.SQUARES:
                    total = emit.math("fmuladd", term, term, total)
                elif case == Form.ABSOLUTES:
                    total = emit.fadd(emit.math("fabs", term), total)
                else:
                    total = emit.pick(">", emit.math("fabs", term), total)
                emit.store(total, cost)
        emit.write(emit.load(cost), emit.address(work, COST, first))
        emit.write(emit.load(norm), emit.address(work, NORM, first))

    return types.void(int64, tiles, int64, features, work), emitted(body)


@compiled(entry=True)
def take_steps(
    rows: Array,
    tiles: Array,
    form: int,
    gain: Array,
    strengths: Array,
    codes: Array,
    keys: Array,
    centre: int,
    bounds: Array,
    features: Array,
    work: Array,
    neurons: Array,
    least: Array,
) -> None:
    """Move the prototypes toward each row in turn, noting its two best neurons and its cost.

    ``tiles[tile, feature]`` holds `LANES` neurons. Each update is clipped to `bounds`.
    `features` and `work` are working memory that starts as zeros.
    """
    keep_compact()
    n_features, n_neurons = rows.shape[1], len(keys)
    for step in range(len(rows) + 1):
        for j in range(n_features):
            # A gap has x = 0, and 0 for `KEEP` (otherwise -1) and for `GAIN`.
            last = rows[step - 1, j] if step else math.nan
            x = rows[step, j] if step < len(rows) else math.nan
            features[FOLLOWED, j], features[KEEP, j] = (last, -1.0) if last == last else (0.0, 0.0)
            features[MEASURED, j], features[GAIN, j] = (x, gain[j]) if x == x else (0.0, 0.0)
            features[LOW, j] = bounds[0, j] if step else -math.inf
            features[HIGH, j] = bounds[1, j] if step else math.inf
        for tile in range(len(tiles)):
            # Back and forth, so that each pass starts with what the last left in the cache.
            _move_and_measure(
                form, tiles, len(tiles) - 1 - tile if step % 2 else tile, features, work
            )
        if step == len(rows):
            break
        slack = 0.0
        if form == _CHORD:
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
        array(float64, 3, writable=True),
        int64,
        array(float64, 1),
        array(float64, 2),
        array(int64, 1),
        array(int64, 1),
        int64,
        array(float64, 2),
        array(float64, 2, writable=True),
        array(float64, 2, writable=True),
        array(int64, 2, writable=True),
        array(float64, 1, writable=True),
    )
}
