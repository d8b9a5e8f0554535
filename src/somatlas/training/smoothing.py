"""Spreading per-neuron sums over the grid, without a neurons x neurons matrix."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import kept_on, scratch_cells
from somatlas.grid import Floats, Grid, Indices
from somatlas.training.kernels import Kernel

# NumPy multiplies small matrices in half torch's time, and up to here on the calling thread.
_SMALL_PRODUCT = 2**18
_BLOCK = 512  # the side of the largest piece of a convolution matrix
# Up to so many neurons, a GPU weighs every pair rather than wait to learn which ones matter.
_ALL_PAIRS_NEURONS = 2**14


class SmoothedSums(NamedTuple):
    """For each neuron, sums over all rows with the kernel h from the row's BMU."""

    values: Tensor  # sum(h x)
    weights: Tensor  # sum(h): one column, or with gaps one for each feature
    magnitudes: Tensor  # sum(|h|), likewise
    repels: bool  # whether h can be negative


class Neighborhood(NamedTuple):
    """A kernel of one width, on a grid."""

    grid: Grid
    kernel: Kernel
    sigma: float


def smooth(neighborhood: Neighborhood, values: Tensor, weights: Tensor) -> SmoothedSums:
    """Spread per-neuron sums of `values`, and their `weights`, over the `neighborhood`."""
    grid, kernel, sigma = neighborhood
    totals, n_features = torch.cat([values, weights], dim=1), values.shape[1]
    beyond = None
    if kernel.order is not None:
        beyond = kept_on(grid.offset_hops, totals.device) > kernel.order
    separable = kernel.function == "gaussian" and (beyond is None or not grid.hexagonal)
    all_pairs = not totals.is_cpu and grid.n_neurons <= _ALL_PAIRS_NEURONS
    size = None
    if separable and not (all_pairs and max(grid.lattice_shape) > _BLOCK):
        height, width = grid.lattice_shape
        profiles = kernel(kept_on(_along_axes(grid), totals.device), sigma)
        down, across = profiles[: 2 * height - 1], profiles[2 * height - 1 :]
        if beyond is not None:
            down.masked_fill_(beyond[:, width - 1], 0)
            across.masked_fill_(beyond[height - 1], 0)
        sums = _convolve_twice(grid, down, across, totals)
    else:
        rho = kept_on(grid.offset_distances, totals.device)
        table = kernel(rho, sigma) if beyond is None else kernel(rho, sigma).masked_fill(beyond, 0)
        signed = kernel.repels(table)
        if all_pairs:
            sums, size = _weigh_pairs(grid, table, totals, n_features, signed)
        else:
            lattice, size = _convolve_by_lines(table, _to_lattice(grid, totals), n_features, signed)
            sums = _from_lattice(grid, lattice)
            size = None if size is None else _from_lattice(grid, size)
    values, weights = sums[:, :n_features], sums[:, n_features:]
    return SmoothedSums(values, weights, weights if size is None else size, size is not None)


@lru_cache(maxsize=32)
def _along_axes(grid: Grid) -> Floats:
    """Return the distance of each offset down the lattice, and then of each across it."""
    (height, width), rho = grid.lattice_shape, grid.offset_distances
    return np.concatenate([rho[:, width - 1], rho[height - 1]])


