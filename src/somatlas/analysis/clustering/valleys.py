"""Whether a valley in the density parts two clusters.

Their rows are projected on the line that best tells them apart. If they are one cloud, the
projection has one peak. The evidence for two is how many standard errors the density between
them lies below that on either side, less what a search for such a place would find by chance.
`docs/definitions.md` gives the steps and their reasons.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from somatlas.analysis.clustering.cells import CellGraph
from somatlas.analysis.clustering.profiles import Profile
from somatlas.grid import Floats, Indices

_FEWEST_ROWS = 3  # in a cluster
_ZOOM, _SMALLEST_WINDOW = 3, 10
_MOST_EVIDENCE = 12  # rows that a full cell counts for: where they lie inside it is only estimated
_NO_EVIDENCE, _HOPELESS, _CERTAIN = -9.0, -2.0, 3.0
_TUBE_EVIDENCE = 1.5
_NECK = 0.5  # a valley under this share of the peaks needs less and less support from the tube
_EMPTY = 0.05  # a valley under this share of the peaks is a gap, whatever the shape of its sides


class Valley(NamedTuple):
    """What parts two clusters. Positive `evidence` says that it is real."""

    evidence: float
    direction: Floats | None = None  # if a plane parts the whole clusters, toward the second
    position: float = 0.0  # of that plane


def find_valley(graph: CellGraph, first: Indices, second: Indices) -> Valley:
    """Return the clearest valley between two sets of cells.

    No plane may part curved clusters, so ever smaller windows round their contact are tried too.
    """
    smaller, larger = sorted(graph.counts[side].sum() for side in (first, second))
    if smaller < _FEWEST_ROWS:
        return Valley(_NO_EVIDENCE)
    between = graph.affinity[np.ix_(first, second)]
    contact = _contact(graph, first, second, between)
    from_contact, middle = graph.squares[contact].sum(axis=0), graph.means[contact].mean(axis=0)
    sides = [side[from_contact[side].argsort()] for side in (first, second)]
    touching = between.sum() / graph.volumes[np.concatenate(sides)].mean()
    best, window = Valley(_NO_EVIDENCE), larger
    while True:
        a, b = (
            side[: max(graph.counts[side].cumsum().searchsorted(window) + 1, 3)] for side in sides
        )
        chance = _chance(graph.n_rows, smaller, larger, window, touching)
        found = _valley_in_window(graph, a, b, middle, chance)
        if found.evidence > best.evidence:
            best = found if window == larger else Valley(found.evidence)
        window /= _ZOOM
        too_small = window < max(_SMALLEST_WINDOW, 2 * graph.means.shape[1])
        if best.evidence > _CERTAIN or too_small or max(len(a), len(b)) <= 3:
            return best


def _chance(n_rows: float, smaller: float, larger: float, window: float, touching: float) -> float:
    """Return the standard errors that a valley may show in one cloud, by the luck of the search.

    The best of m tries grows as the root of log m. The tries are the places for such a cluster in
    the table, and for the window in the cluster. Few rows are easier to fit a line to. Clusters
    that are `touching` less than one cell does its neighbours have some evidence already. The
    factors are set so that noise is one cloud in over 95% of draws.
    """
    tries = 1.8 * _root_log(n_rows / smaller) + 0.5 * _root_log(larger / window)
    return 1 + tries + 3 / math.sqrt(smaller + larger) + 0.3 * math.log(min(max(touching, 0.01), 1))


def _root_log(tries: float) -> float:
    return math.sqrt(math.log(max(tries, 1)))


def _contact(graph: CellGraph, first: Indices, second: Indices, between: Floats) -> Indices:
    """Return the two touching cells that lie in the middle of the border."""
    links = np.flatnonzero(between)
    if not len(links):
        links = graph.squares[np.ix_(first, second)].argmin()[None]
    links = links[np.argsort(-between.flat[links])[:32]]
    ends = np.stack([first[links // len(second)], second[links % len(second)]], axis=1)
    middles, weights = graph.means[ends].mean(axis=1), between.flat[links]
    remoteness = np.linalg.norm(middles[:, None] - middles, axis=2) @ weights
    contact: Indices = ends[np.where(weights >= 0.1 * weights[0], remoteness, np.inf).argmin()]
    return contact


def _valley_in_window(
    graph: CellGraph, first: Indices, second: Indices, contact: Floats, chance: float
) -> Valley:
    profile = Profile(graph, first, second)
    if not profile.has_room:
        return Valley(_NO_EVIDENCE)
    # Rows along a line are parted by any one gap between them, so chance parts them more easily.
    # Seen aslant, the slightest bend in it looks like a valley.
    tries = _root_log(graph.n_rows / profile.sizes.min())
    chance += profile.end_to_end**4 * (0.5 * tries + 4 * (1 - profile.directness**2))
    per_cell = (profile.sizes / [len(first), len(second)]).min()
    counts, cells = graph.counts / math.hypot(1, per_cell / _MOST_EVIDENCE), profile.cells
    below = profile.shares_below(cells)
    dip = profile.deepest_dip(below @ counts[cells])
    if dip.score - chance < _HOPELESS:
        return Valley(dip.score - chance)
    # Two pieces of a larger cloud may have a waist, which the rows of other pieces fill.
    if len(others := profile.others_in_hull()):
        cells, below = np.r_[cells, others], np.hstack([below, profile.shares_below(others)])
        dip = profile.deepest_dip(below @ counts[cells])
    # A bend or a branch projects as a peak. A branch lies outside a thin tube through the contact,
    # and a bent side is hollow.
    in_tube = profile.score_again(dip, below @ (counts[cells] * profile.tube(cells, contact)))
    neck = profile.directness**4 * max(math.log(_NECK / max(dip.depth, 0.02)), 0)
    support = 2 * (in_tube - _TUBE_EVIDENCE) + 5 * neck
    if dip.depth > _EMPTY:
        support = min(support, 9) - 20 * math.log(max(profile.hollowness(), 1))
    return Valley(min(dip.score - chance, support), profile.direction, profile.middle(dip))
