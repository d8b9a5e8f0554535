"""Fitting a map from scratch, and blending new rows into one."""

from __future__ import annotations

import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from somatlas.data.gross_outliers import FEWEST_ROWS
from somatlas.data.preparation import TrainingData, apply_metric, learn_metric
from somatlas.data.rows import Rows
from somatlas.data.spreads import FAR_APART, column_spreads, imbalance
from somatlas.grid import Grid, Indices, shared_grid
from somatlas.resources import require_memory
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Search, Tally
from somatlas.search.sweep import tally_rows
from somatlas.training.growth import GrowingTrainer
from somatlas.training.initialization import auto_shape
from somatlas.training.plan import SAMPLE_FROM_ROWS
from somatlas.training.principal import EXACT_FEATURES, Principal, principal_components
from somatlas.training.progress import Progress
from somatlas.training.rules import blend_update
from somatlas.training.settings import Settings
from somatlas.training.smoothing import smooth
from somatlas.training.trained import Memory, Record, Trained, make_history, make_record
from somatlas.training.trainers import BatchTrainer, StepTrainer

_OVERVIEW_ROWS = 512, 2048  # enough to place a start that the first epoch smooths over anyway
_LONGEST_HISTORY = 10_000  # a stream may call partial_fit without end
_DROWNING = 2 * FAR_APART  # a bare array may well be points in a space


class ScaleWarning(UserWarning):
    """Some columns' units are so large that others have no say in the map."""


def train(settings: Settings, rows: Rows) -> Trained:
    """Fit a map to `rows`."""
    # Inference mode spares the many small operations their autograd bookkeeping.
    with torch.inference_mode():
        return train_from(settings, *prepare(settings, rows))


def prepare(settings: Settings, rows: Rows) -> tuple[TrainingData, Principal]:
    """Check, scale and summarise `rows`."""
    if settings.grid is not None:
        _require_room(settings.grid, rows)
    data = learn_metric(
        rows, settings.metric, settings.scale, settings.feature_weights, settings.guarded
    )
    principal = overview(settings, data)
    _warn_of_scale(settings, data, principal)
    return data, principal


def train_from(settings: Settings, data: TrainingData, principal: Principal) -> Trained:
    """Fit a map to rows that have been prepared and summarised."""
    rows, team = data.rows, data.rows.team
    rng = team.share(settings.generator)[0]
    polled = any(team.share(lambda: settings.callback is not None))
    grid = settings.grid or _auto_grid(settings, data, principal)
    rule = BatchTrainer if settings.algorithm == "batch" else StepTrainer
    with closing(Progress(not team.rank and settings.verbose)) as progress:
        trainer = (GrowingTrainer if settings.growth else rule)(settings, data, grid, rng, progress)
        records: list[Record] = []
        stopped = False
        for record in trainer.epochs(principal):
            if stopped := polled and any(team.share(partial(_report, settings, record))):
                break  # the final map's own record takes this one's place
            records.append(record)
        trainer.prototypes, grid = team.lead(trainer.prototypes), trainer.grid
        search = trainer.search(grid, len(rows))
        tally, labels = _label(search, rows, progress)
    records.append(make_record(grid, tally.errors(), rows.n_active, trainer.sigma, trainer.rate))
    if not stopped:
        _report(settings, records[-1])
    memory, history = Memory.of(tally, data.bounds), make_history(records)
    outcome = trainer.outcome or ("callback" if stopped else None)
    return Trained(
        grid,
        data.metric,
        search.prototypes,
        memory,
        labels,
        history,
        outcome=outcome,
        scale=data.scale,
        gross_outliers=data.gross_outliers,
        sigma_final=trainer.chosen_sigma,
    )


