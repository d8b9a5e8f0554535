"""From a table to the rows, distance and ranges that training works with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from somatlas.data.balance import balanced
from somatlas.data.devices import CPU
from somatlas.data.encoding import Encoding
from somatlas.data.error_bars import relative_errors, typical_errors
from somatlas.data.gross_outliers import data_limits, no_limits
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.sparse_chunk import Directions
from somatlas.data.spreads import FAR_APART, column_spreads, imbalance
from somatlas.data.statistics import Bounds, Scan, fit_scale, moments, scan
from somatlas.distances import Distance, Form, Scaling
from somatlas.grid import Indices

_MOST_LEFT_OUT = 0.25  # of the rows. If more have a gross outlier, only those cells are left out


@dataclass(frozen=True)
class TrainingData:
    """Checked rows, with weight 0 where they have no BMU or are gross outliers."""

    rows: Rows
    schema: Schema
    distance: Distance  # with the schema's scaling, on the rows' device
    bounds: Bounds  # of the rows as the distance prepares them
    gross_outliers: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    fences: Bounds | None = None  # see `FittedMap`


def learn_scaling(
    rows: Rows, schema: Schema, kind: Distance, scale: str | None, drop_outliers: bool
) -> TrainingData:
    """Fit the `scale` of an unscaled `schema` to `rows`, and prepare them for a distance."""
    unscaled = kind.with_scaling(schema.scaling.to(rows.device))
    rows, drop_outliers = checked_for(kind, rows), drop_outliers and kind.of_points
    weights = unscaled.scaling.weights
    found = scan(rows.resident(), weights > 0)
    _require_rows(found.rows)
    _require_values(found)
    scale = _scale_by_form(schema.encoding, kind) if scale == "auto" else scale
    uneven = bool(schema.encoding.levels or schema.layer_weights)
    if kind.directional and scale is None and not uneven:  # a row's length does not count
        data = apply_scaling(found.rows, schema, unscaled, drop_outliers)
    else:
        found = _without_gross_outliers(found, weights > 0) if drop_outliers else found
        if scale == "auto" and rows.errors is not None:  # they then serve where rows have none
            scale, scaling = "errors", replace(unscaled.scaling, unit=typical_errors(rows))
        else:
            scale = _suitable_scale(found, unscaled) if scale == "auto" else scale
            scaling = Scaling(weights, *fit_scale(scale, found.rows, found.bounds))
        if uneven:
            spreads = scaling.unit if scale == "standard" else moments(found.rows, found.bounds)[1]
            scaling = balanced(
                schema, scaling, (spreads * found.bounds.varies).cpu().numpy(), kind, scale
            )
        distance, schema = (
            kind.with_scaling(scaling),
            Schema(scaling.to(CPU), schema.encoding, scale),
        )
        bounds = Bounds(*distance.prototype_range(*found.bounds))
        data = TrainingData(found.rows, schema, distance, bounds, found.outside, found.fences)
        if rows.errors is not None:
            data = replace(data, rows=relative_errors(data.rows, scaling.unit))
        if kind.directional:
            prepared = apply_scaling(found.rows, schema, distance)
            data = replace(data, rows=prepared.rows, bounds=prepared.bounds)
    _require_rows(data.rows)
    return data


def apply_scaling(
    rows: Rows,
    schema: Schema,
    distance: Distance,
    drop_outliers: bool = False,
    seen: Bounds | None = None,
) -> TrainingData:
    """Prepare `rows` under a known scaling. Gross outliers are judged by any range `seen`."""
    deciding = distance.scaling.weights > 0
    rows = rows if rows.errors is None else relative_errors(rows, distance.scaling.unit)
    found = scan(prepared_for(distance, rows).resident(), deciding)
    if drop_outliers and distance.of_points and found.rows.count.active:
        found = _without_gross_outliers(found, deciding, seen)
    return TrainingData(found.rows, schema, distance, found.bounds, found.outside, found.fences)


def prepared_for(distance: Distance, rows: Rows) -> Rows:
    """Return `rows` as the cost of `distance` takes them."""
    rows = checked_for(distance, rows)
    return rows.changed(prepare=Directions(distance)) if distance.directional else rows


def checked_for(distance: Distance, rows: Rows) -> Rows:
    """Return `rows` that refuse, as they are read, what has no meaning under the `distance`."""
    if rows.errors is not None and distance.form != Form.SQUARES:
        raise ValueError(f"errors= needs metric='euclidean', not {distance.name!r}.")
    if (encoding := rows.table.encoding) and encoding.floors and distance.needs_amounts:
        raise ValueError(
            f"metric={distance.name!r} needs amounts that are not negative, and `log` gives "
            "negative ones. Pass np.log1p(X) instead."
        )
    if encoding and encoding.nominal and distance.form == Form.CENTRED_CHORD:
        raise ValueError(
            f"metric={distance.name!r} compares each row with its own mean, which has no meaning "
            f"for the category {encoding.column_names[encoding.nominal[0]]!r}. Drop that column."
        )
    if distance.aligns and rows.sparse_chunk:
        raise ValueError(f"metric={distance.name!r} needs dense series. Pass X.toarray().")
    return rows.changed(amounts_for=distance.name) if distance.needs_amounts else rows


def _without_gross_outliers(found: Scan, deciding: Tensor, seen: Bounds | None = None) -> Scan:
    limits = data_limits(found.rows, found.bounds, seen)
    if limits is None:
        return found
    clean = scan(found.rows, deciding, limits)
    enough = clean.rows.count.mass >= (1 - _MOST_LEFT_OUT) * found.rows.count.mass
    if seen is not None or (enough and not clean.bounds.empty.any()):
        return clean._replace(fences=limits.to(CPU))
    if found.rows.prepare is not None:  # hiding one cell would not undo its effect on a direction
        return found
    masked = found.rows.changed(hide=limits.excludes, gaps=True)
    return scan(masked, deciding)._replace(outside=clean.outside, fences=no_limits(len(deciding)))


def _scale_by_form(encoding: Encoding, kind: Distance) -> str | None:
    """Return what "auto" comes to, or "auto" again where the columns' spreads have to decide."""
    if not kind.scaled_by_default:
        return None
    if encoding.levels:
        return "standard"
    numbered = encoding.columns == tuple(map(str, range(len(encoding.columns or ()))))
    if encoding.columns is None or (numbered and not encoding.named):
        return None
    some_logarithms = 0 < len(encoding.floors) < encoding.n_columns - len(encoding.empty)
    return "standard" if some_logarithms else "auto"


def _suitable_scale(found: Scan, unscaled: Distance) -> str | None:
    """Standardise columns whose spreads lie far apart, unless weights have evened them out."""
    spreads, gain = column_spreads(found.rows, found.bounds), unscaled.gain.cpu().numpy()
    ratio = min(imbalance(spreads * (gain > 0)).ratio, imbalance(spreads * gain).ratio)
    return "standard" if ratio > FAR_APART else None


def _require_values(found: Scan) -> None:
    if found.rows.gaps and (empty := found.bounds.empty.nonzero()[:, 0].tolist()):
        raise ValueError(
            f"X has only missing values in {found.rows.table.column_name(empty[0])}, but for rows "
            "that take no part in training. So the map cannot learn it. Drop that column."
        )


def _require_rows(rows: Rows) -> None:
    if not rows.count.active:
        raise ValueError(
            "X has no row to train on. A row needs a positive sample weight, a value in a feature "
            "of positive weight and, under the cosine metric, a length above zero."
        )
