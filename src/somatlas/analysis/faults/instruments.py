"""Instruments that have stopped reporting, or that repeat one value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Floats, Indices

FAULT_NAMES = np.array(["", "dead", "frozen"])
_DEAD, _FROZEN = 1, 2
_SHORTEST_RUN = 8
_USUAL, _MARGIN = 0.995, 3  # a run is a fault at 3 times the length that 99.5% of rows stay under
_LASTING_SHARE = 0.1  # a column with a run this much of the history may hold still for ever
_MOST_MISSING = 2 / 3


def run_lengths(rows: Floats, before: Indices | int = 1) -> Indices:
    """Return for how many rows each cell's value, or its gap, has lasted.

    `before` is that count for the first row.
    """
    same = (rows[1:] == rows[:-1]) | (np.isnan(rows[1:]) & np.isnan(rows[:-1]))
    number = np.arange(len(rows))[:, None]
    starts = np.empty(rows.shape, np.int64)
    starts[0], starts[1:] = 1 - before, np.where(same, np.iinfo(np.int64).min, number[1:])
    lengths: Indices = number + 1 - np.maximum.accumulate(starts, axis=0)
    return lengths


class Habits(NamedTuple):
    """What each mode's history makes a fault."""

    dead_after: Floats  # (modes, d): the length of a gap
    frozen_after: Floats  # (modes, d): the length of a run of one value
    most_gaps: Floats  # (modes,): a row with more has lost its instruments at once

    @classmethod
    def learn(cls, rows: Floats, modes: Indices, n_modes: int) -> Habits:
        """Learn from consecutive `rows`. Those of mode -1 do not count."""
        lengths, missing = run_lengths(rows), np.isnan(rows)
        dead, frozen, most = [], [], []
        for mode in range(n_modes):
            own, gaps = lengths[modes == mode], missing[modes == mode]
            dead.append(_too_long(own * gaps))
            frozen.append(_too_long(own * ~gaps))
            usual = np.quantile(gaps.sum(axis=1), _USUAL, method="higher")
            most.append(max(usual + _MOST_MISSING * (rows.shape[1] - usual), 1))
        return cls(np.array(dead), np.array(frozen), np.array(most, np.float64))

    def faults(self, rows: Floats, lengths: Indices, modes: Indices) -> NDArray[np.int8]:
        """Return each cell's place in `FAULT_NAMES`."""
        missing, dead_after = np.isnan(rows), self.dead_after[modes]
        at_once = (missing.sum(axis=1) > self.most_gaps[modes])[:, None] & np.isfinite(dead_after)
        faults = np.zeros(rows.shape, np.int8)
        faults[missing & (at_once | (lengths >= dead_after))] = _DEAD
        faults[~missing & (lengths >= self.frozen_after[modes])] = _FROZEN
        return faults


def _too_long(lengths: Indices) -> Floats:
    usual = np.quantile(lengths, _USUAL, axis=0, method="higher")
    lasting = usual > max(_LASTING_SHARE * len(lengths), 1)
    return np.where(lasting, np.inf, np.maximum(_MARGIN * usual, _SHORTEST_RUN))
