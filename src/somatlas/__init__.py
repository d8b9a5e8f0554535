"""Fast, exact self-organizing maps on PyTorch, with a scikit-learn interface."""

from somatlas.compilation import compile_kernels
from somatlas.estimators.som import SOM
from somatlas.grid import Grid
from somatlas.training.loop import ScaleWarning

__version__ = "0.1.0"
__all__ = ["SOM", "Grid", "ScaleWarning", "compile_kernels"]
