"""Setting up a fit on several ranks, after checking that all are about to fit the same map."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from somatlas.data.devices import named_device
from somatlas.data.stream import read_input
from somatlas.data.survey import Survey, learn_encoding
from somatlas.data.table import NoRowsError, Table, read_numbers
from somatlas.distributed.ranks import Ranks
from somatlas.distributed.sharded_rows import ShardedRows
from somatlas.history import Record
from somatlas.training.job import Job

_OWN_PARAMS = ("device", "search_backend", "callback", "random_state", "verbose")


def sharded_job(params: Mapping[str, Any], X: Any, sample_weight: Any, errors: Any) -> Job:
    """Return the job of all ranks, in which `X` is this rank's shard."""
    ranks = Ranks(named_device(params["device"], X))
    table = _read_shard(X, params, ranks)
    weights = sample_weight if len(table.values) else None
    surveys = ranks.share(lambda: Survey.of(table, params["log"]) if len(table.values) else None)
    encoding = learn_encoding([*filter(None, surveys)], params["log"], params["layers"])
    if len(set(ranks.share(lambda: errors is None))) > 1:
        raise ValueError("Pass errors= on every rank, or on none.")
    errors = errors if len(table.values) or errors is None else 1.0
    job = ranks.each(
        lambda: Job.check(params, table, weights, errors, None, ranks.size > 1, encoding)
    )
    own, rows = job.settings, ShardedRows(ranks.each(job.rows.resident), ranks)

    def any_stops(record: Record) -> bool:
        return any(ranks.share(lambda: bool(own.callback and own.callback(record))))

    settings = replace(
        own,
        callback=any_stops if any(ranks.share(lambda: own.callback is not None)) else None,
        random_state=ranks.share(own.generator)[0],
        verbose=ranks.rank == 0 and own.verbose,
    )
    return Job(settings, job.schema, rows)


def _read_shard(X: Any, params: Mapping[str, Any], ranks: Ranks) -> Table:
    """Read this rank's rows, and refuse columns or `params` that differ between the ranks."""
    table, own = ranks.each(partial(_read, X, params))
    own_columns = table and (table.columns or table.values.shape[1])
    settings, contents = zip(*ranks.share(lambda: (own, own_columns)), strict=True)
    for rank, others in enumerate(settings):
        if differing := [key for key, value in others.items() if value != settings[0][key]]:
            raise ValueError(
                f"Rank {rank} has {differing[0]}={others[differing[0]]}, but rank 0 has "
                f"{settings[0][differing[0]]}. Every rank must fit with the same parameters."
            )
    filled = [(rank, columns) for rank, columns in enumerate(contents) if columns]
    if not filled:
        raise NoRowsError("X has no rows on any rank.")
    first, columns = filled[0]
    for rank, others in filled:
        if others != columns:
            raise ValueError(
                f"X has the columns {others} on rank {rank}, but {columns} on rank {first}. "
                "Every shard needs the same columns, in the same order."
            )
    width, names = (columns, None) if isinstance(columns, int) else (len(columns), columns)
    return table or Table(None, np.empty((0, width)), names)


def _read(X: Any, params: Mapping[str, Any]) -> tuple[Table | None, dict[str, Any]]:
    """Return this rank's table, if it has rows, and the parameters that all ranks must share."""
    if params["algorithm"] != "batch":
        raise ValueError(
            "distributed=True needs algorithm='batch': the other rules take the rows in turn."
        )
    shared = {key: _summary(value) for key, value in params.items() if key not in _OWN_PARAMS}
    try:
        return read_input(X, repeatedly=True), shared
    except NoRowsError:
        return None, shared


def _summary(value: Any) -> Any:
    """Return what two processes can compare of a parameter."""
    if callable(value):
        return "a callable"
    if hasattr(value, "keys"):
        return {str(key): _summary(item) for key, item in value.items()}
    if not np.ndim(value):
        return value
    if any(isinstance(item, str) for item in value):  # names of columns
        return list(map(str, value))
    numbers = read_numbers(value, "A parameter that is an array")
    if numbers.size <= 8:
        return numbers.tolist()
    return f"an array with checksum {zlib.crc32(numbers.tobytes()):x}"
