"""Fast, exact self-organizing maps on PyTorch, with a scikit-learn interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from somatlas.version import __version__ as __version__

if TYPE_CHECKING:
    from somatlas import nn as nn
    from somatlas import plot as plot
    from somatlas.analysis.clustering.result import Clustering as Clustering
    from somatlas.analysis.off_map import Placement as Placement
    from somatlas.compilation import compile_kernels as compile_kernels
    from somatlas.data.chunks import Chunks as Chunks
    from somatlas.data.encoding import UnknownLevelWarning as UnknownLevelWarning
    from somatlas.estimators.classifier import SOMClassifier as SOMClassifier
    from somatlas.estimators.clusterer import SOMClustering as SOMClustering
    from somatlas.estimators.growing import GrowingSOM as GrowingSOM
    from somatlas.estimators.hierarchical import HierarchicalSOM as HierarchicalSOM
    from somatlas.estimators.jitl import JITLRegressor as JITLRegressor
    from somatlas.estimators.loading import load as load
    from somatlas.estimators.outliers import SOMOutlierDetector as SOMOutlierDetector
    from somatlas.estimators.som import SOM as SOM
    from somatlas.explorer import explore as explore
    from somatlas.fitted_map import FittedMap as FittedMap
    from somatlas.grid import Grid as Grid
    from somatlas.tables import read_table as read_table
    from somatlas.training.loop import ScaleWarning as ScaleWarning

# Each name loads on first use, so that the command can answer --help without importing torch.
_HOMES = {
    "SOM": "estimators.som",
    "GrowingSOM": "estimators.growing",
    "HierarchicalSOM": "estimators.hierarchical",
    "SOMClustering": "estimators.clusterer",
    "SOMClassifier": "estimators.classifier",
    "JITLRegressor": "estimators.jitl",
    "SOMOutlierDetector": "estimators.outliers",
    "Chunks": "data.chunks",
    "Clustering": "analysis.clustering.result",
    "FittedMap": "fitted_map",
    "Grid": "grid",
    "Placement": "analysis.off_map",
    "ScaleWarning": "training.loop",
    "UnknownLevelWarning": "data.encoding",
    "compile_kernels": "compilation",
    "explore": "explorer",
    "load": "estimators.loading",
    "read_table": "tables",
    "nn": "nn",
    "plot": "plot",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'somatlas' has no attribute {name!r}")
    module = import_module(f"somatlas.{_HOMES[name]}")
    return module if _HOMES[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
