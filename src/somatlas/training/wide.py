"""The automatic plan for wide rows: order the map in their leading components.

Which neuron wins is decided by the directions in which the prototypes differ, and those are few.
So all epochs but the last run on a narrow table. The last one matches rows there, and averages them
in all their features.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import CHUNK_CELLS, CPU
from somatlas.data.preparation import TrainingData, apply_scaling
from somatlas.data.rows import Chunk, Rows
from somatlas.data.schema import Schema
from somatlas.data.statistics import moments, sample_values
from somatlas.data.table_rows import TableRows
from somatlas.distances import SQUARED_FORMS, Distance, Euclidean, Form
from somatlas.distances.cosine import Cosine
from somatlas.grid import Floats, Grid
from somatlas.history import Record
from somatlas.search.contract import Matches, NeuronSums, Search
from somatlas.search.sweep import neuron_sums
from somatlas.training.overview import overview
from somatlas.training.principal import Centred, Principal, covariance_operator
from somatlas.training.progress import Progress
from somatlas.training.rules import is_reached
from somatlas.training.settings import Settings
from somatlas.training.smoothing import Neighborhood, smooth
from somatlas.training.trainers import BatchTrainer

_COMPONENTS = 64
_WIDE_FEATURES, _WIDE_CELLS = 5 * _COMPONENTS, 2**22
_GLANCE_ROWS = 64
_MOST_MISSING = 0.1  # a gap counts as the mean, which would draw rows with more to the middle
_BASIS_VALUES, _BASIS_ROWS = 2**20, 512  # the components come from so many values that are not 0
_POOL_ROWS, _POOL_ROWS_A_NEURON = 20_000, 25


def suits_wide_plan(settings: Settings, data: TrainingData, grid: Grid) -> bool:
    """Return whether a fit gains by the leading components, and may use them."""
    rows = data.rows
    automatic = settings.algorithm == "batch" and settings.n_epochs is None and not settings.growth
    wide = rows.n_features >= _WIDE_FEATURES and rows.count.active * rows.n_features >= _WIDE_CELLS
    of_squares = data.distance.form in (*SQUARED_FORMS, Form.CENTRED_CHORD) and rows.errors is None
    if not (automatic and wide and of_squares and isinstance(settings.init, str)):
        return False
    glance = sample_values(rows, _GLANCE_ROWS)
    # To project a full row costs as much as to search a small map for it.
    gains = grid.n_neurons > 2 * _COMPONENTS or _is_mostly_zeros(glance)
    return gains and bool(np.isnan(glance).mean() < _MOST_MISSING)


def _is_mostly_zeros(glance: Floats) -> bool:
    return 4 * int(np.count_nonzero(glance)) < glance.size


class LeadingSpace:
    """Orthonormal directions of the scaled rows that hold much of their variance."""

    def __init__(self, data: TrainingData) -> None:
        rng, rows, gain = np.random.default_rng(0), data.rows, data.distance.gain
        glance = sample_values(rows, _GLANCE_ROWS)
        per_row = np.count_nonzero(glance) / len(glance)
        sample = rows.sample(max(int(_BASIS_VALUES / (per_row + 16)), _BASIS_ROWS), rng)
        self.mean, spread = moments(sample, data.bounds)
        covariance_times = covariance_operator(sample, self.mean, gain)
        signs = 2.0 * rng.integers(2, size=(rows.n_features, _COMPONENTS), dtype=np.int8) - 1
        basis = torch.from_numpy(signs).to(rows.device)
        for _ in range(2):
            basis = _orthonormal(covariance_times(basis).mul_(gain[:, None]))
        # Directions are seen from the origin, so the way there has to be in the space.
        self._offset = torch.zeros_like(basis[0])
        if data.distance.directional:
            way, others = self.mean * gain, basis[:, 1:]
            beyond = way - others @ (way @ others)
            if beyond.norm() > 1e-6 * way.norm():
                basis[:, 0] = beyond / beyond.norm()
            self._offset = (self.mean * gain) @ basis
        self._vectors, self._gain = rows.agree_on(basis).mul_(gain[:, None]), gain
        self.variance = (spread * gain).square().sum().item()
        # Float32 is ample, but a sparse table and its dense copy would round differently.
        reach = ((self.mean.abs() + spread) * gain).norm().item()
        ordinary = (
            1e-6 * reach**2 < self.variance and 1e-12 < gain.max() < 1e12 and 1e-12 < reach < 1e12
        )
        self._singles = None
        if ordinary and rows.device == CPU and not _is_mostly_zeros(glance):
            self._singles = self._vectors.float(), self._offset - self.mean @ self._vectors

    def project(self, chunk: Chunk) -> Tensor:
        """Return the rows' coordinates."""
        if self._singles is None or chunk.gaps:
            return Centred(chunk, self.mean).times(self._vectors).add_(self._offset)
        vectors, offset = self._singles
        parts = chunk.values.split(max(CHUNK_CELLS // len(vectors), 64))
        return torch.cat([part.float() @ vectors for part in parts]) + offset

    def lift(self, points: Tensor) -> Tensor:
        """Return the features of the `points` that lie in the space."""
        squares = self._gain.square()
        back = self._vectors / squares.where(squares > 0, 1.0)[:, None]
        return torch.addmm(self.mean, points - self._offset, back.T)


def _orthonormal(vectors: Tensor) -> Tensor:
    """Return an orthonormal basis of the columns, weakest first; 0 for those that add nothing."""
    sizes, turns = torch.linalg.eigh(vectors.T @ vectors)
    factors = torch.where(sizes > 1e-13 * sizes[-1], sizes.rsqrt(), 0.0).nan_to_num_(0.0, 0.0)
    # The largest entry fixes each sign, which rounding would otherwise choose.
    factors *= turns.gather(0, turns.abs().argmax(dim=0, keepdim=True))[0].sign()
    basis: Tensor = vectors @ (turns * factors)
    return basis


class WideTrainer(BatchTrainer):
    """The batch rule's automatic plan, in a `LeadingSpace`."""

    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""
        rows, distance = self.data.rows, self.data.distance
        self._space = LeadingSpace(self.data)
        narrow, residual = self._narrow_data()
        self._inner = inner = BatchTrainer(self.settings, narrow, self.grid, Progress(False))
        self._choose_search(len(rows) * self.grid.n_neurons, 1)
        for record in inner.epochs(overview(self.settings, narrow)):
            # What lies outside the space adds to every distance.
            length = narrow.distance.as_length(
                principal.mean.new_tensor(record["quantization_error"])
            )
            yield record | {"quantization_error": distance.from_cost(length**2 + residual).item()}
        # Until the update, the mean stands in for every prototype.
        self.prototypes = self._space.mean.expand(self.grid.n_neurons, -1)
        self.sigma, self.chosen_sigma = inner.sigma, inner.chosen_sigma
        search = _ProjectedSearch(
            inner.search(self.grid, len(rows)), self._space, distance, self.prototypes
        )
        sums = neuron_sums(search, rows, advance=self.progress.advance)
        around = Neighborhood(self.grid, self.settings.kernel, self.sigma)
        spread = smooth(around, sums.values[:, :0], sums.hits[:, None])
        if spread.repels or not is_reached(spread.weights).all():
            self.stop()  # some neurons will keep their place, or move from it
        self._update(sums, self.sigma)
        del self._inner

    def stop(self) -> None:
        """Take over the narrow map as it is now."""
        if inner := getattr(self, "_inner", None):
            lifted = self._space.lift(inner.prototypes).clamp_(*self.data.bounds)
            self.prototypes, self.stage = self.data.distance.normalize(lifted), inner.stage
            self.sigma, self.chosen_sigma = inner.sigma, inner.chosen_sigma

    def _narrow_data(self) -> tuple[TrainingData, float]:
        """Return the coordinates of a sample, and the variance that they leave out."""
        rows = self.data.rows
        pool = rows.sample(max(_POOL_ROWS, _POOL_ROWS_A_NEURON * self.grid.n_neurons), self.rng)

        def coordinates(block: Rows) -> np.ndarray:
            parts = [
                part.cpu().numpy() for part in block.map(self._space.project, block.sparse_chunk)
            ]
            return np.concatenate([np.empty((0, _COMPONENTS)), *parts])

        points, weights = pool.concatenate(coordinates), pool.active_weights()  # type: ignore[arg-type]
        schema = Schema.unnamed(_COMPONENTS)
        kind: type[Distance] = Cosine if self.data.distance.directional else Euclidean
        table = TableRows(
            schema.as_features(points), rows.device, None if (weights == 1).all() else weights
        )
        data = apply_scaling(table, schema, kind(schema.scaling.to(rows.device)))
        return data, max(self._space.variance - points.var(axis=0).sum(), 0.0)


class _ProjectedSearch(Search):
    """Finds each row's winner in the narrow map, and adds up the row as it is."""

    takes_sparse = True

    def __init__(
        self, narrow: Search, space: LeadingSpace, distance: Distance, prototypes: Tensor
    ) -> None:
        super().__init__(narrow.grid, distance, prototypes, narrow.n_rows)
        self._space, self._narrow = space, narrow

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        points = Chunk(chunk.span, self._space.project(chunk), chunk.weights, False)
        distance = self._narrow.distance
        matches = self._narrow.match(
            points.prepared(distance.prepare_rows if distance.directional else None)
        )
        if (coverage := chunk.coverage(self.distance.scaling)) is not None:
            matches.best.masked_fill_(coverage == 0, -1)
        return matches

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        return self._narrow.sums(chunk, matches, gaps)
