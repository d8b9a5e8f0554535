"""Whether text shapes the map without being asked for.

A column of few values cuts every group of rows into pieces, unless it goes together with other
columns. So text is used only where it has a pattern of its own and is most of the table.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.cli.features import Features

FEW_LEVELS = 20
_FEW_NUMBERS = 10  # a column with no more different numbers cuts the rows as text does
_FEWEST_RELATED = 4  # fewer text columns gave no groups in any table that was tried
_SAMPLE_ROWS = 2000
_LEAST_STRENGTH = 0.2  # Cramér's V
_LEAST_EVIDENCE = 3.5  # standard errors


def columns_to_leave(features: Features, texts: Collection[str]) -> dict[str, str]:
    """Return the features that should not shape the map, and why. The `texts` have few levels."""
    numbers = [name for name in features.columns if name not in features.categories]
    needed = max(_FEWEST_RELATED, len(numbers) + 1)
    if len(texts) >= needed:
        names = [*texts, *numbers]
        sample = _sample(replace(features, columns={n: features.columns[n] for n in names}))
        codes = {column.name: _codes(column) for column in sample}
        few = {n: c for n, c in codes.items() if n in texts or c.max() < _FEW_NUMBERS}
        related = _related(few)
        if len(related.intersection(texts)) >= needed:
            return {n: "few values, unrelated to the text used" for n in few if n not in related}
    return dict.fromkeys(texts if numbers else (), "text")


def _sample(features: Features) -> pl.DataFrame:
    total = int(features.chosen.sum())
    places = np.random.default_rng(0).choice(total, min(total, _SAMPLE_ROWS), replace=False)
    return features.take(np.sort(places))


def _codes(column: pl.Series) -> NDArray[np.int64]:
    """Return a number from 0 for each different value, and -1 for a gap."""
    return (column.alias("").rank("dense").cast(pl.Int64).fill_null(0) - 1).to_numpy()


def _related(codes: dict[str, NDArray[np.int64]]) -> set[str]:
    """Return the columns that go together with at least one other."""
    found: set[str] = set()
    for first, second in combinations(codes, 2):
        if not {first, second} <= found and _go_together(codes[first], codes[second]):
            found |= {first, second}
    return found


def _go_together(first: NDArray[np.int64], second: NDArray[np.int64]) -> bool:
    """Return whether a chi-squared test finds a relation that is both clear and strong."""
    both = (first >= 0) & (second >= 0)
    counts = np.bincount(first[both] * FEW_LEVELS + second[both], minlength=FEW_LEVELS**2)
    counts = counts.reshape(FEW_LEVELS, FEW_LEVELS)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chi_squared = ((counts - expected) ** 2 / expected).sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    variance = 2 / (9 * freedom)  # of the cube root, which is nearly normal (Wilson and Hilferty)
    evidence = ((chi_squared / freedom) ** (1 / 3) - 1 + variance) / variance**0.5
    strength = np.sqrt(max(chi_squared - freedom, 0) / counts.sum() / (min(counts.shape) - 1))
    return bool(evidence > _LEAST_EVIDENCE and strength > _LEAST_STRENGTH)
