"""The epochs of a fit: on which grid each one runs, how wide, and over how many rows."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.grid import Floats, Grid, Indices, shared_grid
from somatlas.training.kernels import Kernel
from somatlas.training.schedules import Schedule

P = dict(n=12, coarse=1.0, per=16, least=2000, tail=4, grow=2.0, hold=2)


class Epoch(NamedTuple):
    """One update of the batch rule."""

    grid: Grid
    sigma: float  # in steps of the final grid
    spacing: float  # this grid's step, in steps of the final grid
    n_rows: int


def full_epochs(grid: Grid, sigma: Schedule, n_epochs: int, n_rows: int) -> list[Epoch]:
    """Return exactly `n_epochs` passes over all rows on the full grid."""
    return [Epoch(grid, width, 1.0, n_rows) for width in sigma.per_epoch(n_epochs).tolist()]


def auto_epochs(
    grid: Grid, kernel: Kernel, sigma: Schedule, n_rows: int, coarsen: bool
) -> list[Epoch]:
    """Return the plan."""
    widths = sigma.per_epoch(P["n"]).tolist()
    widths += widths[-1:] * P["hold"]
    epochs = []
    for i, width in enumerate(widths):
        left = len(widths) - 1 - i
        room = width / kernel.relative_width / P["coarse"]
        stage, spacing = grid, 1.0
        if coarsen and kernel.scalable and left >= P["tail"]:
            stage, spacing = _coarser(grid, room)
        count = max(
            P["per"] * stage.n_neurons * max(P["grow"] ** (P["tail"] - 1 - left), 1), P["least"]
        )
        count = n_rows if not left or count > 0.7 * n_rows else int(count)
        epochs.append(Epoch(stage, width, spacing, count))
    return epochs


def auto_step_epochs(grid: Grid, n_rows: int, batch_size: int) -> int:
    """Return the passes that give a step rule 100 rows a neuron, and 300 updates at least."""
    updates = math.ceil(n_rows / batch_size)
    return min(max(math.ceil(100 * grid.n_neurons / n_rows), math.ceil(300 / updates), 2), 200)


def _coarser(grid: Grid, room: float) -> tuple[Grid, float]:
    """Return a grid whose step is at most `room` steps of `grid`, and that step."""
    period = grid.period.tolist()
    room = min(room, max(period) / 6)
    if room < 1.4:
        return grid, 1.0
    spacing = 2 ** (math.floor(2 * math.log2(room)) / 2)
    cols, rows = (max(round(side / spacing), 2) for side in period)
    shape = min(rows, grid.shape[0]), min(cols, grid.shape[1])
    return shared_grid(shape, "rectangular", grid.pbc), spacing


def regrid(prototypes: Tensor, source: Grid, target: Grid) -> Tensor:
    """Interpolate prototypes bilinearly from one grid onto another over the same area."""
    if source == target:
        return prototypes
    corners, shares = (torch.from_numpy(t).to(prototypes.device) for t in _corners(source, target))
    return torch.nn.functional.embedding_bag(
        corners, prototypes, per_sample_weights=shares, mode="sum"
    )


@lru_cache(maxsize=16)
def _corners(source: Grid, target: Grid) -> tuple[Indices, Floats]:
    """Return the four source neurons round each target neuron, and their shares."""
    sides = np.array(source.shape[::-1])
    margin = (target.period - target.extent) / 2
    place = (target.positions + margin) / target.period * sides - 0.5
    if not source.pbc:
        place = place.clip(-0.25, sides - 0.75)
    below = np.floor(place).astype(np.int64)
    if not source.pbc:  # extrapolate at the border, or the outermost neurons would coincide
        below = below.clip(0, np.maximum(sides - 2, 0))
    ends = np.stack([below, below + 1], axis=-1) % sides[:, None]
    shares = np.stack([1 - (place - below), place - below], axis=-1)
    corners = ends[:, 1, :, None] * sides[0] + ends[:, 0, None, :]
    return corners.reshape(-1, 4), (shares[:, 1, :, None] * shares[:, 0, None, :]).reshape(-1, 4)
