"""An interactive page of a map, for a notebook or a browser."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.parameters import Parameters
from somatlas.files import PathLike, replacing

if TYPE_CHECKING:
    from somatlas.explorer.listing import Listing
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
    columns: Any = None,
    time: Any = None,
    notes: Sequence[str] = (),
    max_rows: int = 100_000,
    title: str = "Self-organizing map",
    listing: Listing | None = None,
) -> Explorer:
    """Return a page that shows a map's clusters and planes, and the rows behind any part of it.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    X : table
        The rows. The layers and the comparison of columns use all of them. A pandas index is
        shown, and rows can be found by it.
    y : array, optional
        Labels, numeric targets, or a frame of both.
    clustering : Clustering, optional
        The default is a SOMClustering's own, or else ``som.cluster()``.
    columns : frame, series or dict of arrays, optional
        Further columns for the table, such as ids and names, matched with `X` by position. It may
        be the whole frame that `X` was taken from.
    time : str or array, optional
        Dates or numbers for a timeline, or the name of a column that holds them. The default is
        the first column of dates in the index or in `columns`.
    notes : list of str
        What else a reader should know about the data.
    max_rows : int, default=100000
        **The page contains rows of X, y and columns.** Of more rows than this, or more than 30
        values for each, it holds the outliers and a sample, and says so. With 0 it holds no rows.
    title : str
        The page's heading.
    listing : dict, optional
        Rows that are chosen and placed already, to list instead of those of `X`. The command
        passes a file's cells this way. `somatlas.explorer.listing.Listing` names the keys.

    Returns
    -------
    Explorer
    """
    from somatlas.explorer.content import gather
    from somatlas.explorer.page import render
    from somatlas.plot.inputs import clustering_of, fitted_map

    most = Parameters(max_rows=max_rows).whole("max_rows", 0)
    clustering, som = clustering_of(som, clustering), fitted_map(som)
    content = gather(som, X, y, clustering, most, columns, time, listing)
    content.notes[:0] = [notes] if isinstance(notes, str) else map(str, notes)
    return Explorer(render(content, str(title)))
