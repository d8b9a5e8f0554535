"""The epochs of each rule, which `loop.train` runs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import scratch_cells
from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk, Rows
from somatlas.grid import Floats, Grid
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Matches, Search, Tally, error_sums, mean_errors
from somatlas.search.sweep import tally_rows
from somatlas.training.heskes import HeskesSearch
from somatlas.training.initialization import initial_prototypes
from somatlas.training.last_width import LastWidth, is_small
from somatlas.training.online import OnlineRule
from somatlas.training.plan import Epoch, auto_epochs, auto_step_epochs, full_epochs, regrid
from somatlas.training.principal import Principal
from somatlas.training.progress import Progress
from somatlas.training.relocation import relocate
from somatlas.training.rules import batch_update, minibatch_update
from somatlas.training.settings import Settings
from somatlas.training.smoothing import smooth
from somatlas.training.trained import Record, make_record


class Trainer(ABC):
    """Holds the prototypes while a rule moves them."""

    prototypes: Tensor
    sigma = math.nan  # of the latest epoch, like `rate`
    outcome: str | None = None
    rate: float | None = None
    chosen_sigma: float | None = None  # the last width, if the data chose it

    def __init__(
        self,
        settings: Settings,
        data: TrainingData,
        grid: Grid,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.settings, self.data, self.grid = settings, data, grid
        self.rng, self.progress = rng, progress
        self.stage = grid  # the grid that the prototypes are on for now
        self.schedule = settings.sigma_on(grid)

    @abstractmethod
    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""

    def search(self, grid: Grid, n_rows: int, heskes: bool = False) -> Search:
        """Move the prototypes to `grid`, and return a search of them for `n_rows`."""
        self._move_to(grid)
        if heskes:
            return HeskesSearch(self._search_class, grid, self.data.metric, self.prototypes, n_rows)
        return self._search_class(grid, self.data.metric, self.prototypes, n_rows)

    def _move_to(self, grid: Grid) -> None:
        if grid != self.stage:
            moved = regrid(self.prototypes, self.stage, grid).clamp_(*self.data.bounds)
            self.prototypes, self.stage = self.data.metric.normalize(moved), grid

    def _start(self, principal: Principal, pairs: int, searches: int) -> None:
        """Set the first prototypes, and choose the search for the work ahead and the last pass."""
        settings, data = self.settings, self.data
        last_pass = len(data.rows) * self.grid.n_neurons
        self.progress.expect(pairs + last_pass)
        work = last_pass + pairs * bool(searches), searches + 1
        self._search_class = data.rows.team.each(
            lambda: choose_search(settings.search_backend, data.metric, data.rows, *work)
        )
        self.prototypes = initial_prototypes(settings.init, self.stage, data, principal, self.rng)


class BatchTrainer(Trainer):
    """Kohonen's batch map. Each epoch's search measures the map that the epoch before left."""

    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""
        if self.settings.n_epochs is None:
            plan = self._auto_plan()
        else:
            plan = full_epochs(self.grid, self.schedule, self.settings.n_epochs)
        self.stage = plan[0].grid
        self._start(principal, self._pairs(plan), len(plan))
        yield from self._run(plan)

    def _auto_plan(self) -> list[Epoch]:
        settings, grid, last = self.settings, self.grid, None
        if settings.settles and is_small(grid):
            widest = settings.sigma_on(grid).final
            self._last_width = LastWidth(grid, settings.kernel, self.data.metric, widest)
            last = self._last_width.sigma
        return auto_epochs(settings, grid, self.data.rows.n_counted, last)

    def _pairs(self, plan: list[Epoch]) -> int:
        """Return how many rows and neurons this process will compare."""
        rows = self.data.rows
        share = rows.own.mass / rows.mass
        return sum(
            round(share * e.sample if e.sample else len(rows)) * e.grid.n_neurons for e in plan
        )

    def _run(self, plan: list[Epoch]) -> Iterator[Record]:
        rows = self.data.rows
        for epoch in plan:
            sample = rows if epoch.sample is None else rows.sample(epoch.sample, self.rng)
            if epoch.relocating:
                self._relocate()
            tally = yield from self._measure(epoch.grid, sample, epoch.heskes)
            sigma = self._settle(tally, sample) if epoch.settling else epoch.sigma
            self._update(tally, sigma, epoch.spacing)

    def _settle(self, tally: Tally, sample: Rows) -> float:
        """Return the width that the data allows."""
        if self.chosen_sigma is None or sample is self.data.rows:
            counts = sample.n_counted, self.data.rows.n_counted
            self.chosen_sigma = self._last_width.follow(tally, self.prototypes, *counts)
        return self.chosen_sigma

    def _relocate(self) -> None:
        def search(prototypes: Tensor, n_rows: int) -> Search:
            return self._search_class(self.grid, self.data.metric, prototypes, n_rows)

        self._move_to(self.grid)
        moved = relocate(self.prototypes, self.grid, self.data, search)
        self.prototypes = self.data.rows.team.lead(moved)

    def _measure(
        self, grid: Grid, sample: Rows, heskes: bool = False
    ) -> Generator[Record, None, Tally]:
        """Return the sums of a `sample` on `grid`, and yield their errors as a record."""
        rows, search = self.data.rows, self.search(grid, len(sample), heskes)
        tally = tally_rows(search, sample, advance=self.progress.advance)
        if sample is not rows and tally.hits.count_nonzero() < 2:
            # Nearly all rows are alike. Such a sample would make every prototype the same.
            sample, tally = rows, tally_rows(search, rows)
        if not math.isnan(self.sigma):  # the start has no record
            yield make_record(grid, tally.errors(), sample.n_active, self.sigma)
        return tally

    def _update(self, tally: Tally, sigma: float, spacing: float = 1.0) -> None:
        self.sigma, data = sigma, self.data
        pull = smooth(
            self.stage, self.settings.kernel, sigma / spacing, tally.totals, tally.n_features
        )
        self.prototypes = data.metric.normalize(batch_update(self.prototypes, pull, data.bounds))


class StepTrainer(Trainer):
    """The minibatch and online rules. An epoch's errors are those that its rows met in passing."""

    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""
        settings, rows = self.settings, _counting_weights(self.data.rows)
        online = settings.algorithm == "online"
        batch = 1 if online else settings.batch_size
        n_epochs = settings.n_epochs or auto_step_epochs(self.grid, rows.n_active, batch)
        per_epoch = math.ceil(rows.n_active / batch)
        n_steps = n_epochs * per_epoch
        self._start(
            principal, n_epochs * rows.n_active * self.grid.n_neurons, 0 if online else n_steps
        )
        rule = OnlineRule(self.grid, settings.kernel, self.data, n_steps) if online else None
        size = batch * max(scratch_cells(rows.device) // rows.n_features // batch, 1)
        size = min(size, rule.chunk_size) if rule else size
        for number in range(n_epochs):
            sums, done = self.prototypes.new_zeros(3), 0
            for chunk in _in_turn(rows, size, self.rng if settings.shuffle else None):
                times = (
                    number * per_epoch + np.arange(done, done + len(chunk.values), batch) / batch
                )
                done += len(chunk.values)
                sigmas, rates = self.schedule(times, n_steps), settings.rate(times, n_steps)
                self.prototypes, matches = (rule or self._minibatches)(
                    self.prototypes, chunk, sigmas, rates
                )
                sums += error_sums(self.grid, chunk, matches)
                self.sigma, self.rate = float(sigmas[-1]), float(rates[-1])
                self.progress.advance(len(chunk.values) * self.grid.n_neurons)
            self.prototypes = self.data.metric.normalize(self.prototypes.contiguous())
            if number + 1 < n_epochs:
                errors = mean_errors(sums)
                yield make_record(self.grid, errors, rows.n_active, self.sigma, self.rate)

    def _minibatches(
        self, prototypes: Tensor, chunk: Chunk, sigmas: Floats, rates: Floats
    ) -> tuple[Tensor, Matches]:
        rows, metric, size = self.data.rows, self.data.metric, self.settings.batch_size
        met = []
        for step, (sigma, rate) in enumerate(zip(sigmas.tolist(), rates.tolist(), strict=True)):
            span = slice(step * size, (step + 1) * size)
            weights = None if chunk.weights is None else chunk.weights[span]
            batch = Chunk(span, chunk.values[span], weights, chunk.gaps)
            search = self._search_class(self.grid, metric, metric.normalize(prototypes), size)
            met.append(search.match(batch, second=True))
            tally = Tally(search.tally(batch, met[-1], chunk.gaps), rows.n_features)
            pull = smooth(self.grid, self.settings.kernel, sigma, tally.totals, rows.n_features)
            prototypes = minibatch_update(prototypes, pull, self.data.bounds, rate)
        return prototypes, Matches(*(torch.cat(part) for part in zip(*met, strict=True)))


def _in_turn(rows: Rows, size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
    """Yield the rows of positive weight; an `rng` shuffles them, a stream's within each block."""
    for part in rows.parts():
        ordered = part.active(rng)
        yield from map(ordered.read, ordered.spans(size))


def _counting_weights(rows: Rows) -> Rows:
    """Raise weights that average under 1, such as shares, which would stall a step rule."""
    if rows.weights is None:
        return rows
    return replace(rows, weights=rows.weights / min(rows.mass / rows.n_active, 1.0), known=None)
