"""What every fitted map can say about rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from somatlas.analysis import errors, projection
from somatlas.data.chunks import is_stream
from somatlas.data.devices import CPU, Work, as_tensor
from somatlas.data.rows import Rows
from somatlas.data.stream import read_in_order
from somatlas.data.table import read_table
from somatlas.estimators.inputs import check_features, read_rows
from somatlas.grid import Floats, Grid, Indices
from somatlas.metrics import Metric
from somatlas.resources import own_threads
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Search
from somatlas.search.sweep import per_row
from somatlas.training.trained import History, Memory, Trained


class UnknownOrderError(ValueError, AttributeError):
    """The order of the training rows is unknown. Reading an attribute may raise it too."""


class MapQueries(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The methods that place rows on a fitted map."""

    search_backend: str
    device: str | torch.device
    codebook_: Floats
    labels_: Indices
    grid_: Grid
    history_: History
    n_features_in_: int
    _metric: Metric
    _memory: Memory
    _labels_in_order: bool  # False after a fit on a stream whose order changes

    def predict(self, X: Any) -> Any:
        """Return each row's BMU as ``row * cols + col``; ``grid_.coordinates`` splits it."""
        with self._query(X) as (search, rows):
            return rows.table.result(per_row(search, rows, lambda _, m: m.best, dtype=torch.int64))

    def bmu_distances(self, X: Any) -> Any:
        """Return each row's distance to its BMU, in scaled units."""
        with self._query(X) as (search, rows):
            return rows.table.result(projection.bmu_distances(search, rows))

    def distances(self, X: Any) -> Any:
        """Return the (n, neurons) distances from each row to every neuron, in scaled units."""
        with self._query(read_table(X)) as (search, rows):
            return rows.table.result(projection.all_distances(search, rows))

    def transform(self, X: Any) -> Any:
        """Return the (n, 2) planar position ``(x, y)`` of each row's BMU."""
        with self._query(X) as (search, rows):
            positions = as_tensor(self.grid_.positions, rows.device)
            xy = per_row(search, rows, lambda _, m: projection.look_up(positions, m.best), (2,))
            return rows.table.result(xy)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Train the map and return the `transform` of its rows, which must keep their order."""
        if is_stream(X):
            X = read_in_order(X, "the result of fit_transform", repeatedly=True)
        return super().fit_transform(X, y, **fit_params)

    def inverse_transform(self, X: Any) -> Any:
        """Return the prototype of the neuron nearest to each planar position ``(x, y)``."""
        check_is_fitted(self)
        table = read_table(X)
        if table.values.shape[1] != 2:
            raise ValueError(f"Positions need 2 columns, x and y; got {table.values.shape[1]}.")
        with own_threads():
            labels = self.grid_.nearest(Rows(table, CPU).read(slice(0, None)).values.numpy())
            codebook = as_tensor(self.codebook_, CPU).flatten(0, 1)
            return table.result(projection.look_up(codebook, torch.from_numpy(labels)))

    def embed(self, X: Any) -> Any:
        """Return a position inside each BMU's cell, drawn toward the neighbours a row resembles."""
        with self._query(X) as (search, rows):
            return rows.table.result(projection.embed(search, rows))

    def quantize(self, X: Any) -> Any:
        """Return each row's prototype: under cosine, at the row's length. A frame stays a frame."""
        with self._query(read_table(X)) as (search, rows):
            return rows.table.like_source(projection.reconstruct(search, rows, gaps_only=False))

    def impute(self, X: Any) -> Any:
        """Return a copy of `X` with each gap filled from the row's prototype."""
        with self._query(read_table(X)) as (search, rows):
            return rows.table.with_gaps_filled(projection.reconstruct(search, rows, gaps_only=True))

    def quantization_error(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean distance from a row to its BMU, in scaled units."""
        with self._query(X, sample_weight) as (search, rows):
            return errors.map_errors(search, rows, topographic=False)[0]

    def topographic_error(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose second-best neuron is no neighbour of their BMU."""
        with self._query(X, sample_weight) as (search, rows):
            return errors.map_errors(search, rows)[1]

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the Kaski-Lagus error, which grows with both distance and tearing.

        That error is the mean of a row's distance to its BMU plus the shortest path from there to
        its second-best neuron, stepping between adjacent neurons' prototypes.
        """
        with self._query(X, sample_weight) as (search, rows):
            return -errors.kaski_lagus_error(search, rows)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the names of `transform`'s two columns."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks the names
        return np.array(["som_x", "som_y"], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "codebook_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _query(
        self, X: Any, sample_weight: Any = None, among: Floats | None = None
    ) -> Iterator[tuple[Search, Rows]]:
        """Yield a search of the codebook as it is now, and the checked rows to search for.

        `among` replaces the codebook by a list of other points in the same space.
        """
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        grid = self.grid_ if among is None else Grid((1, len(among)))
        work = Work(grid.n_neurons) if self.search_backend == "auto" else None
        rows = read_rows(X, self.device, sample_weight, work)
        check_features(self, rows.table)
        metric = self._metric.to(rows.device)
        if metric.angular:
            rows = replace(rows, prepare=metric.prepare_rows)
        search = choose_search(self.search_backend, metric, rows, len(rows) * grid.n_neurons)
        with own_threads():
            points = (
                self._prototypes(metric, rows.device)
                if among is None
                else as_tensor(among, rows.device)
            )
            yield search(grid, metric, points, len(rows)), rows

    def _require_labels_in_order(self, needed_by: str, remedy: str) -> None:
        """Refuse to match `labels_` to the user's rows by position, if their order is unknown."""
        if not self._labels_in_order:
            raise UnknownOrderError(
                "This map was fitted on rows that came in another order on each pass, so "
                f"{needed_by} cannot be matched to them. {remedy}, with the shuffling turned off."
            )

    def _features(self) -> dict[str, Any]:
        """Return ``n_features_in_`` and any ``feature_names_in_``."""
        return {name: value for name, value in vars(self).items() if name.endswith("_in_")}

    def _feature_names(self) -> list[str]:
        """Return the features' names, or their numbers as text."""
        check_is_fitted(self)
        numbered = getattr(self, "column_labels_in_", map(str, range(self.n_features_in_)))
        return list(getattr(self, "feature_names_in_", numbered))

    def _trained(self) -> Trained:
        """Return the map's state, with the codebook as it is now."""
        check_is_fitted(self)
        prototypes = self._prototypes(self._metric, CPU)
        return Trained(
            self.grid_, self._metric, prototypes, self._memory, self.labels_, self.history_
        )

    def _prototypes(self, metric: Metric, device: torch.device) -> torch.Tensor:
        codebook = np.ascontiguousarray(self.codebook_, dtype=np.float64)
        flat = codebook.reshape(self.grid_.n_neurons, self.n_features_in_)
        return metric.prepare_codebook(as_tensor(flat, device))
