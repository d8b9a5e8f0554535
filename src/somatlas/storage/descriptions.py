"""An estimator as a dict of its class, its settings and what it has learned, and back."""

from __future__ import annotations

import re
from typing import Any

from sklearn import config_context

from somatlas.data.devices import is_available

Description = dict[str, Any]


def describe(estimator: Any) -> Description:
    """Return all that is saved of `estimator`."""
    kind = type(estimator).__name__
    if not type(estimator).__module__.startswith("somatlas."):
        raise ValueError(f"Only somatlas's own estimators can be saved, not the subclass {kind}.")
    fitted = hasattr(estimator, "n_features_in_")
    return {
        "class": kind,
        "params": estimator.get_params(deep=False),
        "output": getattr(estimator, "_sklearn_output_config", None),
        "requests": _metadata_requests(estimator),
        "table_reading": getattr(estimator, "table_reading_", None),
        "fitted": estimator.__saved_state__() if fitted else None,
    }


def build(description: Description, classes: dict[str, type]) -> Any:
    """Return the estimator that `description` stands for."""
    if description["class"] not in classes:
        raise ValueError(
            f"it names an estimator, {description['class']!r}, that this release lacks"
        )
    params = description["params"]
    if not is_available(params.get("device", "auto")):
        params["device"] = "auto"
    estimator = classes[description["class"]](**params)
    if description["output"]:
        estimator.set_output(**description["output"])
    with config_context(enable_metadata_routing=True):
        for method, requests in description["requests"].items():
            getattr(estimator, f"set_{method}_request")(**requests)
    if description["fitted"] is not None:
        estimator.__restore_state__(description["fitted"])
    if description["table_reading"] is not None:
        estimator.table_reading_ = description["table_reading"]
    return estimator


def _metadata_requests(estimator: Any) -> dict[str, dict[str, bool | str]]:
    """Return what `set_fit_request` and its like have set, for each method that has any."""
    routing = estimator.get_metadata_routing()
    found: dict[str, dict[str, bool | str]] = {}
    for method in re.findall(r"\bset_(\w+)_request\b", " ".join(dir(type(estimator)))):
        for name, alias in getattr(routing, method).requests.items():
            if alias is not None:
                found.setdefault(method, {})[name] = alias
    return found
