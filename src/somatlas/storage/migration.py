"""Bringing the estimators of an older file up to the present format."""

from __future__ import annotations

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
    return description | {"requests": {}}
