"""From a table to the rows, metric and ranges that training works with."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import torch

from somatlas.data.rows import Rows
from somatlas.data.statistics import Bounds, fit_scale, survey
from somatlas.grid import Floats
from somatlas.metrics import Metric


class TrainingData(NamedTuple):
    """Checked rows, with weight 0 where they have no BMU."""

    rows: Rows
    metric: Metric
    bounds: Bounds  # of the rows as the metric prepares them


def learn_metric(rows: Rows, name: str, scale: str | None, feature_weights: Floats) -> TrainingData:
    """Fit the scaling of metric `name` to `rows`, and prepare them for it."""
    weights = torch.from_numpy(feature_weights).to(rows.device)
    rows, bounds = survey(rows.team.each(rows.resident), weights > 0)
    _require_rows(rows)
    if rows.gaps and (empty := (bounds.low > bounds.high).nonzero()[:, 0].tolist()):
        raise ValueError(
            f"X has only missing values in {rows.table.column_name(empty[0])}, so the map cannot "
            "learn it. Drop that column."
        )
    metric = Metric.build(name, weights, *fit_scale(scale, rows, bounds))
    data = apply_metric(rows, metric) if metric.angular else TrainingData(rows, metric, bounds)
    _require_rows(data.rows)
    return data


def apply_metric(rows: Rows, metric: Metric) -> TrainingData:
    """Prepare `rows` for a metric that is already fitted."""
    if metric.angular:
        rows = replace(rows, prepare=metric.prepare_rows)
    rows, bounds = survey(rows.team.each(rows.resident), metric.weights > 0)
    return TrainingData(rows, metric, bounds)


def _require_rows(rows: Rows) -> None:
    if not rows.n_active:
        raise ValueError(
            "X has no row to train on. A row needs a positive sample weight, a value in a feature "
            "of positive weight and, under the cosine metric, a length above zero."
        )
