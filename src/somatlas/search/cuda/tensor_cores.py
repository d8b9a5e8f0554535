"""The search on CUDA: tensor cores rule out tiles of neurons, and float64 decides among the rest.

Neighbours on a trained map are often closer than any float32 sum can tell apart, so the products
do not pick neurons. They find the few tiles that can hold a row's winners. Rows are then sorted by
those tiles, so that a block of them shares the float64 work. Nothing waits for the device.
"""

from __future__ import annotations

import math
import threading
import warnings
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import scratch_cells
from somatlas.data.rows import Chunk
from somatlas.distances import SQUARED_FORMS, Distance, Euclidean, Form, Scaling
from somatlas.grid import Grid, snake
from somatlas.search.contract import Matches, Search
from somatlas.search.shortlist import ShortlistSearch

_BAND = 8
_TILE = _BAND**2
_LONGEST_STEP = 64  # features in one product
_REACH = 2.0**7  # the largest scaled coordinate of a prototype: its square still fits float16
_UNSCREENED_PRODUCTS = 2**27  # up to here, launching the screen takes longer than it saves
_LEAST_CAPABILITY = 8, 0  # older cards lack the shared memory
_LAUNCHES = {
    "split": {"ROWS": 16, "num_warps": 4},
    "screen": {"ROWS": 128, "TILE": _TILE, "num_warps": 4, "num_stages": 2},
    "decide": {"ROWS": 16, "TILE": _TILE, "num_warps": 4},
}

_DISAGREES = "its results disagree with the torch search"
_checked: set[tuple[Any, ...]] = set()
_verdicts: dict[torch.device, bool] = {}
_lock = threading.RLock()


class _Halves(NamedTuple):
    """Centred, scaled vectors as the sum of two float16 arrays, and their sums of squares."""

    high: Tensor
    low: Tensor
    squares: Tensor


