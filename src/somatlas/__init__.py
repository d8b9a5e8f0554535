"""Fast, exact self-organizing maps on PyTorch, with a scikit-learn interface."""

from somatlas.analysis.clustering import Clustering
from somatlas.compilation import compile_kernels
from somatlas.estimators.classifier import SOMClassifier
from somatlas.estimators.clusterer import SOMClustering
from somatlas.estimators.jitl import JITLRegressor
from somatlas.estimators.outliers import SOMOutlierDetector
from somatlas.estimators.som import SOM
from somatlas.grid import Grid
from somatlas.training.loop import ScaleWarning

__version__ = "0.1.0"
__all__ = [
    "SOM",
    "Clustering",
    "Grid",
    "JITLRegressor",
    "SOMClassifier",
    "SOMClustering",
    "SOMOutlierDetector",
    "ScaleWarning",
    "compile_kernels",
]
