"""Figures of a fitted map, on matplotlib.

Each function takes the map first, or an estimator that holds one as `som_`. It accepts `ax` and
matplotlib's style keywords, and returns the Axes, or the Figure where there are several panels.
None shows, saves or restyles anything. A map's data coordinates are those of `SOM.transform`, with
row 0 at the bottom.
"""

from somatlas.data.targets import is_categorical as is_categorical
from somatlas.plot.canvas import MOST_CLASSES as MOST_CLASSES
from somatlas.plot.charts import compare_clusterings, elbow, learning_curves, silhouette
from somatlas.plot.gallery import FIGURES as FIGURES
from somatlas.plot.gallery import FORMATS as FORMATS
from somatlas.plot.gallery import save_all
from somatlas.plot.inputs import PlacedRows as PlacedRows
from somatlas.plot.maps import (
    classification_map,
    cluster_borders,
    cluster_map,
    component_planes,
    distance_map,
    hit_map,
    metric_map,
    rank_map,
    score_map,
)
from somatlas.plot.names import labels
from somatlas.plot.patterns import prototypes
from somatlas.plot.rows import samples, trajectory
from somatlas.plot.sensor import predictions
from somatlas.plot.series import contributions, control_chart, timeline
from somatlas.plot.star_charts import stars
from somatlas.plot.tree import hierarchy

__all__ = [
    "classification_map",
    "cluster_borders",
    "cluster_map",
    "compare_clusterings",
    "component_planes",
    "contributions",
    "control_chart",
    "distance_map",
    "elbow",
    "hierarchy",
    "hit_map",
    "labels",
    "learning_curves",
    "metric_map",
    "predictions",
    "prototypes",
    "rank_map",
    "samples",
    "save_all",
    "score_map",
    "silhouette",
    "stars",
    "timeline",
    "trajectory",
]
