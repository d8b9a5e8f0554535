"""The kernels of `TritonSearch`: split into float16, screen tiles of neurons, decide in float64."""

import triton
import triton.language as tl

from somatlas.distances import Form
from somatlas.distances.cosine import PARALLEL
from somatlas.search.contract import TIE

_TIE = tl.constexpr(TIE)
_PARALLEL = tl.constexpr(PARALLEL)
_ABSOLUTES, _CHORD, _LARGEST = (
    tl.constexpr(form.value) for form in (Form.ABSOLUTES, Form.CHORD, Form.LARGEST)
)
_INFINITY = tl.constexpr(float("inf"))
_NOBODY = tl.constexpr(2**31 - 1)  # an index that loses every tie
_LARGEST_HALF = tl.constexpr(2.0**15)
_TILES_AT_ONCE = tl.constexpr(32)
_SIZES = ["n_rows", "n_features", "n_tiles"]  # one compilation serves all their values


@triton.jit(do_not_specialize=_SIZES)
def split(
    vectors: tl.tensor,
    centre: tl.tensor,
    gain: tl.tensor,
    scale: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    squares: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    GAPS: tl.constexpr,
    PROTOTYPES: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Write centred, scaled vectors as ``high + low``, and their sums of squares.

    With `GAPS`, a row is followed by its mask and a prototype by ``-w^2 / 2``. A row beyond
    float16 gets an infinite sum, so that nothing is ruled out for it.
    """
    row = _block(n_rows, ROWS)
    total = tl.zeros([ROWS], tl.float64)
    for start in range(0, WIDTH, STEP):
        column = start + tl.arange(0, STEP)
        feature = column % n_features
        value = tl.load(vectors + row[:, None] * n_features + feature[None, :])
        present = value == value
        value = (value - tl.load(centre + feature)[None, :]) * tl.load(gain + feature)[None, :]
        value = tl.where(present, value * tl.load(scale), 0.0)
        own = (column < n_features)[None, :]
        fits = tl.abs(value) <= _LARGEST_HALF
        total += tl.sum(tl.where(own, tl.where(fits, value * value, _INFINITY), 0.0), 1)
        single = tl.where(own & fits, value, 0.0).to(tl.float32)
        if GAPS:
            extra = -0.5 * value * value if PROTOTYPES else present
            single = tl.where((column // n_features == 1)[None, :], extra.to(tl.float32), single)
        half = single.to(tl.float16)
        place = row[:, None] * WIDTH + column[None, :]
        tl.store(high + place, half)
        tl.store(low + place, (single - half.to(tl.float32)).to(tl.float16))
    tl.store(squares + row, total)


@triton.jit(do_not_specialize=_SIZES)
def screen(
    x_high: tl.tensor,
    x_low: tl.tensor,
    squares: tl.tensor,
    w_high: tl.tensor,
    w_low: tl.tensor,
    bias: tl.tensor,
    minima: tl.tensor,
    limits: tl.tensor,
    keys: tl.tensor,
    n_rows: tl.tensor,
    n_tiles: tl.tensor,
    error: tl.tensor,
    SECOND: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Write each tile's lowest ``bias - x.w``, and the limit above which a tile cannot matter.

    A score is off by at most `error` times ``|x||w| + |w|^2 / 2``. Rows of one key have the same
    best two tiles.
    """
    row = _block(n_rows, ROWS)
    x_place = row[:, None] * WIDTH + tl.arange(0, STEP)[None, :]
    if WIDTH == STEP:
        high, low = tl.load(x_high + x_place), tl.load(x_low + x_place)
    least = tl.full([ROWS], _INFINITY, tl.float32)
    next_least = tl.full([ROWS], _INFINITY, tl.float32)
    best = tl.zeros([ROWS], tl.int32)
    second = tl.zeros([ROWS], tl.int32)
    for tile in range(n_tiles):
        neuron = tl.cast(tile, tl.int64) * TILE + tl.arange(0, TILE)
        w_place = neuron[None, :] * WIDTH + tl.arange(0, STEP)[:, None]
        if WIDTH == STEP:
            product = _product(high, low, w_high + w_place, w_low + w_place)
        else:
            product = tl.zeros([ROWS, TILE], tl.float32)
            for start in range(0, WIDTH, STEP):  # added outside the tensor cores, which truncate
                x, w = x_place + start, w_place + start
                product += _product(tl.load(x_high + x), tl.load(x_low + x), w_high + w, w_low + w)
        score = tl.min(tl.load(bias + neuron)[None, :] - product, 1)
        tl.store(minima + row * n_tiles + tile, score)
        second = tl.where(score < least, best, tl.where(score < next_least, tile, second))
        best = tl.where(score < least, tile, best)
        next_least = tl.minimum(next_least, tl.maximum(least, score))
        least = tl.minimum(least, score)

    # As |w| <= |x| + |x - w|, a score is off by at most error (1.75 |x|^2 + 4.5 cost). That counts
    # twice: the last wanted score may be too low, and a rival's too high. The share of WIDTH is
    # for float16's underflow, and the doubled last term for a cost known only from its score.
    last = (next_least if SECOND else least).to(tl.float64)
    square = tl.load(squares + row)
    slack = 3.5 * error * (square + WIDTH / 8)
    tl.store(limits + row, last + slack + 18 * error * (square + 2 * last + slack))
    tl.store(keys + row, best * n_tiles + second)


@triton.jit(do_not_specialize=_SIZES)
def decide(
    rows: tl.tensor,
    tiles: tl.tensor,
    neurons: tl.tensor,
    gain: tl.tensor,
    blank: tl.tensor,
    order: tl.tensor,
    minima: tl.tensor,
    limits: tl.tensor,
    found: tl.tensor,
    costs: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    n_tiles: tl.tensor,
    FORM: tl.constexpr,
    GAPS: tl.constexpr,
    SECOND: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Write each row's best two neurons and least `Distance.cost`.

    A block of rows, taken in `order`, visits the tiles that any of them needs; all of them if
    there was no screening.
    """
    row = _block(n_rows, ROWS)
    if order is not None:
        row = tl.load(order + row)
    tie = tl.full([], _TIE, tl.float64)
    least = tl.full([ROWS], _INFINITY, tl.float64)
    next_least = tl.full([ROWS], _INFINITY, tl.float64)
    best = tl.full([ROWS], _NOBODY, tl.int32)
    second = tl.full([ROWS], _NOBODY, tl.int32)
    for start in range(0, n_tiles, _TILES_AT_ONCE):
        waiting = tl.minimum(start + tl.arange(0, _TILES_AT_ONCE), n_tiles - 1)
        if order is not None:
            scores = tl.load(minima + row[:, None] * n_tiles + waiting[None, :])
            ruled_out = scores > tl.load(limits + row)[:, None]
            waiting = tl.min(tl.where(ruled_out, _NOBODY, waiting[None, :]), 0)
        tile = tl.min(waiting, 0)
        while tile < n_tiles:
            first = tile.to(tl.int64) * TILE
            x, w = rows + row * n_features, tiles + first * n_features
            cost = _costs(x, w, gain, n_features, FORM, GAPS, ROWS, TILE)
            slot = first + tl.arange(0, TILE)[None, :]
            if FORM == _CHORD:
                cost = tl.where(cost < tl.full([], _PARALLEL, tl.float64), 0.0, cost)
                cost = tl.where(tl.load(blank + slot), 2.0, cost)
            index = tl.broadcast_to(tl.load(neurons + slot), [ROWS, TILE])
            for _ in tl.static_range(2 if SECOND else 1):
                lowest = tl.min(cost, 1)
                neuron = tl.min(tl.where(cost <= lowest[:, None] * tie, index, _NOBODY), 1)
                taken = index == neuron[:, None]
                cost, index = tl.where(taken, _INFINITY, cost), tl.where(taken, _NOBODY, index)
                least, best, lowest, neuron = _ranked(least, best, lowest, neuron, tie)
                if SECOND:
                    next_least, second = _ranked(next_least, second, lowest, neuron, tie)[:2]
            tile = tl.min(tl.where(waiting > tile, waiting, _NOBODY), 0)
    tl.store(found + 2 * row, best)
    tl.store(found + 2 * row + 1, tl.where(second == _NOBODY, -1, second))
    tl.store(costs + row, least)


@triton.jit
def _block(n_rows: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Return this program's rows. The last row fills the last block, so nothing needs a mask."""
    return tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n_rows - 1)


@triton.jit
def _product(high: tl.tensor, low: tl.tensor, w_high: tl.tensor, w_low: tl.tensor) -> tl.tensor:
    """Return the product of split rows and prototypes, small terms first: they truncate least."""
    w = tl.load(w_high)
    return tl.dot(high, w, tl.dot(low, w, tl.dot(high, tl.load(w_low))))


@triton.jit
def _costs(
    x: tl.tensor,
    w: tl.tensor,
    gain: tl.tensor,
    n_features: tl.tensor,
    FORM: tl.constexpr,
    GAPS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Return the costs between the rows that start at `x` and the tile at `w`."""
    cost = tl.zeros([ROWS, TILE], tl.float64)
    for feature in range(n_features):
        value = tl.load(x[:, None] + feature)
        term = (value - tl.load(w + tl.arange(0, TILE)[None, :])) * tl.load(gain + feature)
        w += TILE
        if GAPS:
            term = tl.where(value == value, term, 0.0)
        if FORM == _ABSOLUTES:
            cost += tl.abs(term)
        elif FORM == _LARGEST:
            cost = tl.maximum(cost, tl.abs(term))
        else:
            cost += term * term
    return cost


@triton.jit
def _ranked(
    cost: tl.tensor, neuron: tl.tensor, rival_cost: tl.tensor, rival: tl.tensor, tie: tl.tensor
) -> tl.tensor:
    """Return the winner's cost and index, then the loser's."""
    stays = tl.where(neuron < rival, cost <= rival_cost * tie, cost * tie < rival_cost)
    return (
        tl.where(stays, cost, rival_cost),
        tl.where(stays, neuron, rival),
        tl.where(stays, rival_cost, cost),
        tl.where(stays, rival, neuron),
    )
