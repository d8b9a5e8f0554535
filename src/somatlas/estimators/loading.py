"""Opening a saved estimator."""

from pathlib import Path
from typing import Any

from somatlas import storage
from somatlas.estimators.classifier import SOMClassifier
from somatlas.estimators.clusterer import SOMClustering
from somatlas.estimators.growing import GrowingSOM
from somatlas.estimators.hierarchical import HierarchicalSOM
from somatlas.estimators.jitl import JITLRegressor
from somatlas.estimators.outliers import SOMOutlierDetector
from somatlas.estimators.som import SOM
from somatlas.files import PathLike

_MAPS = (SOM, GrowingSOM, HierarchicalSOM)
_OVER_A_MAP = (SOMClustering, SOMClassifier, JITLRegressor, SOMOutlierDetector)


def load(path: PathLike) -> Any:
    """Return the estimator that ``save(path)`` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : path
        The file, or a folder that the command wrote.

    Returns
    -------
    estimator
        Fitted as it was. If its `device` is not available here, that becomes "auto".
    """
    path = Path(path).expanduser()
    path = path / "model.som" if path.is_dir() else path
    return storage.read(path, {kind.__name__: kind for kind in (*_MAPS, *_OVER_A_MAP)})
