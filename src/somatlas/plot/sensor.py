"""A soft sensor's predictions over time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from somatlas.analysis.sensor.blend import BAND
from somatlas.data.table import Table, as_table
from somatlas.data.targets import as_array, read_targets, target_names
from somatlas.estimators.jitl import JITLRegressor
from somatlas.grid import Floats
from somatlas.plot import canvas
from somatlas.plot.fonts import as_typed
from somatlas.plot.inputs import require_fitted
from somatlas.plot.time_axis import TimeAxis, add_title_and_legend

_AVERAGED_FROM = 3000  # predictions; a line through more would hide the measured values


def predictions(
    model: JITLRegressor,
    X: Any,
    y: Any = None,
    *,
    time: Any = None,
    held_out: bool | None = None,
    target: int = 0,
    ax: Any = None,
    **style: Any,
) -> Axes:
    """Draw a soft sensor's predictions and their 95% band over time, with the measured values.

    Of more than 3,000 predictions, the line and the band are the means of short stretches.

    Parameters
    ----------
    model : JITLRegressor
        A fitted soft sensor.
    X : table of shape (n, d)
        Consecutive rows.
    y : array of shape (n,) or (n, k), optional
        The measured values, with NaN where there is none. The title then gives the error.
    time : array of shape (n,), optional
        Each row's date or number. The default is a pandas index of dates, or else the row number.
    held_out : bool, optional
        Whether `X` is the table that the model was fitted on. Its predictions would flatter the
        model, so those of `validation_` are drawn, which were made forward in time. By default
        that table is recognised.
    target : int, default=0
        Which column of `y` to draw, if the model has several.
    ax : Axes, optional
        Where to draw.
    **style
        For the line of the predictions.

    Returns
    -------
    Axes
    """
    require_fitted(model, JITLRegressor)
    table, n_targets = as_table(X), count_targets(model)
    count = len(table.values)
    axis = TimeAxis.of(table.source, count, time)
    if target not in range(n_targets):
        raise ValueError(f"target must be from 0 to {n_targets - 1}, got {target!r}.")
    measured = None if y is None else _measured(y, count, n_targets)[:, target]
    own_rows = _is_fitted_on(model, table) if held_out is None else held_out
    tested = _held_out(model, target, count, measured) if own_rows else None
    if held_out and tested is None:
        raise ValueError(
            "With held_out=True, X and y must be the table that the model was fitted on, and the "
            "model must have a validation_."
        )
    if tested is not None:
        title, (mean, std) = "Held-out predictions, forward in time", tested
    else:
        title = "Predictions of the training rows, which flatter" if own_rows else "Predictions"
        both = model.predict(X, return_std=True)
        mean, std = (as_array(part).reshape(count, -1)[:, target] for part in both)

    axes = axis.panel(ax, 3.6)
    if len((predicted := axis.only(~np.isnan(mean))).rows):
        _draw_band(axes, predicted, mean, std, style)
    if measured is not None:
        _draw_measured(axes, axis, measured, ~np.isnan(mean))
        name = canvas.wrap(target_names(y, n_targets)[target], 36)
        axes.set_ylabel(name, **as_typed(name))
        title += _verdict(measured - mean, std)
    add_title_and_legend(axes, title)
    return axes


def count_targets(model: JITLRegressor) -> int:
    """Return how many targets a fitted sensor predicts."""
    return len(model.validation_) if isinstance(model.validation_, list) else 1


def _measured(y: Any, count: int, n_targets: int) -> Floats:
    values = read_targets(y, count).reshape(count, -1)
    if values.shape[1] != n_targets:
        raise ValueError(f"y has {values.shape[1]} targets, but the model has {n_targets}.")
    return values


def _is_fitted_on(model: JITLRegressor, table: Table) -> bool:
    """Return whether these are the model's training rows, by the neurons that they fall on."""
    labels, count = model.som_.labels_, len(table.values)
    # With max_history, the map has seen only the end of the table.
    if len(labels) != count and not (model.max_history and 0 < len(labels) < count):
        return False
    found = model.som_.predict(table.select(slice(count - len(labels), None)))
    return np.array_equal(labels[labels >= 0], as_array(found)[labels >= 0])


def _held_out(
    model: JITLRegressor, target: int, count: int, measured: Floats | None
) -> tuple[Floats, Floats] | None:
    """Return the validation's predictions and deviations for `count` rows; NaN for the others.

    Return None if there is no validation, or if it cannot be of these rows.
    """
    found = model.validation_[target] if isinstance(model.validation_, list) else model.validation_
    if found is None or (rows := found["rows"]).max() >= count:
        return None
    if measured is not None and np.isnan(measured[rows]).any():
        return None
    mean, std = np.full((2, count), np.nan)
    mean[rows], std[rows] = found["predictions"], found["std"]
    return mean, std


def _draw_band(ax: Axes, axis: TimeAxis, mean: Floats, std: Floats, style: dict[str, Any]) -> None:
    label = "predicted"
    if (count := len(axis.rows)) > _AVERAGED_FROM:
        _, stretch, sizes = np.unique(axis.stretches()[1], return_inverse=True, return_counts=True)
        x, mean, std = (
            np.bincount(stretch, each) / sizes for each in (axis.x, mean[axis.rows], std[axis.rows])
        )
        axis = replace(axis, rows=np.arange(len(x)), x=x)
        label += f",\nmean of {round(count / len(x)):,} rows"
    line = axis.draw_line(ax, mean, label, style)
    (x, low), (_, high) = axis.line(mean - BAND * std), axis.line(mean + BAND * std)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0, label="95% band")


def _draw_measured(ax: Axes, axis: TimeAxis, values: Floats, predicted: NDArray[np.bool_]) -> None:
    """Draw the values that have a prediction in ink, and the others pale."""
    known, ink = ~np.isnan(values), mpl.rcParams["text.color"]
    axis.only(known & predicted).draw_dots(ax, values, color=ink, label="measured", zorder=1.5)
    others = axis.only(known & ~predicted)
    others.draw_dots(ax, values, color="0.65", label="measured,\nnot predicted", zorder=0.5)


def _verdict(errors: Floats, std: Floats) -> str:
    if not (known := ~np.isnan(errors)).any():
        return ""
    inside = np.mean(np.abs(errors[known]) <= BAND * std[known])
    return f": RMSE {np.sqrt(np.mean(errors[known] ** 2)):.3g}, {inside:.0%} inside the band"
