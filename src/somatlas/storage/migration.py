"""Bringing the estimators of an older file up to the present format."""

from __future__ import annotations

import numpy as np

from somatlas.storage import version_1
from somatlas.storage.descriptions import Description


def migrate(description: Description, version: int) -> Description:
    """Return the present form of a `description` from a file of that format `version`."""
    if version == 1:
        version_1.check_tensors(description)
        description = version_1_to_2(description)
    return description


def version_1_to_2(description: Description) -> Description:
    """Return version 2's description of a version 1 estimator.

    This is called for each estimator in a file, the innermost first. So the maps within `params`
    and `fitted` are estimators already. `fitted` is None for a map that is only a parameter.
    """
    fitted = description["fitted"]
    if fitted is not None and description["class"] in ("SOM", "GrowingSOM"):
        # Version 1 learned from every row, and its last width followed from the parameters.
        fitted = fitted | {
            "scale": description["params"]["scale"],
            "gross_outliers": np.empty(0, np.int64),
            "sigma_final": None,
            "in_order": True,
        }
    return description | {"fitted": fitted, "requests": {}, "table_reading": None}
