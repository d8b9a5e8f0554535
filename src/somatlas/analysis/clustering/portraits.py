"""What each cluster's rows are like, and what sets them apart."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.clustering.scores import cluster_sums
from somatlas.data.encoding import Encoding
from somatlas.data.levels import whole_codes
from somatlas.data.rows import Chunk
from somatlas.data.stream_rows import open_rows
from somatlas.data.table import Table
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.resources import own_threads
from somatlas.search.contract import add_by_neuron

if TYPE_CHECKING:
    import polars as pl

_FIRST_FEW = 3
_WORTH_TELLING = 0.5


@np.errstate(invalid="ignore")
def of_neurons(fitted: FittedMap, labels: Indices, count: int) -> tuple[Floats, Floats]:
    """Return each cluster's means and variances from the map's sums; NaN where they are unknown."""
    stats = fitted.stats
    own = stats.means(otherwise=fitted.prototypes()).numpy()
    weights = stats.weights.numpy()
    masses = cluster_sums(labels, weights, count)
    means = cluster_sums(labels, stats.values.numpy(), count) / masses
    own -= np.nan_to_num(np.vstack([means, own[:1]]))[labels]  # in place, since it may be wide
    scatter = np.multiply(np.square(own, out=own), weights, out=own)
    scatter += np.nan if stats.scatter is None else stats.scatter.numpy()
    centres = fitted.distance.restore_codebook(torch.from_numpy(means)).numpy()
    return centres, cluster_sums(labels, scatter, count) / masses


@own_threads()
def of_rows(table: Table, labels: Indices, origins: Floats) -> tuple[Floats, Floats]:
    """Return the same from rows. Sums are taken about `origins`, so that they keep their digits."""
    rows, origins = open_rows(table, "cpu"), np.nan_to_num(origins)
    clusters = torch.from_numpy(labels + 1)  # noise goes first, and is dropped
    about = torch.from_numpy(np.vstack([np.zeros(rows.n_features), origins]))

    def add_up(chunk: Chunk) -> list[Tensor]:
        own = clusters[chunk.span]
        values, weights = chunk._replace(values=chunk.values - about[own]).weighted_values()
        terms = weights.expand_as(values), values, values.square()
        return [add_by_neuron(term, own, len(about))[1:] for term in terms]

    counts, sums, squares = rows.total(rows.map(add_up), [origins.shape] * 3)
    offsets = sums / counts
    return origins + offsets.numpy(), (squares / counts - offsets.square()).clamp(min=0).numpy()


def compare(means: Floats, variances: Floats, encoding: Encoding) -> pl.DataFrame:
    """Return the frame of `Clustering.describe`.

    A cluster is compared with each other one in turn. Against all rows, one far cluster, such as a
    shutdown, would make all the rest look alike.
    """
    import polars as pl

    count, n_features = means.shape
    low, high, separation = np.full((3, count, n_features), np.nan)
    order = np.tile(np.arange(n_features), (count, 1))
    of_levels = np.isin(encoding.owners, encoding.nominal)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a feature may have no value in a cluster
        for own in range(count if count > 1 else 0):
            others = np.arange(count) != own
            low[own], high[own] = np.nanmin(means[others], 0), np.nanmax(means[others], 0)
            apart = np.abs(means[others] - means[own])
            within = np.sqrt((variances[others] + variances[own]) / 2)
            ratios = np.where(apart == 0, 0, apart / np.maximum(within, 1e-3 * apart))
            # A mean of logarithms, so that differing from all counts for more than from one.
            separation[own] = np.expm1(np.nanmean(np.log1p(ratios), axis=0))
            # A level that a cluster has says more than one that it lacks.
            lacking = of_levels & (means[own] < means[others])
            order[own] = _most_telling_first(np.nan_to_num(np.log1p(ratios)) / (1 + lacking))
    in_units, deviations = encoding.to_units, np.sqrt(variances)
    if encoding.floors:
        deviations = (in_units(means + deviations) - in_units(means - deviations)) / 2
    columns = {
        "mean": in_units(means),
        "std": np.where(np.isnan(in_units(means)), np.nan, deviations),
    }
    columns |= {"others_low": in_units(low), "others_high": in_units(high)}
    named = {"feature": encoding.feature_names * count}
    if encoding.levels:
        named["level"] = _level_names(means, encoding)
    frame = pl.DataFrame(
        {"cluster": np.arange(count).repeat(n_features)}
        | {name: pl.Series(text, dtype=pl.String) for name, text in named.items()}
        | {name: values.ravel() for name, values in (columns | {"separation": separation}).items()}
    ).fill_nan(None)
    return frame.select(pl.all().gather((order + n_features * np.arange(count)[:, None]).ravel()))


def _level_names(means: Floats, encoding: Encoding) -> list[Any]:
    """Return each feature's own level; for an ordered category, that nearest to each mean."""
    names, nearest = np.full(means.shape, None, object), encoding.to_columns(means)
    for column, levels in encoding.levels.items():
        text = np.array([*map(str, levels.values), None], object)
        own = text[whole_codes(nearest[:, [column]])] if levels.ordered else text[:-1]
        names[:, encoding.features_of(column)] = "True" if levels.is_flag else own
    return list(names.ravel())


def _most_telling_first(contrasts: Floats) -> Indices:
    """Order the features by their (other clusters, features) `contrasts`.

    The first few each tell the cluster from those others that the features before them leave close.
    """
    order, told = np.argsort(-contrasts.mean(axis=0), kind="stable"), np.zeros((len(contrasts), 1))
    first: list[int] = []
    for _ in range(_FIRST_FEW):
        gains = (contrasts - told).clip(min=0).max(axis=0) if first else contrasts.mean(axis=0)
        if first and gains.max() < _WORTH_TELLING:
            break
        first.append(int(gains.argmax()))
        told = np.maximum(told, contrasts[:, first[-1:]])
    return np.concatenate([first, order[~np.isin(order, first)]])
