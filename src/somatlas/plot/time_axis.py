"""Where rows lie in time, and how they are drawn there, however many they are."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any

import matplotlib as mpl
import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from somatlas.data.targets import as_array
from somatlas.grid import Floats, Indices
from somatlas.plot import canvas
from somatlas.plot.fonts import as_typed

_WIDTH = 10.0  # inches
_MOST_STRETCHES = 500  # each is then still two pixels wide
_RASTER_FROM = 5000  # rows; more make a vector file slow to open
_GAP_STEPS = 5  # a pause of more than so many usual steps is a gap


@dataclass(frozen=True)
class TimeAxis:
    """The rows that have a time, in its order, with their places `x` on the axis."""

    rows: Indices
    x: Floats
    label: str
    dated: bool
    zone: Any = None

    @classmethod
    def of(cls, source: Any, count: int, time: Any) -> TimeAxis:
        """Return the axis of a table's `count` rows: by `time`, its index of dates, or number."""
        time = time_index(source) if time is None else time
        if time is None:
            return cls(np.arange(count), np.arange(count, dtype=float), "Row", dated=False)
        x, dated = _read_times(time, count)
        rows = np.flatnonzero(np.isfinite(x))
        if not len(rows):
            raise ValueError("time has no values: it is missing in every row.")
        rows = rows[x[rows].argsort(kind="stable")]
        kind, name = getattr(time, "dtype", None), getattr(time, "name", None)
        zone = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
        label = ("" if dated else "Time") if name in (None, "") else str(name)
        return cls(rows, x[rows], label, dated, zone)

    def only(self, kept: NDArray[np.bool_]) -> TimeAxis:
        """Return the axis of the rows of the table that are `kept`."""
        return replace(self, rows=self.rows[kept[self.rows]], x=self.x[kept[self.rows]])

    @property
    def step(self) -> float:
        """The usual time from a row to the next."""
        steps = np.diff(self.x)
        return float(np.median(steps[steps > 0])) if steps.any() else 1.0

    def after_gaps(self) -> Indices:
        """Return the places of the rows that follow a pause which is long enough to see."""
        longest = max(_GAP_STEPS * self.step, np.ptp(self.x) / _MOST_STRETCHES)
        return np.flatnonzero(np.diff(self.x) > longest) + 1

    def line(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the points of a line through each row's value, broken at the gaps."""
        gaps = self.after_gaps()
        return np.insert(self.x, gaps, self.x[gaps]), np.insert(values[self.rows], gaps, np.nan)

    def stretches(self) -> tuple[Floats, Indices]:
        """Return the edges of short stretches of time, and the stretch of each row.

        A gap is a stretch without rows.
        """
        gaps, size = self.after_gaps(), -(-len(self.x) // _MOST_STRETCHES)
        starts = np.r_[self.x[::size], self.x[gaps]]
        ends = np.r_[self.x[gaps - 1], self.x[-1]] + self.step
        edges = np.unique(np.r_[starts, ends])
        return edges, edges.searchsorted(self.x, side="right") - 1

    def panel(self, ax: Any, height: float) -> Axes:
        """Return the user's Axes, or wide new ones, with this axis along the bottom."""
        axes = canvas.panels(ax, 1, (_WIDTH, height))[0]
        if self.dated:
            axes.xaxis_date(self.zone)
            ticks = mdates.AutoDateLocator(self.zone)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(ticks)
            axes.xaxis.set_major_formatter(mdates.ConciseDateFormatter(ticks, self.zone))  # type: ignore[no-untyped-call]
        else:
            whole = not (self.x % 1).any()
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=whole, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.12g}"))
        axes.set_xlabel(self.label, **as_typed(self.label))
        margin = np.ptp(self.x) / 200  # a mark on the first row is not cut in half
        axes.set_xlim(self.x[0] - margin, self.x[-1] + max(margin, self.step))
        return axes

    def draw_line(self, ax: Axes, values: Floats, label: str, style: dict[str, Any]) -> Line2D:
        """Draw a line through each row's value, the finer the more rows there are."""
        x, y = self.line(values)
        known = np.pad(~np.isnan(y), 1)
        look: dict[str, Any] = {
            "color": canvas.class_colors(1)[0],
            "linewidth": np.clip((400 / len(self.rows)) ** 0.4, 0.3, 1.2),
            "marker": ".",  # for a value between two gaps, which no line would show
            "markersize": 3,
            "markevery": np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:]).tolist(),
            "label": label,
            "rasterized": len(self.rows) > _RASTER_FROM,
        }
        return ax.plot(x, y, **look | mpl.cbook.normalize_kwargs(style, Line2D))[0]

    def draw_dots(self, ax: Axes, values: Floats, **style: Any) -> None:
        """Draw a dot at each row's value, the smaller the more rows there are."""
        if not (count := len(self.rows)):
            return
        look: dict[str, Any] = {
            "markersize": np.clip(4 * (100 / count) ** 0.25, 1, 4),
            "markeredgewidth": 0,
            "alpha": np.clip(5000 / count, 0.5, 1),
            "rasterized": count > _RASTER_FROM,
        }
        ax.plot(self.x, values[self.rows], "o", **look | style)


def add_title_and_legend(ax: Axes, title: str) -> None:
    """Add the title, and a legend whose marks can be seen however fine those of the rows are."""
    ax.set_title(title, loc="left")
    if not ax.get_legend_handles_labels()[0]:
        return
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for mark in legend.get_lines():
        mark.set(linewidth=1.2, markersize=4 if mark.get_linestyle() == "None" else 0, alpha=1)


def time_index(source: Any) -> Any:
    """Return the index of a pandas frame if it holds dates, and otherwise None."""
    return source.index if hasattr(source, "iloc") and source.index.dtype.kind == "M" else None


def _read_times(time: Any, count: int) -> tuple[Floats, bool]:
    """Return each row's time as matplotlib counts it, or NaN, and whether the times are dates."""
    if getattr(getattr(time, "dtype", None), "tz", None):  # pandas would give slow objects
        time = getattr(time, "dt", time).tz_convert(None)
    values = as_array(time, "time")
    if values.shape != (count,):
        raise ValueError(f"time needs one value per row, shape ({count},); got {values.shape}.")
    if values.dtype == object:
        known = np.array([isinstance(each, dt.date) and each == each for each in values])
        if known.any():
            x = np.full(count, np.nan)
            x[known] = mdates.date2num(values[known])  # type: ignore[no-untyped-call]
            return x, True
    if values.dtype.kind == "M":
        return mdates.date2num(values), True  # type: ignore[no-untyped-call]
    if values.dtype.kind not in "fiu":
        raise ValueError(
            f"time must hold dates or numbers, got {values[0]!r:.60}. Convert text to dates, and "
            "durations to numbers."
        )
    return values.astype(np.float64), False
