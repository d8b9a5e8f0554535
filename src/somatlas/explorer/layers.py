"""The values that colour the map, each with its title, explanation and colour scale."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.analysis import maps
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.fields import Field
from somatlas.estimators.som import SOM
from somatlas.explorer.columns import Target
from somatlas.grid import Floats, Grid, Indices
from somatlas.plot.canvas import MOST_CLASSES, class_colors
from somatlas.plot.scales import scale_of

Layer = dict[str, Any]

FEWEST_ROWS = 3  # behind any mean or majority on a page without rows
_NEGLIGIBLE = 1e-4  # of a plane's largest value
_MOST_PLANES = 200
_NEURON_VALUES = 500_000
_PATTERN_VALUES = 2_000_000


def of_target(grid: Grid, neurons: Indices, target: Target, private: bool) -> Layer:
    """Return each neuron's mean or commonest target."""
    name, values, classes = target
    known = ~np.isnan(values) if classes is None else values >= 0
    hits = maps.hits(neurons[known], grid.n_neurons)
    hidden = hits < (FEWEST_ROWS if private else 1)
    empty = f"fewer than {FEWEST_ROWS} rows" if private else "no rows with a value"
    if classes is None:
        means = np.where(hidden, np.nan, maps.reduce_target(neurons, values, len(hits), "mean"))
        layer = _numbers(f"Mean {name}", f"The mean {name} of each neuron's rows.", means, hits)
    else:
        codes = np.where(hidden, -1, maps.majority(grid, neurons, values, len(classes)))
        if private:  # a label that no neuron shows may be that of one row
            used = np.unique(codes[~hidden])
            classes, codes = (
                [classes[c] for c in used],
                np.where(hidden, -1, used.searchsorted(codes)),
            )
        line = f"The commonest {name} among each neuron's rows."
        layer = _classes(f"Majority {name}", line, codes, classes)
    return layer | {"empty": empty, "column": name}


def of_map(som: SOM, hits: Indices, clustering: Clustering, noun: str) -> list[Layer]:
    """Return the clusters, the U-matrix and the hits. A single cluster comes last."""
    clusters = _classes(
        f"{noun.capitalize()}s",
        f"Each cell is a neuron, which holds rows that are alike. Its colour is its {noun}.",
        clustering.neuron_labels.ravel(),
        [f"{noun.capitalize()} {number}" for number in range(clustering.n_clusters)],
    ) | {"empty": f"in no {noun}"}
    others = [
        _numbers(
            "U-matrix",
            "How much each neuron differs from its neighbours. Bright ridges part groups of rows.",
            som.build_map("distance").ravel(),
            hits,
        ),
        _numbers(
            "Hits", "How many rows each neuron holds.", np.where(hits, hits, np.nan), hits > 0
        ),
    ]
    return [clusters, *others] if clustering.n_clusters > 1 else [*others, clusters]


def most_varied(som: SOM) -> Indices:
    """Return the columns that get a plane: all that have values, or those that vary most."""
    schema, n_neurons = som.map_.schema, som.grid_.n_neurons
    spread = som.map_.codebook.reshape(n_neurons, -1).std(axis=0) / schema.scaling.unit.numpy()
    order = np.argsort(-schema.encoding.largest_by_column(spread), kind="stable")
    order = order[~np.isin(order, schema.encoding.empty)]
    return np.sort(order[: min(max(_NEURON_VALUES // n_neurons, 12), _MOST_PLANES)])


def of_columns(som: SOM, hits: Indices, columns: Indices) -> list[Layer]:
    """Return the component plane of each of these `columns`."""
    encoding, planes = som.map_.schema.encoding, []
    values = encoding.to_columns(som.codebook_.reshape(len(hits), -1))
    for column in columns.tolist():
        name, levels = encoding.column_names[column], encoding.levels.get(column)
        title = name if encoding.columns or encoding.field else f"Column {name}"
        if levels is None:
            line = f"The typical {title} of each neuron: the value of its prototype."
            own, log = values[:, column], column in encoding.floors
            if not log:  # far from its rows, a rare column fades to 1e-70 and not to 0
                own = np.where(np.abs(own) < _NEGLIGIBLE * np.abs(own).max(), 0, own)
            plane = _numbers(title, line, own, hits, log)
        else:
            line = f"The typical level of {title} in each neuron."
            used, codes = np.unique(values[:, column].astype(np.int64), return_inverse=True)
            names = [str(levels.values[code]) for code in used]
            plane = _classes(title, line, codes, names, "viridis" if levels.ordered else None)
        planes.append(plane | {"column": name})
    return planes


def patterns(som: SOM) -> dict[str, Any] | None:
    """Return the prototypes of a series or a flat field, thinned out if they are large."""
    encoding, n_neurons = som.map_.schema.encoding, som.grid_.n_neurons
    field = encoding.field or (_pixels(encoding.column_names) if encoding.is_plain else None)
    if field is None or not 1 <= len(shape := [n for n in field.shape if n > 1]) <= 2:
        return None
    values = som.codebook_.reshape(n_neurons, *shape)
    step = int(np.ceil((values.size / _PATTERN_VALUES) ** (1 / len(shape))))
    values = values[(slice(None), *[slice(None, None, step)] * len(shape))]
    dims = [dim for dim, n in zip(field.dims or (), field.shape, strict=False) if n > 1]
    first = field.coords.get(dims[0], [0]) if dims else [0]
    return {
        "shape": values.shape[1:],
        "dims": dims,
        "upwards": bool(first[0] < first[-1]),  # as latitudes do; an image's rows go down
        "values": _single(values),
    }


def _pixels(names: list[str]) -> Field | None:
    """Return the image that columns named pixel_0_0, pixel_0_1 and so on make up, if they do."""
    last = re.fullmatch(r"(pixel_)(\d{1,3})_(\d{1,3})", names[-1])
    if last is None:
        return None
    shape = int(last[2]) + 1, int(last[3]) + 1
    return Field(shape) if names == [f"pixel_{i}_{j}" for i, j in np.ndindex(shape)] else None


def colors_of(count: int, cmap: str | None = None) -> list[str]:
    """Return the figures' colours for so many classes. Beyond their number they repeat."""
    colors = class_colors(min(count, MOST_CLASSES), cmap)
    return [colors[place % len(colors)] for place in range(count)]


def _numbers(title: str, line: str, values: Floats, hits: Any, log: bool = False) -> Layer:
    scale = scale_of(values, hits.astype(np.int64), log)
    return {
        "title": title,
        "line": line,
        "values": values,
        "empty": "no rows",
        "low": scale.low,
        "high": scale.high,
        "logarithmic": scale.logarithmic,
        "clipsLow": scale.clips_low,
        "clipsHigh": scale.clips_high,
    }


def _classes(
    title: str, line: str, codes: Indices, names: list[str], cmap: str | None = None
) -> Layer:
    return {
        "title": title,
        "line": line,
        "values": np.where(codes < 0, np.nan, codes).astype(np.float32),
        "classes": names,
        "colors": colors_of(len(names), cmap),
    }


def _single(values: Floats) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
