"""The density of two clusters' rows along the line that best tells them apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlogy

from somatlas.analysis.clustering.cells import CellGraph
from somatlas.grid import Floats, Indices

_DEPTH = 0.9  # a valley is lower than this share of the peaks
_BLUR = 2.5  # times a cell's variance toward its neighbours: evenly spaced cells then add up flat
_TUBE_SHARE, _TUBE_ROWS = 0.3, 10
_HULL_SHARE = 0.9

# Rows are counted between any two edges. Those of a peak and its foot are in standard deviations
# from its mean. The others part the way between the peaks evenly.
_PEAK_EDGES = np.linspace(-1.5, 1.5, 7)
_PEAK_FROM, _PEAK_TO = np.triu_indices(len(_PEAK_EDGES), 2)
_EVEN_EDGES, _FOOT_EDGES = np.linspace(0, 1, 13), np.array([1.5, 2.5])
_VALLEY_FROM, _VALLEY_TO = np.triu_indices(len(_EVEN_EDGES) + 2 * len(_FOOT_EDGES), 1)
_SIDES = np.array([1.0, -1.0])  # which way the valley lies from each peak


class Dip(NamedTuple):
    """An interval that is emptier than one on each side of it."""

    score: float  # in standard errors
    depth: float  # its density, as a share of the lower peak's
    valley: int  # which interval
    peaks: Indices  # which interval on each side


class Profile:
    """Two sets of cells along Fisher's discriminant. Each cell's rows are a Gaussian there.

    `directness` is the cosine between that direction and the step from one mean to the other.
    `end_to_end` is the share of the sides' variance that lies along that step.
    """

    def __init__(self, graph: CellGraph, first: Indices, second: Indices) -> None:
        self._graph, self.cells = graph, np.concatenate([first, second])
        self._sides = np.arange(len(first)), np.arange(len(first), len(self.cells))
        side, counts = np.repeat([0, 1], [len(first), len(second)]), graph.counts[self.cells]
        self.sizes = np.bincount(side, counts)
        shares = (side == [[0], [1]]) * counts / self.sizes[:, None]  # of each side's rows
        self._centres = shares @ graph.means[self.cells]
        self._offsets = graph.means[self.cells] - self._centres[side]
        self._step = self._centres[1] - self._centres[0]
        # A small cluster has more say in the direction than its rows alone would give it.
        self._within = self._covariance(counts / np.sqrt(self.sizes)[side])
        direction = np.linalg.solve(self._within, self._step)
        self.direction: Floats = direction / (np.linalg.norm(direction) or 1)
        self._places, ends = graph.means @ self.direction, self._centres @ self.direction
        unit = self._step / (np.linalg.norm(self._step) or 1)
        self.directness = unit @ self.direction
        self.end_to_end = unit @ self._within @ unit / self._within.trace()
        self._finest = 1e-3 * (ends[1] - ends[0]) + 1e-150
        inside = shares @ self._variances(self.cells)
        along = shares @ np.square(self._offsets @ self.direction) + inside
        # The shape inside a cell is unknown. Two flat cells side by side would pass for two peaks.
        self._depth = _DEPTH - 0.4 * (inside.sum() / along.sum()) ** 2
        self._lay_out_intervals(ends, np.sqrt(along))

    def shares_below(self, cells: Indices) -> Floats:
        """Return the share of each cell's rows below each edge, as (edges, cells)."""
        edges = np.concatenate([self._valley_edges, self._peak_edges.ravel()])
        deviations = np.sqrt(self._variances(cells))
        shares: Floats = ndtr((edges[:, None] - self._places[cells]) / deviations)
        return shares

    def deepest_dip(self, below: Floats) -> Dip:
        """Return the clearest dip, given how many rows lie `below` each edge."""
        valleys, peaks = self._counts(below)
        widths = self._depth * self._peak_widths[..., None]
        scores = _excess(peaks[..., None], widths, valleys, self._valley_widths)
        scores[self._overlapping] = -np.inf
        lesser, greater = np.sort(scores.max(axis=1), axis=0)
        # Both sides must be higher. A clear one lends a little to the other.
        both = np.where(lesser > 0, (lesser + np.minimum(greater, 2 * lesser)) / 2, lesser)
        valley, lower_peak = int(both.argmax()), (peaks / self._peak_widths).max(axis=1).min()
        depth = valleys[valley] / self._valley_widths[valley] / (lower_peak + 1e-300)
        return Dip(float(both[valley]), depth, valley, scores[..., valley].argmax(axis=1))

    def score_again(self, dip: Dip, below: Floats) -> float:
        """Return the mean score of the same intervals for other rows."""
        valleys, peaks = self._counts(below)
        peak, valley = ([0, 1], dip.peaks), (valleys[dip.valley], self._valley_widths[dip.valley])
        return float(_excess(peaks[peak], self._peak_widths[peak], *valley).mean())

    def middle(self, dip: Dip) -> float:
        """Return the place of a dip along the direction."""
        return float(self._valley_edges[[_VALLEY_FROM[dip.valley], _VALLEY_TO[dip.valley]]].mean())

    def others_in_hull(self) -> Indices:
        """Return the other cells in an ellipsoid that holds most of both sides."""
        offsets = self._graph.means - self._centres.mean(axis=0)
        shape = self._within + np.outer(self._step, self._step) / 4
        radii = np.einsum("ij,ij->i", offsets @ np.linalg.inv(shape), offsets)
        inside = radii <= np.sort(radii[self.cells])[round(_HULL_SHARE * (len(self.cells) - 1))]
        inside[self.cells] = False
        return np.flatnonzero(inside)

    def tube(self, cells: Indices, contact: Floats) -> Floats:
        """Return the weight of `cells` in a tube through `contact` that holds part of each side."""
        graph = self._graph
        offsets = graph.means[cells] - contact
        offsets -= np.outer(offsets @ self.direction, self._step / (self._step @ self.direction))
        squares, radius = np.square(offsets).sum(axis=1), 1e-150
        for side in self._sides:
            order = side[squares[side].argsort()]
            totals = graph.counts[cells[order]].cumsum()
            needed = totals[:-1].searchsorted(max(_TUBE_SHARE * totals[-1], _TUBE_ROWS))
            radius = max(radius, squares[order[needed]])
        weights: Floats = np.exp(-((squares / (radius + graph.spreads[cells])).clip(max=30) ** 2))
        return weights

    def hollowness(self) -> float:
        """Return how far a side's mean lies from its cells, in steps between them; the greater."""
        greatest = 0.0
        for side in (side for side in self._sides if len(side) >= 3):
            norms, own = np.square(self._offsets[side]).sum(axis=1), self.cells[side]
            core = norms.argsort()[:8]
            steps = np.sort(self._graph.squares[np.ix_(own[core], own)], axis=1)[:, 1:3]
            greatest = max(greatest, norms[core[:2]].mean() / (steps.mean() + 1e-300))
        return float(np.sqrt(greatest))

    def _covariance(self, weights: Floats) -> Floats:
        """Return the covariance within the sides, made rounder the fewer rows it rests on."""
        weights, d = weights / weights.sum(), len(self._step)
        variances = weights @ self._graph.variances[self.cells]
        within: Floats = (self._offsets.T * weights) @ self._offsets + np.diag(variances)
        ridge = (1 / self.sizes.sum() + 1e-3 / d) * within.trace() + 1e-9 * self._step @ self._step
        within += (ridge + 1e-300) * np.eye(d)
        return within

    def _variances(self, cells: Indices) -> Floats:
        graph, places = self._graph, self._places
        steps = places[graph.neighbours[cells]] - places[cells, None]
        toward_neighbours = _BLUR * (graph.reaches[cells] * np.square(steps)).sum(axis=1)
        by_features = graph.variances[cells] @ np.square(self.direction)
        variances: Floats = np.maximum(toward_neighbours, by_features) + self._finest**2
        return variances

    def _lay_out_intervals(self, ends: Floats, deviations: Floats) -> None:
        low, high = ends + 0.3 * _SIDES * deviations
        self.has_room = high > low
        feet = ends[:, None] + np.outer(_SIDES * deviations, _FOOT_EDGES)
        edges = np.sort(np.concatenate([low + (high - low) * _EVEN_EDGES, *feet])).clip(low, high)
        peaks = ends[:, None] + np.outer(deviations, _PEAK_EDGES)
        self._valley_edges, self._peak_edges = edges, peaks
        self._valley_widths = edges[_VALLEY_TO] - edges[_VALLEY_FROM] + 1e-9 * self._finest
        self._peak_widths = peaks[:, _PEAK_TO] - peaks[:, _PEAK_FROM]
        overlaps = (
            peaks[0, _PEAK_TO, None] - edges[_VALLEY_FROM],
            edges[_VALLEY_TO] - peaks[1, _PEAK_FROM, None],
        )
        self._overlapping = np.stack(overlaps) > 0.21 * deviations[:, None, None]

    def _counts(self, below: Floats) -> tuple[Floats, Floats]:
        valley, peaks = np.split(below, [len(self._valley_edges)])
        peaks = peaks.reshape(2, -1)
        in_valleys = (valley[_VALLEY_TO] - valley[_VALLEY_FROM]).clip(min=0)
        return in_valleys, (peaks[:, _PEAK_TO] - peaks[:, _PEAK_FROM]).clip(min=0)


def _excess(count: Floats, width: Floats, other: Floats, other_width: Floats) -> Floats:
    """Return by how many standard errors one interval is denser than another.

    This is the signed root of the likelihood ratio statistic of two Poisson rates.
    """
    common = (count + other + 1e-12) / (width + other_width)
    gain = xlogy(count, count / width) + xlogy(other, other / other_width)
    gain -= (count + other) * np.log(common)
    scores: Floats = np.copysign(np.sqrt(2 * gain.clip(min=0)), count - common * width)
    return scores
