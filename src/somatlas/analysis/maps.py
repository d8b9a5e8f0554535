"""Per-neuron summaries of rows. Each function returns a row for every neuron."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.stats import rankdata
from torch import Tensor

from somatlas.data.devices import as_tensor, scratch_cells
from somatlas.data.frames import listed
from somatlas.data.parameters import Parameters
from somatlas.data.stream import read_in_order
from somatlas.data.table import Table
from somatlas.data.targets import as_array, read_labels, read_targets
from somatlas.distances import Distance
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Grid, Indices
from somatlas.resources import own_threads, require_memory

KINDS = ("distance", "hit", "component", "classification", "metric", "score", "rank")
REDUCTIONS = ("mean", "std", "median", "min", "max")
_MOST_DENSE_NEURONS = 2500
_OPTIONS: dict[str, dict[str, Any]] = {
    "hit": {"groups": None},
    "component": {"feature": None, "level": None},
    "metric": {"reduction": "mean"},
    "rank": {"by": "mean"},
}


@own_threads()
def build_map(fitted: FittedMap, kind: str, X: Any, y: Any, **options: Any) -> Any:
    """Return a value for each neuron, in the shape of the grid; see `SOM.build_map`."""
    grid, defaults = fitted.grid, _OPTIONS.get(Parameters(kind=kind).choice("kind", KINDS), {})
    if unknown := sorted(options.keys() - defaults.keys()):
        raise TypeError(f"The {kind!r} map takes no option {unknown[0]!r}.")
    options = defaults | options
    values: Any
    if kind == "component":
        values = component(fitted, **options)
    elif kind == "distance":
        steps = neighbor_distances(fitted.distance, fitted.prototypes(), grid.adjacent)
        values = steps.nanmean(dim=1).numpy()
    else:
        labels = fitted.neurons_of(X, with_y=options.get("groups", y) is not None)
        values = summarise(grid, kind, labels, y, **options)
    values = values.reshape(*grid.shape, *values.shape[1:])
    if np.ma.isMaskedArray(values):  # labels
        return values
    return Table(getattr(X, "source", None), values).result(torch.from_numpy(values))


def category_of(fitted: FittedMap, feature: Any) -> int | None:
    """Return the column that `feature` names, if that holds categories other than a flag."""
    encoding = fitted.schema.encoding
    for column, levels in encoding.levels.items():
        if feature == encoding.column_names[column] and not levels.is_flag:
            return column
    return None


def component(fitted: FittedMap, feature: Any, level: Any = None) -> Any:
    """Return each prototype's value of a `feature`; of a category, its level or one's share."""
    encoding, codebook = fitted.schema.encoding, fitted.codebook.reshape(fitted.grid.n_neurons, -1)
    if (column := category_of(fitted, feature)) is None:
        if level is not None:
            raise ValueError(f"level= is for a column of categories, which {feature!r} is not.")
        return codebook[:, fitted.schema.index(feature)].copy()
    levels = encoding.levels[column]
    if level is None:
        codes = encoding.to_columns(codebook)[:, column].astype(np.int64)
        return np.ma.array(np.fromiter(levels.values, object)[codes], mask=False)
    if levels.ordered:
        raise ValueError(
            f"{feature!r} is ordered, so a prototype holds its mean rank. For the share of one "
            f'level, use build_map("metric", X, X[{feature!r}] == {level!r}).'
        )
    if level not in levels.values:
        raise ValueError(f"{feature!r} has no level {level!r}. It has {listed(levels.values)}.")
    shares = codebook[:, encoding.features_of(column)].clip(min=0)  # cosine stretches them
    return shares[:, levels.values.index(level)] / shares.sum(axis=1).clip(min=1e-300)


def transitions(fitted: FittedMap, X: Any, lag: int) -> Any:
    """Return how often a row on each neuron is followed by one on each other, `lag` rows later."""
    lag, n_neurons = Parameters(lag=lag).whole("lag", 1), fitted.grid.n_neurons
    if X is None:
        labels = fitted.ordered_labels("moves in time", "Pass X")
    else:
        labels = as_array(fitted.predict(read_in_order(X, "moves in time")))
    if not len(labels):
        raise ValueError("This map has seen no rows. Pass X.")
    moves = np.stack([labels[:-lag], labels[lag:]])
    moves = moves[:, (moves >= 0).all(axis=0)]
    counts = csr_array((np.ones(moves.shape[1], np.int64), tuple(moves)), (n_neurons,) * 2)
    return counts.toarray() if n_neurons <= _MOST_DENSE_NEURONS else counts


def summarise(grid: Grid, kind: str, labels: Indices, y: Any = None, **options: Any) -> Any:
    """Return the map of this `kind` of the rows whose neurons are `labels`."""
    require_rows(kind, labels, y)
    if kind == "hit":
        if (groups := options.get("groups")) is None:
            return hits(labels, grid.n_neurons)
        names, codes = read_labels(groups, len(labels), "groups")
        require_memory(16 * grid.n_neurons * len(names), f"{len(names):,} groups", "Use fewer.")
        return class_counts(grid, labels, codes, len(names))[0].astype(np.int64).toarray()
    if kind == "classification":
        classes, codes = read_labels(y, len(labels))
        winners = majority(grid, labels, codes, len(classes))
        names = np.append(classes, np.zeros(1, classes.dtype))
        return np.ma.array(names[winners], mask=winners < 0)
    summary: Any = {"metric": reduce_target, "score": score_target, "rank": rank_target}[kind]
    of_column = partial(summary, labels, n_neurons=grid.n_neurons, **options)
    return np.apply_along_axis(of_column, 0, read_targets(y, len(labels)))


def require_rows(kind: str, labels: Indices, y: Any) -> None:
    """Refuse a map of this `kind` if it lacks its rows or their targets."""
    if not len(labels):
        raise ValueError(f"This map has seen no rows. Pass X for the {kind!r} map.")
    if y is None and kind != "hit":
        raise ValueError(
            f"The {kind!r} map needs y, a value for each row: build_map({kind!r}, X, y)."
        )


def hits(labels: Indices, n_neurons: int) -> Indices:
    """Return the number of rows on each neuron."""
    return np.bincount(labels + 1, minlength=n_neurons + 1)[1:]


def reduce_target(labels: Indices, target: Floats, n_neurons: int, reduction: str) -> Floats:
    """Return a statistic of each neuron's targets, leaving out the missing ones."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {REDUCTIONS}, got {reduction!r}.")
    known = (labels >= 0) & ~np.isnan(target)
    labels, target = labels[known], target[known]
    counts = hits(labels, n_neurons)
    result = np.full(n_neurons, np.nan)
    if reduction in ("min", "max"):
        (np.fmin if reduction == "min" else np.fmax).at(result, labels, target)
    elif reduction == "median":
        by_value = target.argsort()
        ordered = target[by_value[group_order(labels[by_value], n_neurons)]]
        filled = counts > 0
        first, size = (counts.cumsum() - counts)[filled], counts[filled]
        result[filled] = (ordered[first + (size - 1) // 2] + ordered[first + size // 2]) / 2
    else:
        np.divide(np.bincount(labels, target, n_neurons), counts, out=result, where=counts > 0)
        if reduction == "std":
            squares = np.bincount(labels, np.square(target - result[labels]), n_neurons)
            result = np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))
    return result


