"""A fit that has been checked, and is ready to run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from somatlas.data.devices import Work
from somatlas.data.encoding import Encoding
from somatlas.data.error_bars import with_errors
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.stream_rows import open_rows
from somatlas.data.survey import Survey, learn_encoding
from somatlas.data.table import Table
from somatlas.fitted_map import FittedMap
from somatlas.grid import Grid
from somatlas.resources import require_memory
from somatlas.search.chooser import require_backend
from somatlas.training.initialization import auto_neurons
from somatlas.training.settings import Settings


class Job(NamedTuple):
    """What to train, and on which rows."""

    settings: Settings
    schema: Schema
    rows: Rows

    @classmethod
    def check(
        cls,
        params: Mapping[str, Any],
        table: Table,
        sample_weight: Any = None,
        errors: Any = None,
        old: FittedMap | None = None,
        all_zero: bool = False,
        encoding: Encoding | None = None,
    ) -> Job:
        """Check a fit, or an update of an `old` map.

        In a shard the weights may be `all_zero`, and the `encoding` is that of all shards.
        """
        if old:
            schema = old.schema
        else:
            encoding = (
                encoding
                or table.encoding
                or learn_encoding(
                    [Survey.of(table, params["log"])], params["log"], params["layers"]
                )
            )
            schema = Schema.of(encoding, params["feature_weights"], params["layer_weights"])
        table, settings = schema.encode(table), Settings.parse(params, schema.encoding)
        grid = old.grid if old else None if settings.growth else settings.grid
        work = None  # the step rules take a few rows at a time, which no GPU repays
        if settings.algorithm == "batch" and settings.search_backend == "auto":
            n_neurons = (
                grid.n_neurons
                if grid
                else round(auto_neurons(len(table.values), settings.sized_for_clusters))
            )
            work = Work(n_neurons, passes=(settings.n_epochs or 2) + 1)
        rows = open_rows(table, params["device"], sample_weight, work, all_zero)
        rows = with_errors(rows, errors, schema.scaling.unit)
        if errors is not None and settings.algorithm != "batch":
            raise ValueError(f"errors= needs algorithm='batch', not {settings.algorithm!r}.")
        require_backend(settings.search_backend, old.distance if old else settings.distance, rows)
        if grid and not old:
            require_room(grid, rows)
        return cls(settings, schema, rows)


def require_room(grid: Grid, rows: Rows) -> Grid:
    """Return `grid`, if there is memory enough to train a map on it."""
    copies = 24 if grid.hexagonal else 16  # sums in flight, their smoothing, the search's layout
    copies, n_features = 6 if rows.sparse_chunk else copies, rows.n_features
    require_memory(
        8 * grid.n_neurons * (copies * n_features + 64),
        f"A map of shape {grid.shape} with {n_features:,} features",
        "Choose a smaller shape, or fewer features.",
    )
    return grid
