"""The distances between a row and a prototype: a file for each, and their names."""

from somatlas.distances.base import SQUARED_FORMS, Distance, Form
from somatlas.distances.chebyshev import Chebyshev
from somatlas.distances.cosine import Cosine
from somatlas.distances.euclidean import Euclidean
from somatlas.distances.manhattan import Manhattan
from somatlas.distances.scaling import Scaling

__all__ = ["DISTANCES", "SQUARED_FORMS", "Distance", "Euclidean", "Form", "Scaling"]

DISTANCES: dict[str, type[Distance]] = {
    kind.name: kind for kind in (Euclidean, Manhattan, Cosine, Chebyshev)
}
