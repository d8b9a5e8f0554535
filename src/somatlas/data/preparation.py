"""From a table to the rows, metric and ranges that training works with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from somatlas.data.gross_outliers import data_limits
from somatlas.data.rows import Rows
from somatlas.data.spreads import FAR_APART, column_spreads, imbalance
from somatlas.data.statistics import Bounds, Survey, fit_scale, survey
from somatlas.grid import Floats, Indices
from somatlas.metrics import Metric

_MOST_LEFT_OUT = 0.25  # of the rows. If more have a gross outlier, only those cells are left out


@dataclass(frozen=True)
class TrainingData:
    """Checked rows, with weight 0 where they have no BMU or are gross outliers."""

    rows: Rows
    metric: Metric
    bounds: Bounds  # of the rows as the metric prepares them
    scale: str | None = None  # the scaling in `metric`
    gross_outliers: Indices = field(default_factory=lambda: np.empty(0, np.int64))


def learn_metric(
    rows: Rows, name: str, scale: str | None, feature_weights: Floats, guarded: bool
) -> TrainingData:
    """Fit the scaling of metric `name` to `rows`, and prepare them for it.

    If `guarded`, gross outliers are kept out of both.
    """
    weights = torch.from_numpy(feature_weights).to(rows.device)
    unscaled = Metric.build(name, weights, torch.zeros_like(weights), torch.ones_like(weights))
    found = survey(rows.team.each(rows.resident), weights > 0)
    _require_rows(found.rows)
    _require_values(found)
    # Centring would change every direction, so "auto" leaves the cosine metric's rows as given.
    if scale == "auto" and (unscaled.angular or not _has_named_columns(rows)):
        scale = None
    if unscaled.angular and scale is None:  # a row's length, however absurd, does not count
        data = apply_metric(found.rows, unscaled, guarded)
    else:
        found = _without_gross_outliers(found, weights > 0) if guarded else found
        scale = _suitable_scale(found, unscaled) if scale == "auto" else scale
        metric = Metric.build(name, weights, *fit_scale(scale, found.rows, found.bounds))
        data = TrainingData(found.rows, metric, found.bounds, scale, found.outside)
        if metric.angular:
            prepared = apply_metric(found.rows, metric)
            data = replace(data, rows=prepared.rows, bounds=prepared.bounds)
    _require_rows(data.rows)
    return data


def apply_metric(
    rows: Rows, metric: Metric, guarded: bool = False, seen: Bounds | None = None
) -> TrainingData:
    """Prepare `rows` for a metric that is already fitted.

    If `guarded`, gross outliers get weight 0: those far from the range `seen`, if there is one.
    """
    if metric.angular:
        rows = replace(rows, prepare=metric.prepare_rows)
    found = survey(rows.team.each(rows.resident), metric.weights > 0)
    if guarded and found.rows.n_active:
        found = _without_gross_outliers(found, metric.weights > 0, seen)
    return TrainingData(found.rows, metric, found.bounds, gross_outliers=found.outside)


def _without_gross_outliers(found: Survey, deciding: Tensor, seen: Bounds | None = None) -> Survey:
    limits = data_limits(found.rows, found.bounds, seen)
    if limits is None:
        return found
    clean = survey(found.rows, deciding, limits)
    enough = clean.rows.mass >= (1 - _MOST_LEFT_OUT) * found.rows.mass
    if seen is not None or (enough and not clean.bounds.empty.any()):
        return clean
    if found.rows.prepare is not None:  # one cell of a direction cannot be taken back
        return found
    masked = replace(found.rows, hide=limits.excludes, gaps=True)
    return survey(masked, deciding)._replace(outside=clean.outside)


def _has_named_columns(rows: Rows) -> bool:
    """Return whether the rows are a frame, other than one whose columns are only numbered."""
    columns = list(rows.table.columns or ())
    return columns != list(range(len(columns)))


def _suitable_scale(found: Survey, unscaled: Metric) -> str | None:
    """Standardise columns whose spreads lie far apart, unless weights have evened them out."""
    spreads, gain = column_spreads(found.rows, found.bounds), unscaled.gain.cpu().numpy()
    ratio = min(imbalance(spreads * (gain > 0)).ratio, imbalance(spreads * gain).ratio)
    return "standard" if ratio > FAR_APART else None


def _require_values(found: Survey) -> None:
    if found.rows.gaps and (empty := found.bounds.empty.nonzero()[:, 0].tolist()):
        raise ValueError(
            f"X has only missing values in {found.rows.table.column_name(empty[0])}, so the map "
            "cannot learn it. Drop that column."
        )


def _require_rows(rows: Rows) -> None:
    if not rows.n_active:
        raise ValueError(
            "X has no row to train on. A row needs a positive sample weight, a value in a feature "
            "of positive weight and, under the cosine metric, a length above zero."
        )
