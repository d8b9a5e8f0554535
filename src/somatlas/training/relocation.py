"""Giving a spare neuron to a group of rows that has none of its own.

Under a narrow kernel a neuron never crosses the gap between two groups. So one may be stranded
there, or share a group with another, while a third serves two groups.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk
from somatlas.data.statistics import sample_values
from somatlas.grid import Floats, Grid, Indices
from somatlas.search.contract import Search

_MOST_NEURONS = 256
_SMALLEST_GROUP = 3
_GAP = 0.45  # of the distance between two groups' means. A Gaussian's halves have under 0.1
# Up to so many neurons, a gap of so many standard deviations will do too. A larger map has so many
# neurons that some would show one by chance.
_TINY, _CLEAR = 32, 2.0
_LEAST_GAIN = 0.05  # of the squared distances that the average neuron has
_QUIET_ROUNDS = 3  # rows change sides after a move, which may show the need for another
_TEAR = 1000
_LEAST_SWAP = 0.002  # the share of the rows that a swap must mend


class _Splits(NamedTuple):
    """The best way to part each neuron's rows in two."""

    gain: Floats  # in squared distance; 0 where there is no gap between the parts
    upper: np.ndarray  # for each row, which part it is in


def may_lack_neurons(grid: Grid, n_rows: int) -> bool:
    """Return whether a map is so coarse for its rows that a group could go without a neuron."""
    return 1 < grid.n_neurons <= min(_MOST_NEURONS, 2 * math.sqrt(n_rows))


