"""An interactive page of a map, for a notebook or a browser."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.parameters import Parameters
from somatlas.files import PathLike, replacing

if TYPE_CHECKING:
    from somatlas.plot.inputs import Model


class Explorer:
    """A page that needs no server and no network. It shows itself in a notebook.

    Attributes
    ----------
    html : str
        The whole page.
    """

    def __init__(self, page: str) -> None:
        self.html = page

    def save(self, path: PathLike) -> None:
        """Write the page as one file.

        Parameters
        ----------
        path : path
        """
        with replacing(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        look = "width: 100%; height: 920px; border: 0; background: white"
        return f'<iframe style="{look}" srcdoc="{html.escape(self.html)}"></iframe>'


def explore(
    som: Model,
    X: Any,
    y: Any = None,
    *,
    clustering: Clustering | None = None,
    max_rows: int = 10_000,
    title: str = "Self-organizing map",
) -> Explorer:
    """Return a page on which to switch a map's layers, and select neurons to see their rows.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    X : table
        The rows. The layers and the comparison of features use all of them.
    y : array, optional
        Labels, numeric targets, or a frame of both.
    clustering : Clustering, optional
        The default is a SOMClustering's own, or else ``som.cluster()``.
    max_rows : int, default=10000
        **The page contains rows of X and y**: so many at most, and at most 400,000 values. It says
        when they are a sample. With 0 it contains only values for each neuron, for sharing.
    title : str
        The page's heading.

    Returns
    -------
    Explorer
    """
    from somatlas.explorer.content import gather
    from somatlas.explorer.page import render
    from somatlas.plot.inputs import clustering_of, fitted_map

    most = Parameters(max_rows=max_rows).whole("max_rows", 0)
    clustering, som = clustering_of(som, clustering), fitted_map(som)
    content = gather(som, X, y, clustering, most)
    return Explorer(render(som.grid_, content, title))