def _weigh_pairs(
    grid: Grid, table: Tensor, totals: Tensor, n_features: int, signed: bool
) -> tuple[Tensor, Tensor | None]:
    """Do the work of `_convolve_by_lines` by looking up `table` for a block of pairs at a time."""
    keys, centre = kept_on(grid.offset_keys[0], totals.device), grid.offset_keys[1]
    sums, sizes = [], []
    for own in keys.split(scratch_cells(totals.device) // grid.n_neurons):
        strengths = table.take((centre + own)[:, None] - keys)
        sums.append(strengths @ totals)
        if signed:
            sizes.append(strengths.abs_() @ totals[:, n_features:])
    return torch.cat(sums), torch.cat(sizes) if signed else None


def _convolve_twice(grid: Grid, down: Tensor, across: Tensor, totals: Tensor) -> Tensor:
    """Convolve down the lattice and then across it."""
    if not grid.hexagonal or max(grid.lattice_shape) > _BLOCK or grid.shape[0] == 1:
        lattice = _convolve(down, _to_lattice(grid, totals).transpose(0, 1)).transpose(0, 1)
        return _from_lattice(grid, _convolve(across, lattice))
    # Even and odd rows each fill half of the lattice's columns; the empty sites need no work.
    cells, down, across = totals.reshape(*grid.shape, -1), _matrix(down), _matrix(across)
    halves = [_product(down[:, odd::2], cells[odd::2].transpose(0, 1)) for odd in (0, 1)]
    lattice = torch.stack(halves, dim=1).flatten(0, 1).transpose(0, 1)
    sums = torch.empty_like(cells)
    for odd in (0, 1):
        sums[odd::2] = _product(across[odd::2], lattice[odd::2])
    return sums.view(grid.n_neurons, -1)


def _matrix(profile: Tensor) -> Tensor:
    """Return the matrix that convolves with a `profile`, which has offset 0 in its middle."""
    length = (len(profile) + 1) // 2
    if profile.is_cpu:
        return torch.from_numpy(profile.numpy()[_offsets(length)])
    return profile.unfold(0, length, 1).flip(0)


def _product(matrix: Tensor, values: Tensor) -> Tensor:
    if values.is_cpu and matrix.numel() * values.shape[-1] <= _SMALL_PRODUCT:
        return torch.from_numpy(np.ascontiguousarray(matrix.numpy()) @ values.numpy())
    return matrix @ values


def _convolve(profile: Tensor, values: Tensor) -> Tensor:
    """Convolve along the last axis but one."""
    length = values.shape[-2]
    if length <= _BLOCK:
        return _product(_matrix(profile), values)
    flipped = profile.unfold(0, length, 1)  # a view of the convolution matrix, upside down
    result = torch.zeros_like(values)
    reach = profile.nonzero()[:, 0] - (length - 1)
    blocks = torch.cat([(reach / _BLOCK).floor(), (reach / _BLOCK).ceil()]).unique().long().tolist()
    for start in range(0, length, _BLOCK):
        band = flipped[max(length - start - _BLOCK, 0) : length - start]
        for source in (start + block * _BLOCK for block in blocks):
            if 0 <= source < length:
                span = slice(source, source + _BLOCK)
                result[..., start : start + _BLOCK, :] += (
                    band[:, span].flip(0) @ values[..., span, :]
                )
    return result


@lru_cache(maxsize=32)
def _offsets(length: int) -> Indices:
    """Return the place in a profile of each entry of its convolution matrix."""
    return np.arange(length) - np.arange(length)[:, None] + (length - 1)


def _convolve_by_lines(
    table: Tensor, lattice: Tensor, n_features: int, signed: bool
) -> tuple[Tensor, Tensor | None]:
    """Convolve with any kernel `table`; if it is `signed`, the weights with its magnitude too.

    Each line of the table is a convolution along the lattice's longer axis, shifted along the
    other. Lines go from the strongest down, until the rest would vanish in rounding.
    """
    if lattice.shape[0] < lattice.shape[1]:
        sums, size = _convolve_by_lines(table.T, lattice.transpose(0, 1), n_features, signed)
        return sums.transpose(0, 1), None if size is None else size.transpose(0, 1)
    lattice = lattice.contiguous()
    weights = lattice[..., n_features:].contiguous()
    sums = torch.zeros_like(lattice)
    size = torch.zeros_like(weights) if signed else sums[..., n_features:]
    lines = table[:, lattice.shape[1] - 1 :].T.contiguous()
    peaks, shifts = lines.abs().amax(dim=1).sort(descending=True, stable=True)
    total = weights.sum().item()
    for peak, shift in zip(peaks.tolist(), shifts.tolist(), strict=True):
        if peak == 0 or (peak < 1e-16 and peak * total <= 1e-16 * size.min().item()):
            break
        _add_shifted(sums, lines[shift], lattice, shift)
        if signed:
            _add_shifted(size, lines[shift].abs(), weights, shift)
    return sums, size if signed else None


def _add_shifted(result: Tensor, line: Tensor, lattice: Tensor, shift: int) -> None:
    spread = _convolve(line, lattice.flatten(1)).view_as(lattice)
    result[:, shift:].add_(spread[:, : lattice.shape[1] - shift])
    if shift:
        result[:, :-shift].add_(spread[:, shift:])


def _to_lattice(grid: Grid, values: Tensor) -> Tensor:
    cells = values.reshape(*grid.shape, -1)
    if not grid.hexagonal:
        return cells
    lattice = values.new_zeros(*grid.lattice_shape, values.shape[1])
    lattice[0::2, 0::2], lattice[1::2, 1::2] = cells[0::2], cells[1::2]
    return lattice


def _from_lattice(grid: Grid, lattice: Tensor) -> Tensor:
    if not grid.hexagonal:
        return lattice.reshape(grid.n_neurons, -1)
    cells = lattice.new_empty(*grid.shape, lattice.shape[2])
    cells[0::2], cells[1::2] = lattice[0::2, 0::2], lattice[1::2, 1::2]
    return cells.view(grid.n_neurons, -1)
