"""A map that starts tiny, and adds rows and columns for as long as that is needed and pays."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from somatlas.data.rows import Rows
from somatlas.distances import Distance
from somatlas.grid import Floats, Grid, shared_grid
from somatlas.history import Record
from somatlas.search.contract import NeuronSums
from somatlas.search.sweep import neuron_sums
from somatlas.training.principal import Principal
from somatlas.training.settings import Growth
from somatlas.training.trainers import BatchTrainer

_FACTOR = 1.5  # of neurons, in each round
_ORDERING = 1.5  # the sigma that precedes growth, in final widths
_FINISHING = 2.2  # the widest sigma at the last size, likewise
_FEW_ROWS = 64  # too few to hold any out


class _Round(NamedTuple):
    """A size that has been tried."""

    grid: Grid
    prototypes: Tensor
    sigma: float
    sampled: bool
    error: float  # the QE of rows that its last update did not see, as a share of one neuron's


class GrowingTrainer(BatchTrainer):
    """The batch rule: two epochs at each size, and the narrow end of a full plan at the last.

    The two run on different samples. An update replaces the prototypes by means of its own rows,
    so the second sample measures the map as new rows would, and shows when it begins to overfit.

    The map grows on square cells: four hexagons form a rhombus, which would lie askew in the data.
    """

    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""
        rows = self.data.rows
        self.stage = shared_grid(self.grid.shape)
        last = yield from self._grow(principal)
        self.stage, self.prototypes = last.grid, last.prototypes
        self.grid = shared_grid(last.grid.shape, self.grid.topology)
        plan = self._auto_plan()
        widest = _FINISHING * self.settings.sigma_on(self.grid).final
        narrow = (epoch for epoch in plan if epoch.sigma <= widest)
        plan = [epoch._replace(grid=self.grid, spacing=1.0) for epoch in narrow]
        if not last.sampled:
            plan = [epoch._replace(sample=None, heskes=False) for epoch in plan]
        self.progress.expect(self._pairs(plan) + len(rows) * self.grid.n_neurons)
        yield from self._run(plan)

    def _grow(self, principal: Principal) -> Generator[Record, None, _Round]:
        growth, grid = self.settings.growth, self.stage
        rows, distance = self.data.rows, self.data.distance
        assert growth is not None
        most = min(growth.max_neurons, rows.n_counted // 2)
        self._start(principal, 4 * min(len(rows), _sample_size(most)) * most, searches=30)
        self.progress.total = 0  # unknown until growth ends
        centre = distance.normalize(principal.mean[None])
        spacing = math.sqrt(shared_grid((1, 1), self.grid.topology).period[1])  # by a cell's area

        @cache
        def samples(count: int | None) -> tuple[Rows, Rows, float]:
            """Return rows to learn from, rows to judge by, and their QE on one neuron."""
            learned, judged = rows.two_samples(count, self.rng) if count else (rows, rows)
            search = self._search_class(shared_grid((1, 1)), distance, centre, len(judged))
            return learned, judged, neuron_sums(search, judged).errors()[0] or 1.0

        sampling = rows.n_counted > _FEW_ROWS
        # Under a narrow kernel a new neuron lands between clusters, and takes epochs to find rows.
        settles_slowly = (self.settings.sigma_final or 1) < 0.5
        rounds: list[_Round] = []
        while True:
            self.grid = shared_grid(grid.shape, self.grid.topology)  # for a callback that stops
            count = min(_sample_size(grid.n_neurons), rows.n_counted // 2)
            learned, judged, spread = samples(count if sampling else None)
            sigma = self.settings.sigma_on(grid).final
            for _ in range(3 if not rounds or settles_slowly else 1):
                self._update((yield from self._measure(grid, learned)), sigma, spacing)
            sums = yield from self._measure(grid, judged)
            error = sums.errors()[0] / spread
            overall = error
            if error <= growth.tau and sampling:
                whole = neuron_sums(self.search(grid, len(rows)), rows)
                overall = whole.errors()[0] / samples(None)[2]
                if overall > _FACTOR * growth.tau:  # a few far rows decide it, which samples miss
                    sampling, sums, error, rounds = False, whole, overall, []
            rounds.append(_Round(grid, self.prototypes, sigma, sampling, error))
            larger = _larger(grid, _stretch(grid, distance, sums), most)
            verdict = *_stop(growth, rounds, overall <= growth.tau, larger == grid), larger
            self.stopped_by, kept, grid = rows.agree(lambda: verdict)  # noqa: B023
            if self.stopped_by:
                return rounds[kept]
            self._update(sums, _ORDERING * sigma, spacing)


def _sample_size(n_neurons: int) -> int:
    """Return 10 to 40 rows a neuron, in few steps, since errors on the same rows compare best."""
    return int(512 * 4 ** max(math.ceil(math.log(max(n_neurons, 1) / 48, 4)), 0))


def _stop(growth: Growth, rounds: list[_Round], enough: bool, full: bool) -> tuple[str | None, int]:
    """Return the parameter that ends the growth, if any, and which round to keep."""
    last = rounds[-1]
    for back in (2, 1) if full else (2,):  # on clustered rows, one round alone can fail by chance
        # A tiny map has a narrower kernel, which would make the next size look no better.
        if len(rounds) > back and (before := rounds[-1 - back]).sigma == last.sigma:
            steps = math.log(last.grid.n_neurons / before.grid.n_neurons, _FACTOR)
            if steps > 0.5 and last.error > before.error * (1 - growth.min_gain) ** steps:
                return "min_gain", -1 - back
    return "tau" if enough else "max_neurons" if full else None, -1


def _stretch(grid: Grid, distance: Distance, sums: NeuronSums) -> float:
    """Return how much further apart the map's rows lie in the data than its columns do.

    That is measured between the means of neighbours' rows. The kernel draws the prototypes of a
    narrow map's rows together, which would make it ever narrower.
    """
    means = (sums.values / sums.weights).reshape(*grid.shape, -1)
    hits = sums.hits.cpu().numpy().reshape(grid.shape)

    def spacing(means: Tensor, counts: Floats) -> Any:
        weights = np.minimum(counts[1:], counts[:-1])
        distances = _lengths(distance, means[1:], means[:-1])
        # A geometric mean, which one far outlier cannot carry off.
        return np.exp(np.nansum(weights * np.log(distances)) / weights.sum())

    with np.errstate(all="ignore"):
        ratio = spacing(means, hits) / spacing(means.swapaxes(0, 1), hits.T)
    return 1.0 if np.isnan(ratio) else float(ratio)


def _lengths(distance: Distance, means: Tensor, others: Tensor) -> Any:
    """Return how far each of the `means` is from its counterpart. An empty neuron's is NaN."""
    if distance.of_points:
        ends = [(each * distance.scaling.gain).cpu().numpy() for each in (means, others)]
        return np.sqrt(np.nansum(np.square(ends[0] - ends[1]), axis=2))
    known = ~(means + others).isnan().any(dim=2)
    lengths = means.new_full(known.shape, np.nan)
    if known.any():
        lengths[known] = distance.as_length(distance.measure(means[known], others[known], False))
    return lengths.cpu().numpy()


def _larger(grid: Grid, stretch: float, most: int) -> Grid:
    """Return the next grid, which evens the `stretch` out; `grid` itself if there is no room."""
    rows, cols = grid.shape
    factor = max(min(_FACTOR, most / grid.n_neurons), 1)
    taller = min(max(math.sqrt(factor * stretch), 1), factor)
    wanted = rows * taller, cols * factor / taller
    near = product(*((math.floor(side), math.ceil(side)) for side in wanted))
    shapes = [(r, c) for r, c in near if r >= rows and c >= cols and rows * cols < r * c <= most]
    best = min(
        shapes,
        key=lambda s: abs(math.log(s[0] / wanted[0])) + abs(math.log(s[1] / wanted[1])),
        default=grid.shape,
    )
    return shared_grid(best)
