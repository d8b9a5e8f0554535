"""Checking that the ranks of a distributed fit are about to fit the same map."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from somatlas.data.stream import read_input
from somatlas.data.table import NoRowsError, Table, read_numbers
from somatlas.data.team import Team
from somatlas.estimators.inputs import describe_features

_OWN_PARAMS = ("device", "search_backend", "callback", "random_state", "verbose")


class Shard(NamedTuple):
    """One rank's rows. An `empty` one holds a stand-in row, which is to be given weight 0."""

    table: Table
    features: dict[str, Any]
    empty: bool


def read_shard(X: Any, params: Mapping[str, Any], team: Team) -> Shard:
    """Read this rank's rows, and refuse columns or `params` that differ between the ranks."""
    table = None

    def describe() -> tuple[dict[str, Any], Any]:
        nonlocal table
        if params["algorithm"] != "batch":
            raise ValueError(
                "distributed=True needs algorithm='batch': the other rules take the rows in turn."
            )
        shared = {key: _summary(value) for key, value in params.items() if key not in _OWN_PARAMS}
        try:
            table = read_input(X, repeatedly=True)
        except NoRowsError:
            return shared, None
        return shared, (table.columns or table.values.shape[1], describe_features(table))

    settings, contents = zip(*team.share(describe), strict=True)
    for rank, own in enumerate(settings):
        if differing := [key for key, value in own.items() if value != settings[0][key]]:
            raise ValueError(
                f"Rank {rank} has {differing[0]}={own[differing[0]]}, but rank 0 has "
                f"{settings[0][differing[0]]}. Every rank must fit with the same parameters."
            )
    filled: list[Any] = [(rank, *content) for rank, content in enumerate(contents) if content]
    if not filled:
        raise NoRowsError("X has no rows on any rank.")
    first, columns, features = filled[0]
    for rank, others, _ in filled:
        if others != columns:
            raise ValueError(
                f"X has the columns {others} on rank {rank}, but {columns} on rank {first}. "
                "Every shard needs the same columns, in the same order."
            )
    names = None if isinstance(columns, int) else columns
    stand_in = Table(None, np.ones((1, features["n_features_in_"])), names)
    return Shard(table or stand_in, features, table is None)


def _summary(value: Any) -> Any:
    """Return what two processes can compare of a parameter."""
    if callable(value):
        return "a callable"
    if hasattr(value, "keys"):
        return {str(key): item for key, item in value.items()}
    if not np.ndim(value):
        return value
    numbers = read_numbers(value, "A parameter that is an array")
    if numbers.size <= 8:
        return numbers.tolist()
    return f"an array with checksum {zlib.crc32(numbers.tobytes()):x}"