def score_target(labels: Indices, target: Floats, n_neurons: int) -> Floats:
    """Return ``std / sqrt(n) * ln(N / n)`` of each neuron's n targets among N."""
    counts = hits(labels[~np.isnan(target)], n_neurons)
    size = np.where(counts > 1, counts, np.nan)
    spread = reduce_target(labels, target, n_neurons, "std")
    score: Floats = spread / np.sqrt(size) * np.log(counts.sum() / size)
    return score


def rank_target(labels: Indices, target: Floats, n_neurons: int, by: str) -> Floats:
    """Return each neuron's place by a statistic of its targets; equal values share the lower."""
    if by not in REDUCTIONS:
        raise ValueError(f"by must be one of {REDUCTIONS}, got {by!r}.")
    values = reduce_target(labels, target, n_neurons, by)
    known = ~np.isnan(values)
    values[known] = rankdata(values[known], method="min")
    return values


def class_counts(grid: Grid, labels: Indices, codes: Indices, n_classes: int) -> tuple[Any, Any]:
    """Return sparse (neurons, classes) counts of each neuron's rows, and of its neighbours'."""
    known = (labels >= 0) & (codes >= 0)
    cells = (labels[known], codes[known])
    counts = csr_array((np.ones(len(cells[0])), cells), shape=(grid.n_neurons, max(n_classes, 1)))
    return counts, adjacency(grid) @ counts


def majority(grid: Grid, labels: Indices, codes: Indices, n_classes: int) -> Indices:
    """Return each neuron's commonest class, or -1. Its neighbours, then the order, break a tie."""
    counts, around = class_counts(grid, labels, codes, n_classes)
    # Under one vote in all, and only for the classes that the neuron has.
    votes = counts + around.multiply(counts > 0) / (around.max() + 1)
    return np.where(np.diff(counts.indptr) > 0, votes.argmax(axis=1), -1).astype(np.int64)


def neighbor_distances(distance: Distance, prototypes: Tensor, neighbors: Indices) -> Tensor:
    """Return the distance from each prototype to each of its `neighbors`, NaN for padding."""
    index = as_tensor(neighbors, prototypes.device)
    step = max(
        scratch_cells(prototypes.device) // (prototypes.shape[1] * max(index.shape[1], 1)), 1
    )
    parts = [
        distance.measure(own[:, None], prototypes[others], gaps=False)
        for own, others in zip(prototypes.split(step), index.split(step), strict=True)
    ]
    return torch.cat(parts).masked_fill_(index < 0, torch.nan)


def adjacency(grid: Grid, lengths: Floats | None = None) -> Any:
    """Return the sparse graph of neighbours, with `lengths` laid out like ``grid.adjacent``."""
    neuron, side = np.nonzero(grid.adjacent >= 0)
    edges = np.ones(len(neuron)) if lengths is None else lengths[neuron, side]
    return csr_array((edges, (neuron, grid.adjacent[neuron, side])), shape=(grid.n_neurons,) * 2)


def group_order(labels: Indices, n_neurons: int) -> Indices:
    """Return the stable order of rows by label, which a narrow type makes a radix sort."""
    return (labels + 1).astype(np.min_scalar_type(n_neurons)).argsort(kind="stable")