def relocate(
    prototypes: Tensor, grid: Grid, data: TrainingData, search: Callable[[Tensor, int], Search]
) -> Tensor:
    """Return the prototypes with spare ones moved, and put back in order; else as they are."""
    count = min(max(data.rows.n_counted // 10, 2000), 8000)
    count = min(count, max(2**19 // data.rows.n_features, 10 * grid.n_neurons))
    values, device = sample_values(data.rows, count), prototypes.device
    chunk = Chunk(
        slice(0, len(values)), torch.from_numpy(values).to(device), None, bool(data.rows.gaps)
    )
    gain = data.distance.scaling.gain.cpu().numpy()
    moved, quiet = False, 0
    for _ in range(grid.n_neurons + _QUIET_ROUNDS):
        matches = search(prototypes, len(values)).match(chunk, second=True)
        best, second = (neurons.cpu().numpy() for neurons in matches[:2])
        points = prototypes.cpu().numpy()
        filled = np.where(np.isnan(values), points[best], values) if chunk.gaps else values
        means, moving = _move_spare_neurons(points, filled, best, gain)
        moved, quiet = moved or moving, 0 if moving else quiet + 1
        if not moved:
            return prototypes
        prototypes = data.distance.normalize(torch.from_numpy(means).to(device))
        if quiet == _QUIET_ROUNDS:
            break
    return prototypes[torch.from_numpy(_order(grid, best, second)).to(device)]


def _move_spare_neurons(
    prototypes: Floats, values: Floats, labels: Indices, gain: Floats
) -> tuple[Floats, bool]:
    """Return the rows' means after all moves that pay and do not clash, and if there were any."""
    n_neurons = len(prototypes)
    members = csr_array(
        (np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (len(labels), n_neurons)
    ).T
    counts = np.bincount(labels, minlength=n_neurons)
    means = np.where(counts[:, None], members @ values / np.maximum(counts, 1)[:, None], prototypes)
    residuals = (values - means[labels]) * gain
    splits = _best_splits(residuals, labels, members, counts)
    rounding = 1e-24 * len(values) * np.square(means * gain).max()
    least = max(_LEAST_GAIN * np.square(residuals).sum() / n_neurons, rounding)
    wanted = [n for n in np.argsort(-splits.gain, kind="stable") if splits.gain[n] > least]
    if not wanted:
        return means, False
    costs = _merging_costs((means - means[0]) * gain, counts)
    moved = False
    for crowded in wanted:
        if np.isinf(costs[crowded]).all():  # it has taken part in an earlier move
            continue
        costs[crowded] = costs[:, crowded] = np.inf
        spare, heir = sorted(np.unravel_index(costs.argmin(), costs.shape))
        if splits.gain[crowded] <= costs[spare, heir]:
            break
        if counts[spare] > counts[heir]:
            spare, heir = heir, spare
        if counts[spare]:
            means[heir] = np.average(means[[spare, heir]], axis=0, weights=counts[[spare, heir]])
            costs[heir] = costs[:, heir] = np.inf
        costs[spare] = costs[:, spare] = np.inf
        own = np.flatnonzero(labels == crowded)
        with_first = splits.upper[own] == splits.upper[own[0]]  # an axis has no sign to go by
        parts = sorted((values[own[~with_first]], values[own[with_first]]), key=len)
        means[spare], means[crowded] = (part.mean(axis=0) for part in parts)
        moved = True
    return means, moved


def _merging_costs(means: Floats, counts: Indices) -> Floats:
    """Return what merging each two neurons adds to the squared distances (Ward's criterion)."""
    norms = np.square(means).sum(axis=1)
    points = torch.from_numpy(means)  # NumPy's product would wake threads that then spin
    squares = (norms[:, None] + norms - 2 * (points @ points.T).numpy()).clip(min=0)
    costs: Floats = squares * np.outer(counts, counts) / np.maximum(counts[:, None] + counts, 1)
    np.fill_diagonal(costs, np.inf)
    return costs


def _best_splits(
    residuals: Floats, labels: Indices, members: csr_array, counts: Indices
) -> _Splits:
    """Cut each neuron's rows across their longest axis, where that gains most."""
    # Power iteration, from the rows weighted by their squared distance.
    places = np.einsum("ij,ij->i", residuals, residuals)
    for _ in range(3):
        axes = members @ (residuals * (places / (np.abs(places).max() or 1))[:, None])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True).clip(min=1e-300)
        places = np.einsum("ij,ij->i", residuals, axes[labels])
    order = np.argsort(labels + places / (3 * np.abs(places).max() or 1), kind="stable")
    line, owner = places[order], labels[order]
    first = counts.cumsum() - counts
    below = np.arange(1, len(line) + 1) - first[owner]
    above = counts[owner] - below
    # Each neuron's residuals sum to 0, so the running sum starts afresh with each.
    with np.errstate(divide="ignore", invalid="ignore"):
        apart = -line.cumsum() * counts[owner] / (below * above)
        gains = np.where(np.minimum(below, above) >= _SMALLEST_GROUP, -line.cumsum() * apart, 0.0)
    used = np.flatnonzero(counts)
    highest = np.flatnonzero(gains == np.maximum.reduceat(gains, first[used]).repeat(counts[used]))
    cut = highest[highest.searchsorted(first[used])]
    # The gap may hold a few strays, and must be wider where it could be chance.
    smaller = np.minimum(below, above)[cut].clip(min=1)
    top, bottom = cut - smaller // 10, np.minimum(cut + 1 + smaller // 10, len(line) - 1)
    wide = (_GAP + 1 / smaller) * apart[cut]
    if len(counts) <= _TINY:
        within = (np.bincount(owner, line**2)[used] - gains[cut]).clip(min=0) / counts[used]
        wide = np.fmin(wide, _CLEAR * (1 + 3 / smaller) * np.sqrt(within))
    result, upper = np.zeros(len(counts)), np.empty(len(line), bool)
    result[used] = np.where(line[bottom] - line[top] > wide, gains[cut], 0.0)
    upper[order] = np.arange(len(line)) > cut.repeat(counts[used])
    return _Splits(result, upper)


def _order(grid: Grid, best: Indices, second: Indices) -> Indices:
    """Return which prototype each neuron should get, so that rows' best two are neighbours."""
    n_neurons = grid.n_neurons
    order = np.arange(n_neurons)
    links = np.bincount(best * n_neurons + second, minlength=n_neurons**2).reshape(n_neurons, -1)
    links = (links + links.T).astype(np.float64)
    # A tear costs most, and distance a little. Whole numbers keep rounding from settling a tie.
    distances = grid.distance(order[:, None], order)
    tear = np.round(_TEAR * ((distances > 1.5) + distances / 20))
    for _ in range(n_neurons):
        placed = links @ tear  # what each prototype's links would cost at each neuron
        change = placed - placed.diagonal()[:, None]
        change += change.T + 2 * links * tear
        pair = list(np.unravel_index(change.argmin(), change.shape))
        if change[*pair] > -_LEAST_SWAP * _TEAR * len(best):
            break
        order[pair], links[pair] = order[pair[::-1]], links[pair[::-1]]
        links[:, pair] = links[:, pair[::-1]]
    return order
