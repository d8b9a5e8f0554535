"""Fitting a map from scratch, and blending new rows into one."""

from __future__ import annotations

import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from somatlas.data.devices import CPU
from somatlas.data.gross_outliers import FEWEST_ROWS
from somatlas.data.preparation import TrainingData, apply_scaling, learn_scaling
from somatlas.data.rows import Rows
from somatlas.data.spreads import FAR_APART, column_spreads, imbalance
from somatlas.data.statistics import sample_values
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Grid, Indices, shared_grid
from somatlas.history import Record, make_history, make_record
from somatlas.neuron_stats import NeuronStats
from somatlas.resources import own_threads
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Search
from somatlas.search.sweep import neuron_sums, sums_and_scatter
from somatlas.training.growth import GrowingTrainer
from somatlas.training.initialization import auto_neurons, auto_shape
from somatlas.training.job import Job, require_room
from somatlas.training.overview import overview as overview
from somatlas.training.principal import Principal
from somatlas.training.progress import Progress
from somatlas.training.rules import blend_rule, update
from somatlas.training.settings import Settings
from somatlas.training.smoothing import Neighborhood, smooth
from somatlas.training.trainers import BatchTrainer, StepTrainer
from somatlas.training.wide import WideTrainer, suits_wide_plan

_AUTO_CELLS = 4e7  # the most values in a codebook of automatic size
_LONGEST_HISTORY = 10_000  # a stream may call partial_fit without end
_DROWNING = 2 * FAR_APART  # a bare array may well be points in a space


class ScaleWarning(UserWarning):
    """Some columns' units are so large that others have no say in the map."""


def train(job: Job) -> FittedMap:
    """Fit a map from scratch."""
    # Inference mode spares the many small operations their autograd bookkeeping.
    with own_threads(), torch.inference_mode():
        return train_from(job.settings, *prepare(job))


def prepare(job: Job) -> tuple[TrainingData, Principal]:
    """Check, scale and summarise the rows."""
    settings, schema, rows = job
    data = learn_scaling(rows, schema, settings.distance, settings.scale, settings.drops_outliers)
    principal = overview(settings, data)
    _warn_of_scale(settings, data, principal)
    return data, principal


def train_from(settings: Settings, data: TrainingData, principal: Principal) -> FittedMap:
    """Fit a map to rows that have been prepared and summarised."""
    rows = data.rows
    grid = settings.grid or rows.agree(lambda: _auto_grid(settings, rows, principal))
    rule = BatchTrainer if settings.algorithm == "batch" else StepTrainer
    with closing(Progress(settings.verbose)) as progress:
        rule = WideTrainer if suits_wide_plan(settings, data, grid) else rule
        trainer = (GrowingTrainer if settings.growth else rule)(settings, data, grid, progress)
        records: list[Record] = []
        stopped = False
        for record in trainer.epochs(principal):
            if stopped := _report(settings, record):
                trainer.stop()
                break  # the final map's own record takes this one's place
            records.append(record)
        trainer.prototypes, grid = rows.agree_on(trainer.prototypes), trainer.grid
        search = trainer.search(grid, len(rows))
        stats, labels, errors = _label(search, data, progress)
    records.append(make_record(grid, errors, rows.count.active, trainer.sigma, trainer.rate))
    if not stopped:
        _report(settings, records[-1])
    return FittedMap(
        grid,
        data.schema,
        data.distance.with_scaling(data.schema.scaling),
        _as_codebook(search.prototypes, grid, data),
        stats.to(CPU),
        labels,
        make_history(records),
        data.gross_outliers,
        data.fences,
        in_order=rows.table.in_order(),
        sigma_final=trainer.chosen_sigma,
        stopped_by=trainer.stopped_by or ("callback" if stopped else None),
    )


@own_threads()
def blend(job: Job, old: FittedMap, forgetting: float) -> FittedMap:
    """Blend new rows into a map at its final width, against the weight that it has gathered."""
    (settings, schema, rows), grid = job, old.grid
    distance, prototypes = old.distance.to(rows.device), old.prototypes(rows.device)
    drop_outliers = settings.drops_outliers and old.stats.hits.sum().item() >= FEWEST_ROWS
    data = apply_scaling(rows, schema, distance, drop_outliers, old.stats.bounds)
    rows, stats = data.rows, old.stats.to(rows.device).faded(1 - forgetting)
    old = replace(old, gross_outliers=data.gross_outliers, fences=data.fences)
    old = replace(old, in_order=rows.table.in_order())
    sigma = settings.sigma_on(grid, old.sigma_final).per_epoch(1).item()
    around = Neighborhood(grid, settings.kernel, sigma)
    with closing(Progress(settings.verbose)) as progress:
        progress.expect(2 * len(rows) * grid.n_neurons)
        search_class = choose_search(settings.search_backend, distance, rows, progress.total, 2)
        search = search_class(grid, distance, prototypes, len(rows))
        if not rows.count.active:
            return replace(old, labels=_label(search, data, progress)[1])
        sums = neuron_sums(search, rows, advance=progress.advance)
        gathered = smooth(around, stats.values[:, :0], stats.weights).magnitudes
        rule = partial(blend_rule, gathered, sums.hits.sum().item() / rows.count.active)
        moved = update(prototypes, sums, around, rule, stats.bounds.union(data.bounds), distance)
        new, labels, errors = _label(search_class(grid, distance, moved, len(rows)), data, progress)
    record = make_record(grid, errors, rows.count.active, sigma)
    _report(settings, record)
    history = {
        key: np.concatenate([past, [record.get(key, np.nan)]])[-max(len(past), _LONGEST_HISTORY) :]
        for key, past in old.history.items()
    }
    stats = (stats + new).to(CPU)
    codebook = _as_codebook(moved, grid, data)
    return replace(old, codebook=codebook, stats=stats, labels=labels, history=history)


