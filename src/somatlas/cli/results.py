"""The tables and folders that the command writes."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, HierarchicalSOM, plot
from somatlas.analysis.clustering import clusters_of
from somatlas.cli.answers import answers, leaves
from somatlas.cli.batches import Features
from somatlas.cli.clusters import Portraits
from somatlas.data.targets import is_categorical
from somatlas.plot.gallery import FORMATS
from somatlas.plot.inputs import Model, fitted_map

_FIGURES, _SUFFIXES = "|".join(plot.__all__), "|".join(FORMATS)
_OURS = re.compile(
    rf"model\.som|(rows|neurons|clusters)\.csv|map\.html|({_FIGURES})(_\d+)?\.({_SUFFIXES})"
)
_FORMULA, _NUMBER = r"^(\s*[=+\-@][\s\S]|[\t\r])", r"^\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*$"


def placed_rows(
    features: Features, model: Model | HierarchicalSOM, labels: Any = None
) -> Iterator[pl.DataFrame]:
    """Yield the user's rows with their place and the model's answers; without a place it is -1.

    `labels` are the rows' neurons, if they are known already.
    """
    source, start = features.source, 0
    for batch in source.batches(source.names):
        frame = features.of(batch)
        X = frame if hasattr(model, "feature_names_in_") else frame.to_numpy()
        if isinstance(model, HierarchicalSOM):
            added = leaves(model, X)
        else:
            som, known = (
                fitted_map(model),
                None if labels is None else labels[start : start + len(X)],
            )
            neurons, distances = som._bmus_and_distances(X, known)
            added = _places(som, neurons, getattr(model, "clustering_", None))
            added |= {"distance": distances, **answers(model, X, neurons)}
        yield batch.cells.hstack(_clear_of(source.names, added))
        start += len(X)


def neurons_table(som: SOM, clustering: Clustering, target: pl.Series | None) -> pl.DataFrame:
    """Return each neuron's place, cluster, rows and target, then its prototype."""
    names, n_neurons = som._feature_names(), som.grid_.n_neurons
    added = _places(som, np.arange(n_neurons), clustering)
    added |= {"hits": som.build_map("hit").ravel(), "u_matrix": som.build_map("distance").ravel()}
    if target is not None and _holds_labels(target):
        added[f"majority_{target.name}"] = _majority(som, target)
    elif target is not None:
        added[f"mean_{target.name}"] = som.build_map("metric", y=target).ravel()
    prototypes = pl.DataFrame(som.codebook_.reshape(n_neurons, -1), schema=names, orient="row")
    return pl.DataFrame(_clear_of(names, added)).hstack(prototypes)


def clusters_table(
    portraits: Portraits, clustering: Clustering, target: pl.Series | None
) -> pl.DataFrame:
    """Return each cluster's number of rows and target, then its mean of every feature."""
    numbers = range(clustering.n_clusters)
    added: dict[str, Any] = {"cluster": numbers, "rows": portraits.sizes}
    if target is not None:
        y, labelled = pl.col("y"), _holds_labels(target)
        rows = pl.DataFrame({"cluster": clustering.labels, "y": target}).drop_nulls()
        typical = dict(
            rows.group_by("cluster").agg(y.mode().sort().first() if labelled else y.mean()).rows()
        )
        added[f"{'majority' if labelled else 'mean'}_{target.name}"] = [*map(typical.get, numbers)]
    means = dict(zip(portraits.names, portraits.means.T, strict=True))
    return pl.DataFrame([*_clear_of(portraits.names, added), *_clear_of([], means)])


def write_csv(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write UTF-8 CSV in which an apostrophe keeps text from running as a formula."""

    def safe(text: pl.Series) -> pl.Series:
        risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(risky, text).alias(text.name) if risky.any() else text

    for number, table in enumerate(batches):
        header = [] if number else [pl.DataFrame([[n] for n in safe(pl.Series(table.columns))])]
        body = pl.DataFrame(
            [safe(c).replace("", None) if c.dtype == pl.String else c for c in table]
        )
        for part in (*header, *body.iter_slices(50_000)):
            file.write(part.write_csv(include_header=False).encode())


def earlier_results(folder: Path, source: Path | None, force: bool) -> list[Path]:
    """Return the results in `folder` that a new run replaces, if it may."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, and {folder} is a file.")
    found = sorted(p for p in folder.glob("*") if _OURS.fullmatch(p.name))
    for path in found:
        require_free(path, [source] if source else [], force)
    return found


def require_free(path: Path, inputs: list[Path], force: bool) -> None:
    """Refuse to overwrite an input ever, and anything else without `force`."""
    if not path.exists():
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is an input, and would be overwritten. Choose another --out.")
    if path.is_dir():
        raise ValueError(
            f"{path} is a folder, where a file is to be written. Choose another --out."
        )
    if not force:
        raise FileExistsError(
            f"{path} exists already. Pass --force to overwrite, or choose another --out."
        )


@contextmanager
def staged(folder: Path, earlier: list[Path]) -> Iterator[Path]:
    """Yield a draft folder, whose files replace the `earlier` ones once they are all there."""
    folder = folder.resolve()
    draft = (
        next(p for p in (folder, *folder.parents) if p.exists()) / f".somatlas-{uuid.uuid4().hex}"
    )
    try:
        draft.mkdir()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield draft
        folder.mkdir(parents=True, exist_ok=True)
        written = {path.replace(folder / path.name).name for path in list(draft.iterdir())}
        for path in earlier:
            if path.name not in written:
                path.unlink(missing_ok=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _holds_labels(target: pl.Series) -> bool:
    return target.dtype == pl.Enum or is_categorical(target)


def _majority(som: SOM, target: pl.Series) -> Any:
    # An Enum's numbers stand in for its labels, which NumPy would hold as a string for each row.
    winners = som.build_map("classification", y=target.to_physical()).ravel().tolist()
    if not isinstance(target.dtype, pl.Enum):
        return winners
    return [None if code is None else target.dtype.categories[int(code)] for code in winners]


def _places(som: SOM, neurons: Any, clustering: Clustering | None) -> dict[str, Any]:
    x, y = np.vstack([som.grid_.positions, [np.nan, np.nan]])[neurons].T
    places = {"neuron": neurons, "som_x": x, "som_y": y}
    if clustering is not None:
        places["cluster"] = clusters_of(clustering.neuron_labels, neurons)
    return places


def _clear_of(names: list[str], added: dict[str, Any]) -> list[pl.Series]:
    """Return the `added` columns, prefixed where the user has a column of that name."""
    taken, columns = set(names), []
    for name, values in added.items():
        while name in taken:
            name = f"som_{name}"
        taken.add(name)
        column = pl.Series(name, values)
        columns.append(column.fill_nan(None) if column.dtype.is_float() else column)
    return columns
