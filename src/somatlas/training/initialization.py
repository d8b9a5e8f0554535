"""The map's shape and its first prototypes."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from somatlas.data.preparation import TrainingData
from somatlas.grid import Floats, Grid
from somatlas.training.principal import Principal

INITS = ("pca", "random", "sample")
_AUTO_NEURONS = (4, 10_000)
_CLUSTERING_NEURONS, _CLUSTERING_PAIRS = (400, 1200), 1.2e8
_LONGEST_RATIO = 3.0


def auto_neurons(n_rows: int, for_clusters: bool = False, gaps: bool = False) -> float:
    """Return ``5 sqrt(n)``, within sensible bounds; or as many as suit clustering.

    Thin gaps among few rows need a fine map. Among very many rows, a coarser one is much faster.
    Rows with `gaps` would gather on a fine map's spare neurons, and pass for a group.
    """
    usual = min(max(5 * math.sqrt(n_rows), _AUTO_NEURONS[0]), _AUTO_NEURONS[1])
    if not for_clusters:
        return usual
    affordable = max(_CLUSTERING_PAIRS / max(n_rows, 1), _CLUSTERING_NEURONS[0])
    return min(usual if gaps else max(usual, n_rows / 1.5), affordable, _CLUSTERING_NEURONS[1])


def auto_shape(neurons: float, principal: Principal, topology: str, pbc: bool) -> tuple[int, int]:
    """Return about so many `neurons`, with sides in the ratio of the leading deviations."""
    first, second = principal.deviations
    ratio = first / max(second, first / _LONGEST_RATIO) if first else 1.0
    step = 2 if topology == "hexagonal" and pbc else 1
    row_height = Grid((1, 1), topology).period[1]
    rows = max(step * round(math.sqrt(neurons / ratio / row_height) / step), 2)
    return rows, max(round(neurons / rows), 2)


def initial_prototypes(
    init: str | Floats,
    grid: Grid,
    data: TrainingData,
    principal: Principal,
    rng: np.random.Generator,
) -> Tensor:
    """Return the prototypes that training starts from."""
    device = data.rows.device
    if not isinstance(init, str):
        given = torch.from_numpy(init).to(device).flatten(0, 1)
        return data.distance.prepare_codebook(given)
    if init == "pca":
        prototypes = _principal_plane(grid, principal)
    elif init == "random":
        shares = torch.from_numpy(rng.random((grid.n_neurons, data.rows.n_features))).to(device)
        prototypes = torch.lerp(data.bounds.low, data.bounds.high, shares)
    else:
        drawn = torch.from_numpy(data.rows.sample(grid.n_neurons, rng).to_numpy()).double()
        order = rng.permutation(len(drawn))
        drawn = drawn[order[np.arange(grid.n_neurons) % len(drawn)]].to(device)
        prototypes = torch.where(drawn.isnan(), principal.mean, drawn)
    return data.distance.normalize(prototypes.clamp_(*data.bounds))


def _principal_plane(grid: Grid, principal: Principal) -> Tensor:
    """Lay the grid over the mean plus or minus one deviation along each component."""
    extent = grid.extent
    plane = np.divide(2 * grid.positions - extent, np.maximum(extent, 1e-9))
    if min(grid.shape) == 1:  # a hexagonal column zigzags, but it is a chain all the same
        plane[:, int(grid.shape[0] == 1)] = 0
    if extent[1] > extent[0]:
        plane = plane[:, ::-1].copy()
    if not principal.deviations[1]:
        # Data on a line: stagger the neurons along it, since equal prototypes would never part.
        plane[:, 0] += plane[:, 1] * (1 - 1 / min(grid.shape)) / max(grid.shape)
    return torch.addmm(principal.mean, torch.from_numpy(plane).to(principal.mean), principal.axes)