def blend(settings: Settings, old: Trained, rows: Rows, forgetting: float) -> Trained:
    """Blend `rows` into a map at its final width, against the weight that it has gathered."""
    grid, kernel = old.grid, settings.kernel
    guarded = settings.guarded and old.memory.hits.sum().item() >= FEWEST_ROWS
    data = apply_metric(rows, old.metric.to(rows.device), guarded, old.memory.bounds)
    rows, metric, bounds = data.rows, data.metric, data.bounds
    old = replace(old, gross_outliers=data.gross_outliers)
    memory = old.memory.to(rows.device).faded(1 - forgetting)
    prototypes = old.prototypes.to(rows.device)
    sigma = settings.sigma_on(grid, old.sigma_final).per_epoch(1).item()
    with closing(Progress(settings.verbose)) as progress:
        progress.expect(2 * len(rows) * grid.n_neurons)
        search_class = choose_search(settings.search_backend, metric, rows, progress.total, 2)
        search = search_class(grid, metric, prototypes, len(rows))
        if not rows.n_active:
            return replace(old, labels=_label(search, rows, progress)[1])
        tally = tally_rows(search, rows, advance=progress.advance)
        pull = smooth(grid, kernel, sigma, tally.totals, rows.n_features)
        gathered = smooth(grid, kernel, sigma, memory.weights, 0).size
        row_weight = tally.hits.sum().item() / rows.n_active
        moved = blend_update(prototypes, pull, memory.bounds.union(bounds), gathered, row_weight)
        prototypes = metric.normalize(moved)
        tally, labels = _label(search_class(grid, metric, prototypes, len(rows)), rows, progress)
    record = make_record(grid, tally.errors(), rows.n_active, sigma)
    _report(settings, record)
    history = {
        key: np.concatenate([past, [record.get(key, np.nan)]])[-max(len(past), _LONGEST_HISTORY) :]
        for key, past in old.history.items()
    }
    memory += Memory.of(tally, bounds)
    return replace(
        old, metric=metric, prototypes=prototypes, memory=memory, labels=labels, history=history
    )


def _report(settings: Settings, record: Record) -> bool:
    """Give the callback a record, and return whether it asks to stop."""
    if settings.callback is None:
        return False
    with torch.inference_mode(False):
        return bool(settings.callback(dict(record)))


def _label(search: Search, rows: Rows, progress: Progress) -> tuple[Tally, Indices]:
    labels = torch.empty(len(rows), dtype=torch.int64, device=rows.home)
    tally = tally_rows(search, rows, labels, progress.advance)
    if rows.hide is not None:  # a row's neuron is that of all its values
        tally_rows(search, replace(rows, hide=None), labels)
    return tally, labels.cpu().numpy()


def overview(settings: Settings, data: TrainingData) -> Principal:
    """Summarise the data."""
    rows = data.rows
    starts_by_pca = isinstance(settings.init, str) and settings.init == "pca"
    exact = settings.n_epochs is not None and starts_by_pca and rows.n_features <= EXACT_FEATURES
    if not exact and rows.n_counted > SAMPLE_FROM_ROWS:
        count = min(max(rows.n_counted // 8, _OVERVIEW_ROWS[0]), _OVERVIEW_ROWS[1])
        rows = rows.sample(count, np.random.default_rng(0))
    principal = principal_components(data, rows)
    if rows is not data.rows and not principal.deviations[0]:  # it missed the few rows that differ
        return principal_components(data, data.rows)
    return principal


def _warn_of_scale(settings: Settings, data: TrainingData, principal: Principal) -> None:
    """Warn where "auto" has left the rows as given, and some columns drown others."""
    if settings.scale != "auto" or data.scale is not None:
        return
    gain = data.metric.gain.cpu().numpy()
    if imbalance(principal.spread.cpu().numpy() * gain).ratio <= _DROWNING:  # known already
        return
    spreads = column_spreads(data.rows, data.bounds)
    found = min(imbalance(spreads * (gain > 0)), imbalance(spreads * gain))
    if found.ratio > _DROWNING:
        name = data.rows.table.column_name
        warnings.warn(
            f"The spread of {name(found.widest)} is {found.ratio:,.0f} times that of "
            f"{name(found.narrow)}, which will have next to no say in the map. Use "
            'SOM(scale="standard"), also as an estimator\'s som, or scale=None if the columns '
            "share a unit.",
            ScaleWarning,
            stacklevel=5,
        )


def _auto_grid(settings: Settings, data: TrainingData, principal: Principal) -> Grid:
    shape = auto_shape(data.rows.n_active, principal, settings.topology, settings.pbc)
    shape = data.rows.team.share(lambda: shape)[0]
    grid = shared_grid(shape, settings.topology, settings.pbc)
    _require_room(grid, data.rows)
    return grid


def _require_room(grid: Grid, rows: Rows) -> None:
    copies = 24 if grid.hexagonal else 16  # sums in flight, their smoothing, the search's layout
    rows.team.each(
        lambda: require_memory(
            8 * grid.n_neurons * (copies * rows.n_features + 64),
            f"A map of shape {grid.shape} with {rows.n_features:,} features",
            "Choose a smaller shape, or fewer features.",
        )
    )
