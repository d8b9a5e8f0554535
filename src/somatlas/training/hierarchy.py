"""A tree of maps, after Rauber, Merkl and Dittenbach's growing hierarchical SOM (2002)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from somatlas.data.devices import CPU
from somatlas.data.parameters import Parameters
from somatlas.data.preparation import TrainingData, apply_scaling
from somatlas.data.rows import Chunk
from somatlas.data.statistics import Bounds
from somatlas.data.table_rows import TableRows
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.lengths import distance_table, points_by_distance
from somatlas.resources import own_threads
from somatlas.training.job import Job
from somatlas.training.loop import overview, prepare, train_from
from somatlas.training.principal import Principal
from somatlas.training.settings import Settings

Path = tuple[int, ...]  # a neuron at each level, from the top

_JUDGED_ROWS = 2000
_LEAST_GROUP = 5
_APART = 4.0  # deviations between two groups; the halves of a uniform spread are 3.5 apart


class Depth(NamedTuple):
    """Which neurons get a child map."""

    tau: float
    max_depth: int
    min_samples: int
    split_groups: bool

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Depth:
        """Check `params`."""
        read = Parameters(**params)
        limits = read.whole("max_depth", 1), read.whole("min_samples", 2)
        return cls(read.number("tau_depth", 1.0), *limits, read.flag("split_groups"))


def grow_tree(job: Job, depth: Depth) -> dict[Path, FittedMap]:
    """Return each map by the path of its parent neuron, depth first."""
    with own_threads(), torch.inference_mode():
        data, principal = prepare(job)
        root = train_from(job.settings, data, principal)
        allowed = depth.tau * _bulk_spread(data)
        return {(): root, **dict(_below((), root, data, job.settings, depth, allowed))}


def _below(
    path: Path,
    parent: FittedMap,
    data: TrainingData,
    settings: Settings,
    depth: Depth,
    allowed: float,
) -> Iterator[tuple[Path, FittedMap]]:
    if len(path) + 1 == depth.max_depth:
        return
    labels, device = parent.labels.copy(), data.rows.device
    if data.rows.weights is not None:  # gross outliers have a neuron, but no say
        labels[data.rows.weights == 0] = -1
    spreads = _spreads(data, labels, parent.row_means().to(device))
    prototypes = parent.prototypes(device)
    for neuron in np.flatnonzero(parent.stats.hits.numpy() >= depth.min_samples).tolist():
        varied = spreads[neuron] > allowed
        if not (varied or depth.split_groups):
            continue
        rows = _select(data, np.flatnonzero(parent.labels == neuron))
        own = apply_scaling(rows, data.schema, data.distance)
        # A feature that none of these rows has keeps the parent's value.
        unseen, point = own.bounds.empty, prototypes[neuron]
        own = replace(own, bounds=Bounds(*(point.where(unseen, limit) for limit in own.bounds)))
        principal = overview(settings, own)
        if not principal.deviations[0]:
            continue
        child = train_from(settings, own, _oriented(principal, parent, neuron))
        if child.stats.hits.count_nonzero() > 1 and (varied or _in_groups(own, child)):
            yield (*path, neuron), child
            yield from _below((*path, neuron), child, own, settings, depth, allowed)


def _select(data: TrainingData, index: Indices) -> TableRows:
    assert isinstance(data.rows, TableRows)  # a tree is fitted on one table
    return data.rows.select(index)


def _bulk_spread(data: TrainingData) -> float:
    """Return the sum of the rows' distances to their median, which no few outliers inflate."""
    sample = data.rows.sample(_JUDGED_ROWS, np.random.default_rng(0))
    values, distance = torch.from_numpy(sample.to_numpy()).double(), data.distance.to(CPU)
    distances = distance.measure(values, distance.normalize(values.nanmedian(dim=0).values))
    return distances.clamp(max=distances.quantile(0.99)).mean().item() * data.rows.count.mass


def _spreads(data: TrainingData, labels: Indices, centres: torch.Tensor) -> Floats:
    """Return the sum of the distances from each of `centres` to the rows that `labels` gives it."""

    def measure(chunk: Chunk) -> torch.Tensor:
        return data.distance.measure(chunk.values, centres[labels[chunk.span]], chunk.gaps)

    distances = data.rows.gather(measure).cpu().numpy()
    return np.bincount(labels + 1, distances, len(centres) + 1)[1:].astype(np.float64)


