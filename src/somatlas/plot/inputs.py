"""What figures and the explorer are given: a map, its clusters, and rows that lie on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from somatlas.analysis import maps
from somatlas.analysis.clustering.finder import ClusterFinder
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.stream import read_in_order
from somatlas.data.table import as_table
from somatlas.data.targets import as_array, read_targets
from somatlas.estimators.clusterer import SOMClustering
from somatlas.estimators.hierarchical import HierarchicalSOM
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices

Model = SOM | MetaEstimator


def fitted_map(model: Model) -> SOM:
    """Return the fitted map that `model` is, or holds."""
    if not isinstance(model, Model):
        advice = " plot.hierarchy draws a whole tree, and its maps_ hold single maps."
        raise TypeError(
            "Expected a fitted SOM, or an estimator that holds one as som_; got "
            f"{type(model).__name__}." + (advice if isinstance(model, HierarchicalSOM) else "")
        )
    check_is_fitted(model)
    return model.som_ if isinstance(model, MetaEstimator) else model


def training_hits(som: SOM) -> Floats:
    """Return each neuron's number of training rows; 1 each, if the map has seen none."""
    return som.map_.stats.n_rows.numpy()


def require_fitted(model: Any, kind: type) -> None:
    """Refuse anything but a fitted estimator of this `kind`."""
    if not isinstance(model, kind):
        raise TypeError(f"Expected a fitted {kind.__name__}; got {type(model).__name__}.")
    check_is_fitted(model)


def clustering_of(
    model: Model, clustering: Clustering | None, finder: ClusterFinder | None = None
) -> Clustering:
    """Return `clustering`, checked; by default the model's own, or else ``som.cluster()``."""
    som = fitted_map(model)
    if clustering is not None:
        neuron_labels(som, clustering)
        return clustering
    return model.clustering_ if isinstance(model, SOMClustering) else (finder or som).cluster()


def neuron_labels(som: SOM, clustering: Clustering) -> Indices:
    """Return the cluster of each neuron, after checking that they are of this map."""
    if not isinstance(clustering, Clustering) or clustering.neuron_labels.shape != som.grid_.shape:
        raise ValueError("Pass a clustering of this map, as som.cluster() returns it.")
    return clustering.neuron_labels.ravel()


@dataclass(frozen=True)
class PlacedRows:
    """Rows whose neurons are known. Passed as `X`, they are not searched for again.

    They may be an even sample of a table of `total` rows: `numbers` then says which, and `hits`
    still counts the whole table.
    """

    table: Any
    neurons: Indices
    hits: Indices
    total: int
    numbers: Indices | None = None

    @property
    def sample_note(self) -> str:
        """How the rows relate to the whole table; empty if they are all of it."""
        count, total = len(self.neurons), self.total
        if count == total:
            return ""
        return f"an even sample of {count:,} of the {total:,} rows. Hits count them all."


def place(som: SOM, X: Any) -> PlacedRows:
    """Read the rows `X` and search for them, unless that has been done."""
    if isinstance(X, PlacedRows):
        return replace(X, table=som.map_.schema.encode(as_table(X.table)))
    table = as_table(X)
    neurons = neurons_of(som, table)
    return PlacedRows(
        som.map_.schema.encode(table),
        neurons,
        maps.hits(neurons, som.grid_.n_neurons),
        len(neurons),
    )


def neurons_of(model: SOM | HierarchicalSOM, X: Any, y: Any = None) -> Indices:
    """Return the neuron of each row of `X`, or of each training row, in the order of any `y`."""
    if isinstance(X, PlacedRows):
        return X.neurons
    if X is not None:
        return as_array(model.predict(X if y is None else read_in_order(X, "y")))
    # A tree is fitted on one table, whose order is known.
    return model.map_.neurons_of(X, y is not None) if isinstance(model, SOM) else model.labels_


def one_target(y: Any, count: int, marks: str) -> Floats:
    """Return `y` as the one column of numbers that colours the `marks`."""
    values = read_targets(y, count).reshape(count, -1)
    if values.shape[1] != 1:
        raise ValueError(f"{marks} take their colour from one column of y, not {values.shape[1]}.")
    return values[:, 0]
