"""Kohonen's online rule: ``w += a h (x - w)`` for each row in turn."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas import compilation
from somatlas.data.devices import scratch_cells
from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk
from somatlas.distances import NORM_FORMS
from somatlas.grid import Floats, Grid
from somatlas.search.contract import TIE, Matches
from somatlas.search.generic import lowest_costs
from somatlas.training.kernels import Kernel
from somatlas.training.rules import confine


class OnlineRule:
    """Takes the steps of a chunk of rows. The kernel is tabulated for all of them beforehand."""

    def __init__(self, grid: Grid, kernel: Kernel, data: TrainingData, n_steps: int) -> None:
        self._kernel, self._distance, self._bounds = kernel, data.distance, data.bounds
        device = data.rows.device
        rho = grid.offset_distances
        if kernel.order is not None:
            rho = np.where(grid.offset_hops > kernel.order, -1.0, rho)
        distinct, codes = np.unique(rho.ravel(), return_inverse=True)
        keys, self._centre = grid.offset_keys
        self._rho, self._codes, self._keys = (
            torch.from_numpy(table).to(device) for table in (distinct, codes, keys)
        )
        self.chunk_size = max(scratch_cells(device) // grid.n_neurons, 16)
        seconds = n_steps * (5e-5 + 2e-9 * grid.n_neurons * data.rows.n_features)
        compiled = device.type == "cpu" and data.distance.form in NORM_FORMS
        compiled = compiled and compilation.ONLINE.use_for(seconds)
        self._take_steps = self._compiled_steps if compiled else self._plain_steps

    def __call__(
        self, prototypes: Tensor, chunk: Chunk, sigmas: Floats, rates: Floats
    ) -> tuple[Tensor, Matches]:
        """Return the prototypes after the chunk's rows, and the matches that those met."""
        widths, steps = (torch.from_numpy(t).to(prototypes.device) for t in (sigmas, rates))
        strengths = self._kernel.for_widths(self._rho.clamp(min=0), widths)
        if self._kernel.order is not None:
            strengths.masked_fill_(self._rho < 0, 0.0)
        repels = self._kernel.repels(strengths)
        if chunk.weights is not None:
            strengths *= chunk.weights[:, None]
        strengths.clamp_(-1, 1).mul_(steps[:, None])  # no row pulls a prototype past itself
        moved, neurons, cost = self._take_steps(prototypes, chunk, strengths, repels)
        coverage = self._distance.scaling.coverage(chunk.values) if chunk.gaps else None
        matches = Matches(neurons[0], neurons[1], self._distance.finish(cost, coverage))
        return confine(moved, prototypes, self._bounds, repels), matches

    def _plain_steps(
        self, prototypes: Tensor, chunk: Chunk, strengths: Tensor, repels: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        prototypes = prototypes.clone()
        offsets = self._centre + self._keys
        costs = []
        for row, strength in zip(chunk.values.double(), strengths, strict=True):
            costs.append(cost := self._distance.cost(row, prototypes, chunk.gaps))
            best = (cost <= cost.min() * TIE).byte().argmax()
            pull = strength.take(self._codes.take(offsets - self._keys.take(best)))
            difference = (row - prototypes).nan_to_num_(0.0) if chunk.gaps else row - prototypes
            prototypes.addcmul_(pull[:, None], difference)
            if repels:
                prototypes.clamp_(*self._bounds)
        neurons, least = lowest_costs(torch.stack(costs), 2)
        if len(prototypes) == 1:
            neurons[:, 1] = -1
        return prototypes, neurons.T, least

    def _compiled_steps(
        self, prototypes: Tensor, chunk: Chunk, strengths: Tensor, repels: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        from somatlas.search.cpu.emitter import LANES
        from somatlas.training.online_kernel import take_steps

        count, (n_neurons, n_features) = len(chunk.values), prototypes.shape
        padded = torch.nn.functional.pad(prototypes, (0, 0, 0, -n_neurons % LANES))
        tiles = padded.view(-1, LANES, n_features).mT.clone(memory_format=torch.contiguous_format)
        neurons, least = np.empty((2, count), np.int64), np.empty(count)
        unbounded = np.outer([-np.inf, np.inf], np.ones(n_features))
        take_steps(
            chunk.values.double().numpy(),
            tiles.numpy(),
            int(self._distance.form or 0),
            self._distance.gain.numpy(),
            strengths.numpy(),
            self._codes.numpy(),
            self._keys.numpy(),
            self._centre,
            torch.stack(self._bounds).numpy() if repels else unbounded,
            np.zeros((6, n_features)),
            np.zeros((3, len(padded))),
            neurons,
            least,
        )
        moved = tiles.mT.reshape(-1, n_features)[:n_neurons]
        return moved, torch.from_numpy(neurons), torch.from_numpy(least)
