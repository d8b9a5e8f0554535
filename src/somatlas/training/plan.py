"""The epochs of a fit: on which grid each one runs, how wide, and over how many rows."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.distances import SQUARED_FORMS, Form
from somatlas.grid import Floats, Grid, Indices, shared_grid
from somatlas.training.heskes import HESKES_WIDTH
from somatlas.training.relocation import may_lack_neurons
from somatlas.training.schedules import Schedule
from somatlas.training.settings import Settings

SAMPLE_FROM_ROWS = 2_500  # fewer are all used in every epoch
_HESKES_FROM_ROWS = 20_000  # fewer seldom fold a map that is sized for them
_FINE_EPOCHS = 3  # the last ones, which are always on the full grid
_GROUP_ROWS = 4000  # a smaller sample would miss a small group, and lose the neuron moved to it
_SAMPLE_CELLS = 2**21  # very wide rows are drawn only as far as the neurons need them
_NARROW = 0.5  # a wider kernel would draw a moved neuron back


class Epoch(NamedTuple):
    """One update of the batch rule."""

    grid: Grid
    sigma: float  # in steps of the final grid
    spacing: float = 1.0  # this grid's step, in steps of the final grid
    sample: int | None = None  # rows to draw, in place of all
    heskes: bool = False  # whether Heskes's rule picks the winners
    settling: bool = False  # whether the data chooses the width, in place of `sigma`
    relocating: bool = False  # whether spare neurons are moved first


def full_epochs(grid: Grid, sigma: Schedule, n_epochs: int) -> list[Epoch]:
    """Return exactly `n_epochs` passes over all rows on the full grid."""
    return [Epoch(grid, width) for width in sigma.per_epoch(n_epochs).tolist()]


def auto_epochs(
    settings: Settings, grid: Grid, n_rows: int, last: float | None = None
) -> list[Epoch]:
    """Return a coarse-to-fine plan whose last update sees every row on the full grid.

    While sigma is wide, the kernel blurs whatever a finer grid or more rows could add. So those
    epochs run on a grid whose step is about sigma, over a sample of a few rows for each neuron.

    If the data is to choose the last width, `last` is the one to aim for until it does.
    """
    kernel = settings.kernel
    widths = _widths(settings.sigma_on(grid, last), n_rows, settings.starts_at_random)
    relocates = isinstance(settings.init, str) and may_lack_neurons(grid, n_rows)
    relocates &= settings.distance.of_points
    relocates &= last is not None or widths[-1] <= _NARROW * kernel.relative_width
    # A given start is the user's map, and is not to be resampled.
    stages = _stages(grid) if kernel.scalable and isinstance(settings.init, str) else [(grid, 1.0)]
    heskes = kernel.scalable and settings.distance.form in (*SQUARED_FORMS, Form.CENTRED_CHORD)
    # A torus has to fold over flat data, and would be pressed flat.
    heskes &= n_rows >= _HESKES_FROM_ROWS and not grid.pbc
    epochs = []
    for left, width in zip(reversed(range(len(widths))), widths, strict=True):
        room = width / kernel.relative_width
        settling = last is not None and left < _FINE_EPOCHS
        relocating = relocates and left == _FINE_EPOCHS - 1
        usable = (stage for stage in stages if stage[1] <= room and left >= _FINE_EPOCHS)
        stage, spacing = next(usable, stages[-1])
        count = min(max(n_rows // 10, 2 * stage.n_neurons, 400), max(16 * stage.n_neurons, 2000))
        count = min(
            count, max(_SAMPLE_CELLS // settings.distance.gain.numel(), 20 * stage.n_neurons, 400)
        )
        count *= 2 if left == 1 else 1
        count = max(count, _GROUP_ROWS) if relocates and left < _FINE_EPOCHS else count
        whole = not left or n_rows <= SAMPLE_FROM_ROWS or count > 0.7 * n_rows
        smooth_winners = heskes and left >= 2 and room >= HESKES_WIDTH and not settling
        sample = None if whole else count
        epochs.append(Epoch(stage, width, spacing, sample, smooth_winners, settling, relocating))
    return epochs


def _widths(sigma: Schedule, n_rows: int, unordered: bool) -> list[float]:
    """Return sigma for each epoch. More rows afford more epochs, since samples cost them little."""
    first, last = sigma(np.array([0.0, 1.0]), 1).tolist()
    halvings = math.log2(first / max(last, 0.25)) if first > last else 0.0
    count = round(min(max(10 + 3 * math.log2(n_rows / 4000), 3 * halvings, 10), 22))
    if unordered:
        count += 10
    # An ordered start needs few wide epochs, and convergence is slowest in the narrow ones.
    times = np.linspace(0, 1, count) ** (1.0 if unordered else 0.65) * (count - 1)
    widths: list[float] = sigma(times, count - 1).tolist()
    return widths


def auto_step_epochs(grid: Grid, n_rows: int, batch_size: int) -> int:
    """Return the passes that give a step rule 100 rows a neuron, and 300 updates at least."""
    updates = math.ceil(n_rows / batch_size)
    return min(max(math.ceil(100 * grid.n_neurons / n_rows), math.ceil(300 / updates), 2), 200)


@lru_cache(maxsize=4)
def _stages(grid: Grid) -> tuple[tuple[Grid, float], ...]:
    """Return ever finer grids that end with `grid`, each with its step in steps of `grid`."""
    period = grid.period.tolist()
    stages = [(grid, 1.0)]
    spacing = math.sqrt(2)
    while spacing <= max(period) / 6:
        cols, rows = (max(round(side / spacing), 2) for side in period)
        shape = min(rows, grid.shape[0]), min(cols, grid.shape[1])
        stages.insert(0, (shared_grid(shape, "rectangular", grid.pbc), spacing))
        spacing *= math.sqrt(2)
    return tuple(stages)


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
