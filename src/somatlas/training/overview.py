"""The summary of the rows that a map's shape and its start are taken from."""

import numpy as np

from somatlas.data.preparation import TrainingData
from somatlas.training.plan import SAMPLE_FROM_ROWS
from somatlas.training.principal import EXACT_FEATURES, Principal, principal_components
from somatlas.training.settings import Settings

_OVERVIEW_ROWS = 512, 2048  # enough to place a start that the first epoch smooths over anyway
_OVERVIEW_CELLS = 2**21


def overview(settings: Settings, data: TrainingData) -> Principal:
    """Summarise the data."""
    rows = data.rows
    starts_by_pca = isinstance(settings.init, str) and settings.init == "pca"
    exact = settings.n_epochs is not None and starts_by_pca and rows.n_features <= EXACT_FEATURES
    if not exact and rows.n_counted > SAMPLE_FROM_ROWS:
        count = min(max(rows.n_counted // 8, _OVERVIEW_ROWS[0]), _OVERVIEW_ROWS[1])
        count = min(count, max(_OVERVIEW_CELLS // rows.n_features, _OVERVIEW_ROWS[0]))
        rows = rows.sample(count, np.random.default_rng(0))
    principal = principal_components(data, rows)
    if rows is not data.rows and not principal.deviations[0]:  # it missed the few rows that differ
        return principal_components(data, data.rows)
    return principal
