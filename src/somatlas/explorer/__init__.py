"""An interactive page of a map, for a notebook or a browser."""

from __future__ import annotations

import html
from typing import Any

from somatlas.analysis.clustering import Clustering
from somatlas.data.parameters import Reader
from somatlas.estimators.som import SOM
from somatlas.files import PathLike, replacing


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
        """Write the page as one file."""
        with replacing(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        look = "width: 100%; height: 920px; border: 0; background: white"
        return f'<iframe style="{look}" srcdoc="{html.escape(self.html)}"></iframe>'


def explore(
    som: SOM,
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
        A fitted map.
    X : table
        The rows. The layers and the comparison of features use all of them.
    y : array, optional
        Labels, or numeric targets.
    clustering : Clustering, optional
        The default is ``som.cluster()``.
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

    most = Reader({"max_rows": max_rows}).whole("max_rows", 0)
    content = gather(som, X, y, som.cluster() if clustering is None else clustering, most)
    return Explorer(render(som.grid_, content, title))
