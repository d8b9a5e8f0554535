"""A fitted map as the fields of a saved file, and back."""

from typing import Any

import numpy as np
import torch

from somatlas.data.encoding import Encoding
from somatlas.data.fields import Field
from somatlas.data.levels import Levels
from somatlas.data.schema import Schema
from somatlas.data.statistics import Bounds
from somatlas.distances import DISTANCES, Scaling, read_metric
from somatlas.fitted_map import FittedMap
from somatlas.grid import Grid
from somatlas.neuron_stats import NeuronStats
from somatlas.training.settings import read_codebook

_AS_THEY_ARE = ("labels", "in_order", "history", "gross_outliers", "sigma_final")


def map_to_fields(fitted: FittedMap) -> dict[str, Any]:
    """Return what is saved of a map."""
    schema, stats = fitted.schema, fitted.stats
    if type(fitted.distance) not in DISTANCES.values():
        raise ValueError(
            "This map has a metric of your own, so it cannot be saved: a saved file holds no code. "
            "Pickle it, or keep its codebook_."
        )
    return {
        "codebook": np.asarray(fitted.codebook, np.float64),
        "topology": fitted.grid.topology,
        "pbc": fitted.grid.pbc,
        "metric": fitted.distance.name,
        "metric_params": fitted.distance.params,
        **_encoding_to_fields(schema.encoding),
        "feature_weights": schema.scaling.weights,
        "origin": schema.scaling.origin,
        "unit": schema.scaling.unit,
        "scale": schema.scale,
        "totals": torch.cat([stats.values, stats.weights], dim=1),
        "hits": stats.hits,
        "scatter": stats.scatter,
        "counts": stats.counts,
        "distances": stats.distances,
        "fences": None if fitted.fences is None else torch.stack(fitted.fences),
        "low": stats.bounds.low,
        "high": stats.bounds.high,
    } | {key: getattr(fitted, key) for key in _AS_THEY_ARE}


def map_from_fields(fields: dict[str, Any]) -> FittedMap:
    """Return the map that `map_to_fields` described."""
    weights, origin, unit, totals, hits, low, high = (
        torch.from_numpy(fields[key])
        for key in ("feature_weights", "origin", "unit", "totals", "hits", "low", "high")
    )
    encoding = _encoding_from_fields(fields)
    codebook, scaling = (
        read_codebook(fields["codebook"], "the codebook", encoding),
        Scaling(weights, origin, unit),
    )
    # Format 1 has none of these.
    scatter, counts, distances, fences = (
        None if fields.get(key) is None else torch.from_numpy(fields[key])
        for key in ("scatter", "counts", "distances", "fences")
    )
    sums = totals[:, : len(unit)], totals[:, len(unit) :], hits
    return FittedMap(
        Grid(codebook.shape[:2], fields["topology"], fields["pbc"]),
        Schema(scaling, encoding, fields["scale"]),
        read_metric(fields["metric"], fields.get("metric_params"), encoding.row_shape).with_scaling(
            scaling
        ),
        codebook,
        NeuronStats(*sums, Bounds(low, high), scatter, counts, distances),
        fences=None if fences is None else Bounds(*fences),
        stopped_by=fields.get("stopped_by"),
        **{key: fields[key] for key in _AS_THEY_ARE},
    )


def _encoding_to_fields(encoding: Encoding) -> dict[str, Any]:
    columns, field = encoding.columns, encoding.field
    return {
        "feature_names": np.array(columns, object) if encoding.named else None,
        "column_labels": list(columns) if columns and not encoding.named else None,
        "n_columns": encoding.n_columns,
        "library": encoding.library,
        "field": field and [field.shape, field.dims, field.coords, field.spans],
        "levels": [[column, own.values, own.ordered] for column, own in encoding.levels.items()],
        "logarithms": list(encoding.floors.items()),
        "empty": np.array(encoding.empty, np.int64),
        "layers": encoding.layers,
    }


def _encoding_from_fields(fields: dict[str, Any]) -> Encoding:
    """Return the encoding. A file that has only the columns' names is of plain numbers."""
    named = fields["feature_names"] is not None
    columns = fields["feature_names" if named else "column_labels"]
    return Encoding(
        fields.get("n_columns", len(fields["unit"])),
        None if columns is None else tuple(columns),
        named,
        fields.get("library"),
        Field(*fields["field"]) if fields.get("field") else None,
        {column: Levels(values, ordered) for column, values, ordered in fields.get("levels", [])},
        dict(fields.get("logarithms", [])),
        tuple(map(int, fields.get("empty", []))),
        fields.get("layers", {}),
    )
