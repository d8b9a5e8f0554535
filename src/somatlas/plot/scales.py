"""The range of a colour scale, chosen so that the bulk of the rows can be told apart.

The core is the shortest interval that holds most of the rows, and the bulk is what lies near it.
The scale covers every value, unless the bulk would then get less than half of the colours.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from somatlas.data.logarithms import floor_of, is_strongly_skewed
from somatlas.grid import Floats

_SAMPLE = 1000
_CORE = (
    0.675  # more than two of three equal groups, and less than a plant that runs 70% of the time
)
_REACH = 1.5  # widths of the core, on each side of it. For normal data that is 4 deviations
_TAIL, _MARGIN = 0.01, 0.05  # the bulk's range is that without its tails, plus a margin
_LEAST_SHARE = 0.5  # of the colours, for the bulk
_LEAST_SPREAD = 0.05  # of the bulk's range, for its middle half
_LEAST_RATIO = 5  # of the ends of a logarithmic scale


class Scale(NamedTuple):
    """A colour scale's ends, and whether any values lie beyond them.

    The `low` end of a logarithmic scale is positive, so zeros lie below it.
    """

    low: float
    high: float
    logarithmic: bool
    clips_low: bool
    clips_high: bool


def scale_of(values: Any, hits: Any, log: bool = False) -> Scale:
    """Return the colour scale for a value in each neuron.

    Parameters
    ----------
    values : array
        A value for each neuron; NaN or masked for none.
    hits : array
        Each neuron's number of rows. If no neuron with a value has any, all count equally.
    log : bool, default=False
        Whether the values are known to suit logarithms. Strongly skewed ones get them anyway.

    Returns
    -------
    Scale
    """
    values = np.ma.filled(np.ma.ravel(values).astype(np.float64), np.nan)
    known = np.isfinite(values)
    if not known.any():
        return Scale(0.0, 1.0, False, False, False)
    values = values[known]
    rows = _as_rows(values, np.ravel(hits)[known])
    least, most = float(values.min()), float(values.max())
    if most > 0 and (log or is_strongly_skewed(rows)):
        floor = least if least > 0 else floor_of(rows if rows[-1] > 0 else values)
        ends = _ends(np.log(rows.clip(min=floor)), np.log(floor), np.log(most))
        low = floor if ends[0] <= np.log(floor) else float(np.exp(ends[0]))
        high = most if ends[1] >= np.log(most) else float(np.exp(ends[1]))
        if high >= _LEAST_RATIO * low:  # over a shorter range, logarithms change little
            return Scale(low, high, True, least < low, most > high)
    low, high = _ends(rows, least, most)
    return Scale(low, high, False, least < low, most > high)


def _as_rows(values: Floats, hits: Any) -> Floats:
    """Return an even, sorted sample of the rows, each with its neuron's value."""
    order = values.argsort()
    totals = np.cumsum(hits[order] if hits.any() else np.ones(len(values)), dtype=np.float64)
    rows: Floats = values[order][
        totals.searchsorted((np.arange(_SAMPLE) + 0.5) / _SAMPLE * totals[-1])
    ]
    return rows


def _ends(rows: Floats, least: float, most: float) -> tuple[float, float]:
    """Return the range of the bulk of the sorted `rows`, or else that of all the values."""
    count = round(_CORE * len(rows))
    first = (rows[count:] - rows[:-count]).argmin()
    reach = _REACH * (rows[first + count] - rows[first])
    fences = rows[first] - reach, rows[first + count] + reach
    bulk = rows[(rows >= fences[0]) & (rows <= fences[1])]
    low, lower, upper, high = np.quantile(bulk, [_TAIL, 0.25, 0.75, 1 - _TAIL], method="nearest")
    has_room = high - low >= _LEAST_SHARE * (most - least)
    # Where most rows share one value, as in a flag, the others are all that there is to see.
    is_flat = upper - lower <= _LEAST_SPREAD * (high - low)
    if has_room or is_flat:
        return least, most
    margin = _MARGIN * (high - low)
    return (
        least if least >= fences[0] else max(float(low - margin), least),
        most if most <= fences[1] else min(float(high + margin), most),
    )
