"""The epochs of each rule, which `loop.train` runs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import scratch_cells
from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Chunk, Rows, spans
from somatlas.grid import Floats, Grid
from somatlas.history import Record, make_record
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Matches, NeuronSums, Search, error_sums, mean_errors
from somatlas.search.sweep import neuron_sums
from somatlas.training.heskes import HeskesSearch
from somatlas.training.initialization import initial_prototypes
from somatlas.training.last_width import LastWidth, is_small
from somatlas.training.online import OnlineRule
from somatlas.training.plan import Epoch, auto_epochs, auto_step_epochs, full_epochs, regrid
from somatlas.training.principal import Principal
from somatlas.training.progress import Progress
from somatlas.training.relocation import relocate
from somatlas.training.rules import batch_rule, minibatch_rule, update
from somatlas.training.settings import Settings
from somatlas.training.smoothing import Neighborhood


class Trainer(ABC):
    """Holds the prototypes while a rule moves them."""

    prototypes: Tensor
    sigma = math.nan  # of the latest epoch, like `rate`
    stopped_by: str | None = None
    rate: float | None = None
    chosen_sigma: float | None = None  # the last width, if the data chose it

    def __init__(
        self, settings: Settings, data: TrainingData, grid: Grid, progress: Progress
    ) -> None:
        self.settings, self.data, self.grid = settings, data, grid
        self.rng, self.progress = settings.generator(), progress
        self.stage = grid  # the grid that the prototypes are on for now
        self.schedule = settings.sigma_on(grid)

    @abstractmethod
    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""

    def stop(self) -> None:  # noqa: B027  most trainers always hold their prototypes
        """Make `prototypes` the map as it is now, when the epochs are broken off."""

    def search(self, grid: Grid, n_rows: int, heskes: bool = False) -> Search:
        """Move the prototypes to `grid`, and return a search of them for `n_rows`."""
        self._move_to(grid)
        if heskes:
            return HeskesSearch(
                self._search_class, grid, self.data.distance, self.prototypes, n_rows
            )
        return self._search_class(grid, self.data.distance, self.prototypes, n_rows)

    def _move_to(self, grid: Grid) -> None:
        if grid != self.stage:
            moved = regrid(self.prototypes, self.stage, grid).clamp_(*self.data.bounds)
            self.prototypes, self.stage = self.data.distance.normalize(moved), grid

    def _start(self, principal: Principal, pairs: int, searches: int) -> None:
        """Set the first prototypes, and choose the search."""
        self._choose_search(pairs, searches)
        self.prototypes = initial_prototypes(
            self.settings.init, self.stage, self.data, principal, self.rng
        )

    def _choose_search(self, pairs: int, searches: int) -> None:
        """Choose the search for the work ahead and the last pass."""
        settings, data = self.settings, self.data
        last_pass = len(data.rows) * self.grid.n_neurons
        self.progress.expect(pairs + last_pass)
        searched = last_pass + pairs if searches else last_pass  # the online rule has its own
        self._search_class = choose_search(
            settings.search_backend, data.distance, data.rows, searched, searches + 1
        )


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
        if settings.chooses_last_width and is_small(grid):
            widest = settings.sigma_on(grid).final
            self._last_width = LastWidth(grid, settings.kernel, self.data.distance, widest)
            last = self._last_width.sigma
        return auto_epochs(settings, grid, self.data.rows.n_counted, last)

    def _pairs(self, plan: list[Epoch]) -> int:
        """Return how many rows and neurons this process will compare."""
        rows = self.data.rows
        share = rows.local_share
        return sum(
            round(share * e.sample if e.sample else len(rows)) * e.grid.n_neurons for e in plan
        )

    def _run(self, plan: list[Epoch]) -> Iterator[Record]:
        rows = self.data.rows
        for epoch in plan:
            sample = rows if epoch.sample is None else rows.sample(epoch.sample, self.rng)
            if epoch.relocating:
                self._relocate()
            sums = yield from self._measure(epoch.grid, sample, epoch.heskes)
            sigma = self._settle(sums, sample) if epoch.settling else epoch.sigma
            self._update(sums, sigma, epoch.spacing)

    def _settle(self, sums: NeuronSums, sample: Rows) -> float:
        """Return the width that the data allows."""
        if self.chosen_sigma is None or sample is self.data.rows:
            counts = sample.n_counted, self.data.rows.n_counted
            self.chosen_sigma = self._last_width.follow(sums, self.prototypes, *counts)
        return self.chosen_sigma

    def _relocate(self) -> None:
        def search(prototypes: Tensor, n_rows: int) -> Search:
            return self._search_class(self.grid, self.data.distance, prototypes, n_rows)

        self._move_to(self.grid)
        moved = relocate(self.prototypes, self.grid, self.data, search)
        self.prototypes = self.data.rows.agree_on(moved)

    def _measure(
        self, grid: Grid, sample: Rows, heskes: bool = False
    ) -> Generator[Record, None, NeuronSums]:
        """Return the sums of a `sample` on `grid`, and yield their errors as a record."""
        rows, search = self.data.rows, self.search(grid, len(sample), heskes)
        sums = neuron_sums(search, sample, advance=self.progress.advance)
        if sample is not rows and sums.hits.count_nonzero() < 2:
            # Nearly all rows are alike. Such a sample would make every prototype the same.
            sample, sums = rows, neuron_sums(search, rows)
        if not math.isnan(self.sigma):  # the start has no record
            yield make_record(grid, sums.errors(), sample.count.active, self.sigma)
        return sums

    def _update(self, sums: NeuronSums, sigma: float, spacing: float = 1.0) -> None:
        self.sigma, data = sigma, self.data
        around = Neighborhood(self.stage, self.settings.kernel, sigma / spacing)
        self.prototypes = update(
            self.prototypes, sums, around, batch_rule, data.bounds, data.distance
        )


class StepTrainer(Trainer):
    """The minibatch and online rules. An epoch's errors are those that its rows met in passing."""

    def epochs(self, principal: Principal) -> Iterator[Record]:
        """Train, yielding the record of every epoch but the last."""
        settings, rows = self.settings, _counting_weights(self.data.rows)
        online = settings.algorithm == "online"
        batch = 1 if online else settings.batch_size
        n_epochs = settings.n_epochs or auto_step_epochs(self.grid, rows.count.active, batch)
        per_epoch = math.ceil(rows.count.active / batch)
        n_steps = n_epochs * per_epoch
        self._start(
            principal, n_epochs * rows.count.active * self.grid.n_neurons, 0 if online else n_steps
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
            self.prototypes = self.data.distance.normalize(self.prototypes.contiguous())
            if number + 1 < n_epochs:
                errors = mean_errors(sums)
                yield make_record(self.grid, errors, rows.count.active, self.sigma, self.rate)

    def _minibatches(
        self, prototypes: Tensor, chunk: Chunk, sigmas: Floats, rates: Floats
    ) -> tuple[Tensor, Matches]:
        distance, size = self.data.distance, self.settings.batch_size
        met = []
        for step, (sigma, rate) in enumerate(zip(sigmas.tolist(), rates.tolist(), strict=True)):
            span = slice(step * size, (step + 1) * size)
            weights = None if chunk.weights is None else chunk.weights[span]
            batch = Chunk(span, chunk.values[span], weights, chunk.gaps)
            search = self._search_class(self.grid, distance, distance.normalize(prototypes), size)
            met.append(search.match(batch, second=True))
            sums, rule = search.sums(batch, met[-1], chunk.gaps), partial(minibatch_rule, rate)
            around = Neighborhood(self.grid, self.settings.kernel, sigma)
            # The step rules normalise only when an epoch ends.
            prototypes = update(prototypes, sums, around, rule, self.data.bounds, distance=None)
        return prototypes, Matches(*(torch.cat(part) for part in zip(*met, strict=True)))


def _in_turn(rows: Rows, size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
    """Yield the rows of positive weight; an `rng` shuffles them, a stream's within each block."""
    for block in rows.blocks():
        ordered = block.active(rng)
        yield from map(ordered.read, spans(len(ordered), size))


def _counting_weights(rows: Rows) -> Rows:
    """Raise weights that average under 1, such as shares, which would stall a step rule."""
    if rows.weights is None:
        return rows
    return rows.changed(weights=rows.weights / min(rows.count.mass / rows.count.active, 1.0))