def _oriented(principal: Principal, parent: FittedMap, neuron: int) -> Principal:
    """Turn the principal plane, so that each side of a map on it faces the parent's neighbour."""
    steps, around = parent.grid.compass()
    present = around[neuron] >= 0
    gain = parent.schema.scaling.gain
    points, axes = (parent.prototypes() * gain).numpy(), (principal.axes.cpu() * gain).numpy()
    neighbours = around[neuron, present]
    if parent.distance.of_points:
        slopes = np.linalg.lstsq(steps[present], points[neighbours] - points[neuron])[0] @ axes.T
    else:
        slopes = np.linalg.lstsq(steps[present], _approaches(principal, parent, neighbours))[0]
    left, _, right = np.linalg.svd(slopes)
    return principal._replace(
        axes=torch.from_numpy(left @ right).to(principal.axes) @ principal.axes
    )


def _approaches(principal: Principal, parent: FittedMap, neighbours: Indices) -> Floats:
    """Return how much nearer to each of the `neighbours` a step along each principal axis leads."""
    axes, gain = principal.axes.cpu(), parent.schema.scaling.gain
    lengths = (axes * gain).norm(dim=1, keepdim=True).clamp(min=1e-300)
    steps = axes / lengths * float(principal.deviations[0]) / 10
    behind, ahead = (
        distance_table(
            parent.distance, principal.mean.cpu() + step, parent.prototypes()[neighbours]
        )
        for step in (-steps, steps)
    )
    return np.nan_to_num(behind**2 - ahead**2).T


def _in_groups(data: TrainingData, fitted: FittedMap) -> bool:
    """Return whether a gap parts some of a map's neurons from the rest.

    The least separate of the neurons' rows are merged, until one group is `_APART` from all others
    or nothing is left to merge.
    """
    index = (
        np.arange(len(data.rows)) if data.rows.weights is None else data.rows.weights.nonzero()[0]
    )
    index = index[:: len(index) // _JUDGED_ROWS + 1]
    labels, prototypes = fitted.labels[index], fitted.prototypes()
    values = torch.from_numpy(_select(data, index).to_numpy())
    values = torch.where(values.isnan(), prototypes[labels], values)
    if fitted.distance.of_points:
        points = ((values - prototypes[0]) * fitted.schema.scaling.gain).numpy()
    else:
        points = points_by_distance(fitted.distance, values)
    groups = {n: points[labels == n] for n in np.unique(labels).tolist()}
    apart = {pair: _separation(*map(groups.__getitem__, pair)) for pair in combinations(groups, 2)}
    while apart:
        for name, rows in groups.items():
            # Among many small groups, one stands out by chance.
            needed = _APART * (1 + (len(groups) > 2) / len(rows) ** 0.5)
            if all(value >= needed for pair, value in apart.items() if name in pair):
                return True
        kept, gone = min(apart, key=apart.__getitem__)
        groups[kept] = np.concatenate([groups[kept], groups.pop(gone)])
        apart = {
            pair: _separation(*map(groups.__getitem__, pair)) if kept in pair else value
            for pair, value in apart.items()
            if gone not in pair
        }
    return False


def _separation(rows: Floats, others: Floats) -> Any:
    """Return how many deviations lie between two groups, along the line between their means.

    A handful of rows is no group: it gets a value below 0, lowest for its nearest neighbour.
    """
    if min(len(rows), len(others)) < _LEAST_GROUP:
        return -1 / (np.linalg.norm(rows.mean(axis=0) - others.mean(axis=0)) + 1e-300)
    (ahead, spread), (behind, other) = _lead(rows, others), _lead(others, rows)
    return (ahead + behind) / (np.sqrt((spread + other) / (len(rows) + len(others) - 2)) + 1e-300)


def _lead(rows: Floats, others: Floats) -> tuple[float, float]:
    """Return how far `rows` lie from halfway to `others` on average, and their sum of squares.

    Each row is left out of the line that it is projected on, or in many dimensions any few rows
    would seem apart.
    """
    means, far = (rows.sum(axis=0) - rows) / (len(rows) - 1), others.mean(axis=0)
    lines = means - far
    lengths = np.linalg.norm(lines, axis=1).clip(min=1e-150)
    leads = np.einsum("ij,ij->i", rows - (means + far) / 2, lines) / lengths
    return leads.mean(), leads.var() * len(rows)
