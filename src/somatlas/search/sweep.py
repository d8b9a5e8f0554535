"""Passes of a search over all rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from somatlas.data.devices import scratch_cells
from somatlas.data.rows import Chunk, Rows, spans
from somatlas.resources import ordered_map
from somatlas.search.contract import Matches, NeuronSums, Search
from somatlas.search.sparse_sums import sparse_sums


def chunk_size(search: Search, rows: Rows) -> int:
    """Return rows for each chunk: enough chunks to share out, each worth handing to a thread."""
    if search.takes_sparse and rows.sparse_chunk:
        return min(rows.sparse_chunk, max(math.ceil(len(rows) / 4), 256))
    return dense_chunk_size(search, rows)


def dense_chunk_size(search: Search, rows: Rows) -> int:
    """Return `chunk_size` for a task that reads the chunk's `values`, even if they are sparse."""
    n_neurons, n_features = search.prototypes.shape
    if rows.device.type != "cpu":
        return max(2 * scratch_cells(rows.device) // (n_features + 8), 1)
    per_pair = n_features * search.work_per_feature + 6
    work = len(rows) * (n_neurons * per_pair + 5000)  # about 10**8 a millisecond
    count = 1 if work < 3e7 else min(math.ceil(work / 6e8) * 2, 16)
    # A larger chunk would be new memory from the system each time, whose pages are slow to touch.
    most = max(
        min(max(2**14, 4 * n_neurons), 2**20 // n_features), min(n_neurons, 2**24 // n_features), 1
    )
    if len(rows) > count * most:
        count = math.ceil(len(rows) / most / 2) * 2
    return math.ceil(len(rows) / count)


def neuron_sums(
    search: Search,
    rows: Rows,
    labels: Tensor | None = None,
    advance: Callable[[int], None] = lambda pairs: None,
) -> NeuronSums:
    """Return the per-neuron sums of `rows`, writing their BMUs to `labels` if it is given."""
    if search.distance.keeps_length:
        sums, squares = sums_and_scatter(search, rows, labels, advance)
        squares.div_(sums.weights).add_((sums.values / sums.weights).square_()).nan_to_num_(0.0)
        return sums._replace(
            squared_lengths=(squares @ search.distance.gain.square() * sums.hits)[:, None]
        )
    sums = NeuronSums(*_add_up(search, rows, labels, advance, squares=False))
    if not search.distance.aligns:
        return sums
    # Paths linger at other steps for each neuron. Smoothing by those counts gives jagged series,
    # so no step weighs more than its rows do.
    factors = (sums.hits[:, None] / sums.weights).nan_to_num_(0.0).clamp_(max=1)
    return sums._replace(values=sums.values * factors, weights=sums.weights * factors)


def sums_and_scatter(
    search: Search, rows: Rows, labels: Tensor | None, advance: Callable[[int], None]
) -> tuple[NeuronSums, Tensor]:
    """Return `neuron_sums`, and each neuron's squared differences from the mean of its rows."""
    *fields, squares = _add_up(search, rows, labels, advance, squares=True)
    sums = NeuronSums(*fields)

    def centre(span: slice) -> None:
        offsets = sums.values[span] / sums.weights[span]
        if not rows.sparse_chunk:  # squares about the prototypes lose no digits to a large offset
            offsets -= search.prototypes[span]
        squares[span].sub_(offsets.square_().mul_(sums.weights[span]).nan_to_num_(0.0)).clamp_(
            min=0
        )

    step = max(scratch_cells(rows.device) // rows.n_features, 1)
    for _ in (ordered_map if squares.is_cpu else map)(centre, spans(len(squares), step)):
        pass
    return sums, squares


def _add_up(
    search: Search, rows: Rows, labels: Tensor | None, advance: Callable[[int], None], squares: bool
) -> list[Tensor]:
    """Return the fields of `NeuronSums`, and after them the `squares` if asked."""
    gaps = rows.gaps is not False or rows.errors is not None or search.distance.aligns
    n_neurons = search.grid.n_neurons
    shapes = NeuronSums.shapes(n_neurons, rows.n_features, gaps)

    def match(chunk: Chunk) -> Matches:
        matches = search.match(chunk, second=True)
        if labels is not None:
            labels[chunk.span].copy_(matches.best)
        return matches

    def matched() -> Iterator[Any]:
        for chunk, matches in rows.map(
            lambda chunk: (chunk, match(chunk)), chunk_size(search, rows)
        ):
            advance(chunk.length * n_neurons)
            yield chunk, matches

    if rows.sparse_chunk:
        return sparse_sums(search.grid, rows.n_features, matched(), squares)

    def add_up(chunk: Chunk) -> tuple[Sequence[Tensor], int]:
        matches = match(chunk)
        *sums, _ = search.sums(chunk, matches, gaps)
        return (*sums, search.squares(chunk, matches)) if squares else sums, chunk.length

    def parts() -> Iterator[Sequence[Tensor]]:
        for sums, count in rows.map(add_up, chunk_size(search, rows)):
            advance(count * n_neurons)
            yield sums

    return rows.total(parts(), [*shapes, shapes[0]] if squares else shapes)


def best_neurons(search: Search, rows: Rows) -> Tensor:
    """Return each row's BMU."""
    return rows.gather(search.best, dtype=torch.int64, size=chunk_size(search, rows))


def per_row(
    search: Search,
    rows: Rows,
    task: Callable[[Chunk, Matches], Tensor],
    shape: tuple[int, ...] = (),
    dtype: torch.dtype = torch.float64,
    second: bool = False,
) -> Tensor:
    """Return what `task` makes of each row and its matches, with `shape` for each row."""

    def run(chunk: Chunk) -> Tensor:
        return task(chunk, search.match(chunk, second))

    return rows.gather(run, shape, dtype, chunk_size(search, rows))