def _as_codebook(prototypes: torch.Tensor, grid: Grid, data: TrainingData) -> Floats:
    """Return prepared prototypes in the user's units, as a (rows, cols, features) array."""
    encoding, distance, typical = data.schema.encoding, data.distance, None
    if distance.directional and (encoding.levels or encoding.floors):
        # Levels and logarithms mean nothing at unit length, so prototypes get a typical row's.
        sample = torch.from_numpy(sample_values(data.rows.raw(), 256)).to(prototypes)
        sample = sample.where(~sample.isnan(), sample.nanmean(dim=0).nan_to_num_(0.0))
        typical = sample[
            distance.scaling.length(sample - distance.scaling.origin).median(0).indices
        ]
    features = distance.restore_codebook(prototypes, typical).contiguous().cpu().numpy()
    return encoding.to_units(features).reshape(*grid.shape, -1)


def _report(settings: Settings, record: Record) -> bool:
    """Give the callback a record, and return whether it asks to stop."""
    if settings.callback is None:
        return False
    with torch.inference_mode(False):
        return bool(settings.callback(dict(record)))


def _label(
    search: Search, data: TrainingData, progress: Progress
) -> tuple[NeuronStats, Indices, tuple[float, float]]:
    """Return what a map keeps of its rows, their neurons, and its two errors."""
    rows = data.rows
    labels = torch.empty(len(rows), dtype=torch.int64, device=rows.home)
    sums, scatter = sums_and_scatter(search, rows, labels, progress.advance)
    if rows.hide is not None:  # a row's neuron is that of all its values
        neuron_sums(search, rows.changed(hide=None), labels)
    neurons, counts = labels.cpu().numpy(), None
    if rows.count.mass != rows.count.active:
        counts = _count_rows(rows, neurons, search.grid.n_neurons)
    stats = NeuronStats(sums.values, sums.weights, sums.hits, data.bounds, scatter, counts)
    if not data.distance.of_points:
        stats = replace(stats, distances=sums.distances)
    if rows.errors is not None or data.distance.aligns:
        stats = stats.by_rows()
    return stats, neurons, sums.errors()


def _count_rows(rows: Rows, neurons: Indices, n_neurons: int) -> torch.Tensor:
    """Return how many rows of positive weight each neuron has."""
    active = neurons if rows.weights is None else neurons[rows.weights > 0]
    own = torch.from_numpy(np.bincount(active + 1, minlength=n_neurons + 1)[1:])
    return rows.total([[own.to(rows.device, torch.float64)]], [(n_neurons,)])[0]


def _warn_of_scale(settings: Settings, data: TrainingData, principal: Principal) -> None:
    """Warn where "auto" has left the rows as given, and some columns drown others."""
    if settings.scale != "auto" or data.schema.scale is not None or data.rows.errors is not None:
        return
    if not (data.distance.scaled_by_default or data.distance.directional):
        return
    gain = data.distance.gain.cpu().numpy()
    if imbalance(principal.spread.cpu().numpy() * gain).ratio <= _DROWNING:  # known already
        return
    spreads = column_spreads(data.rows, data.bounds)
    found = min(imbalance(spreads * (gain > 0)), imbalance(spreads * gain))
    owners = data.schema.encoding.owners
    if found.ratio > _DROWNING and owners[found.widest] != owners[found.narrow]:
        name = data.rows.table.column_name
        warnings.warn(
            f"The spread of {name(found.widest)} is {found.ratio:,.0f} times that of "
            f"{name(found.narrow)}, which will have next to no say in the map. Use "
            'SOM(scale="standard"), also as an estimator\'s som, or scale=None if the columns '
            "share a unit.",
            ScaleWarning,
            stacklevel=5,
        )


def _auto_grid(settings: Settings, rows: Rows, principal: Principal) -> Grid:
    neurons = auto_neurons(rows.count.active, settings.sized_for_clusters, bool(rows.gaps))
    neurons = min(neurons, max(_AUTO_CELLS / rows.n_features, 16))
    shape = auto_shape(neurons, principal, settings.topology, settings.pbc)
    return require_room(shared_grid(shape, settings.topology, settings.pbc), rows)