class TritonSearch(Search):
    """Screen on tensor cores, then decide by the definition; `ShortlistSearch` if Triton fails."""

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        self._plain = ShortlistSearch(grid, distance, prototypes, n_rows)
        self._chord = distance.form == Form.CHORD
        self._neurons = _tiled_neurons(grid.shape, prototypes.device)
        self._slots = distance.normalize(prototypes).index_select(0, self._neurons)
        self._tiles = self._slots.unflatten(0, (-1, _TILE)).mT.contiguous()
        self._gain = distance.gain.contiguous()
        self._blank = (self._slots * self._gain == 0).all(dim=1) if self._chord else None
        self._operands: dict[bool, tuple[Tensor, Tensor, Tensor]] = {}

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        device = self.prototypes.device
        # With gaps, an angle needs each prototype normalised afresh for each row.
        if _verdicts.get(device, True) and not (self._chord and chunk.gaps):
            try:
                screened = self._screens(len(chunk.values))
                self._check_variant(chunk, second, screened)
                return self.match_with_kernels(chunk, second, screened)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Triton, its compilers and the driver share no base class
                _give_up(device, error)
        return self._plain.match(chunk, second)

    def _check_variant(self, chunk: Chunk, second: bool, screened: bool) -> None:
        """Raise unless a compilation that has not run yet agrees with torch on a few rows."""
        shape = chunk.values.shape[1], screened
        variant = self.prototypes.device, self.distance.form, chunk.gaps, second, *shape
        if variant in _checked:
            return
        few = chunk._replace(values=chunk.values[:16])
        ours, plain = (
            self.costs(few.values, few.gaps, torch.stack(found[:2], dim=1) % len(self.prototypes))
            for found in (
                self.match_with_kernels(few, second, screened),
                self._plain.match(few, second),
            )
        )
        if not torch.allclose(ours, plain, rtol=1e-9, atol=1e-24 if self._chord else 0):
            raise ArithmeticError(_DISAGREES)
        _checked.add(variant)

    def _screens(self, n_rows: int) -> bool:
        worthwhile = n_rows * self._slots.numel() > _UNSCREENED_PRODUCTS and len(self._tiles) > 2
        return self.distance.form in SQUARED_FORMS and worthwhile

    def match_with_kernels(self, chunk: Chunk, second: bool, screened: bool) -> Matches:
        """Match by the kernels alone, with no check and no fallback."""
        assert self.distance.form is not None
        n_tiles, n_features, _ = self._tiles.shape
        found = self._neurons.new_empty(len(chunk.values), 2, dtype=torch.int64)
        costs = self._slots.new_empty(len(chunk.values))
        size = max(8 * scratch_cells(costs.device) // (n_tiles + 4 * n_features), 1)
        for start in range(0, len(costs), size):
            span = slice(start, start + size)
            rows = chunk.values[span].double().contiguous()
            shortlist = self._screen(rows, chunk.gaps, second) if screened else (None,) * 3
            _launch(
                "decide",
                *(rows, self._tiles, self._neurons, self._gain, self._blank, *shortlist),
                *(found[span], costs[span], len(rows), n_features, n_tiles),
                FORM=self.distance.form.value,
                GAPS=chunk.gaps,
                SECOND=second,
            )
        coverage = self.distance.scaling.coverage(chunk.values) if chunk.gaps else None
        if coverage is not None:
            found.masked_fill_(coverage[:, None] == 0, -1)
        return Matches(found[:, 0], found[:, 1], self.distance.finish(costs, coverage))

    def _screen(self, rows: Tensor, gaps: bool, second: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return an order for the rows, their lowest score in each tile, and their limits."""
        (n_rows, n_features), n_tiles = rows.shape, len(self._tiles)
        minima = rows.new_empty(n_rows, n_tiles, dtype=torch.float32)
        limits, keys = rows.new_empty(n_rows), self._neurons.new_empty(n_rows)
        n_terms = n_features * (1 + gaps)
        _launch(
            "screen",
            *(*self._split(rows, gaps, prototypes=False), *self._operand(gaps)),
            *(minima, limits, keys, n_rows, n_tiles, _score_error(n_terms)),
            SECOND=second,
            **_layout(n_terms),
        )
        return keys.argsort(), minima, limits

    def _operand(self, gaps: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the halves of the prototypes, and the bias of their scores."""
        if gaps not in self._operands:
            high, low, squares = self._split(self._slots, gaps, prototypes=True)
            if self._blank is not None:  # these lie at cost 1 from every row, but count as 2
                squares += torch.where(self._blank, self._scales[1].square(), 0.0)
            self._operands[gaps] = high, low, squares.mul_(0 if gaps else 0.5).float()
        return self._operands[gaps]

    def _split(self, vectors: Tensor, gaps: bool, prototypes: bool) -> _Halves:
        layout, (centre, scale) = _layout(vectors.shape[1] * (1 + gaps)), self._scales
        high = vectors.new_empty(len(vectors), layout["WIDTH"], dtype=torch.float16)
        halves = _Halves(high, torch.empty_like(high), vectors.new_empty(len(vectors)))
        arguments = vectors, centre, self._gain, scale, *halves, *vectors.shape
        _launch("split", *arguments, GAPS=gaps, PROTOTYPES=prototypes, **layout)
        return halves

    @cached_property
    def _scales(self) -> tuple[Tensor, Tensor]:
        """The centre and the scale of the products."""
        centre = self._slots.mean(dim=0)
        reach = (self._slots - centre).mul_(self._gain).abs_().amax()
        # Costs that `Distance.cost` flushes to zero are ties, and must not be magnified apart.
        return centre, _REACH / reach.clamp_(min=1e-6 if self._chord else 1e-140)


def usable(device: torch.device) -> bool:
    """Return whether the kernels work on `device`. The first call tries them, and warns if not."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    with _lock:
        if device not in _verdicts and _too_old(device):
            _verdicts[device] = False
        if device not in _verdicts:
            try:
                _check(device)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                _give_up(device, error)
        return _verdicts.setdefault(device, True)


def _too_old(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < _LEAST_CAPABILITY


def _check(device: torch.device) -> None:
    """Raise unless the kernels agree with torch on offset clusters too tight for float32."""
    rng, grid, n_features = np.random.default_rng(0), Grid((17, 19)), 60
    centres = rng.normal(1000, 1, (40, n_features))
    rows, prototypes = (
        torch.as_tensor(rng.normal(rng.choice(centres, n), 1e-4), device=device)
        for n in (131, grid.n_neurons)
    )
    prototypes[-1] = prototypes[5] = rows[0]
    distance = Euclidean(Scaling.unscaled(torch.ones_like(rows[0])))
    search = TritonSearch(grid, distance, prototypes, len(rows))
    chunk = Chunk(slice(0, len(rows)), rows, None, False)
    expected = ShortlistSearch(grid, distance, prototypes, len(rows)).match(chunk, True)
    for ours, plain in zip(search.match_with_kernels(chunk, True, True), expected, strict=True):
        if not torch.allclose(ours, plain, rtol=1e-12, atol=0):
            raise ArithmeticError(_DISAGREES)


def _give_up(device: torch.device, error: Exception) -> None:
    with _lock:
        if not _verdicts.get(device, True):
            return
        _verdicts[device] = False
    warnings.warn(
        f"The Triton search cannot run on {device}, so the slower torch search runs instead, with "
        f"the same results. search_backend='torch' selects it without this warning. "
        f"{type(error).__name__}: {error}",
        RuntimeWarning,
        stacklevel=3,
    )


def _launch(name: str, *arguments: Any, **constants: Any) -> None:
    """Run a kernel over the rows of its first argument, on their device."""
    kernel = getattr(import_module("somatlas.search.cuda.triton_kernels"), name)
    blocks = math.ceil(len(arguments[0]) / _LAUNCHES[name]["ROWS"])
    with torch.cuda.device_of(arguments[0]):
        # Triton 3.9 warns unless told whether to fuse multiplications and additions.
        kernel[(blocks,)](*arguments, **constants, **_LAUNCHES[name], enable_fp_fusion=True)


def _layout(n_terms: int) -> dict[str, int]:
    """Return the padded length of a vector, and the part of it that one product takes."""
    step = min(max(1 << (n_terms - 1).bit_length(), 16), _LONGEST_STEP)
    return {"WIDTH": math.ceil(n_terms / step) * step, "STEP": step}


def _score_error(n_terms: int) -> float:
    """Return a bound on a score's error, relative to the sum of its terms' magnitudes.

    In units of float32's last place: tensor cores add four or more terms at a time, and truncate
    each term, the accumulator and the result, which makes 1.5 a term. Each step's product is then
    added with one rounding. The split loses 7, and the bias and the small terms less than 3.
    """
    return (1.5 * min(n_terms, _LONGEST_STEP) + n_terms / _LONGEST_STEP + 10) * 2.0**-23


@lru_cache(maxsize=32)
def _tiled_neurons(shape: tuple[int, int], device: torch.device) -> Tensor:
    """Return the neurons in compact tiles. The last neuron fills the last tile."""
    order = snake(shape, _BAND)
    padded = np.pad(order, (0, -len(order) % _TILE), mode="edge")
    return torch.as_tensor(padded, dtype=torch.int32, device=device)
