"""Which search serves a job."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec

from somatlas import compilation
from somatlas.data.rows import Rows
from somatlas.distances import NORM_FORMS, SPARSE_FORMS, SQUARED_FORMS, Distance, Form
from somatlas.search.contract import Search
from somatlas.search.cuda import tensor_cores
from somatlas.search.generic import GenericSearch
from somatlas.search.shortlist import ShortlistSearch, correlation_search

BACKENDS = ("auto", "torch", "faiss")
_MOST_FUSED_FEATURES = 100_000  # beyond this, float32's rounding bound rules nothing out
_RATIO_FORMS = (Form.ABSOLUTES_OVER_TOTAL, Form.SQUARES_OVER_UNION)


def choose_search(
    backend: str, distance: Distance, rows: Rows, pairs: int, searches: int = 1
) -> type[Search]:
    """Return the search for a job that compares `pairs` rows and neurons in so many `searches`."""
    require_backend(backend, distance, rows)
    if backend == "faiss":
        return _search_class("faiss_index", "FaissSearch")
    sparse = rows.sparse_chunk and distance.form in SPARSE_FORMS and backend == "auto"
    if sparse and compilation.SPARSE.use_for(pairs * rows.n_features * 1e-10):
        return _search_class("cpu.sparse", "SparseSearch")
    if distance.form == Form.WARPED:
        return _search_class("warping", "WarpingSearch")
    if distance.form in _RATIO_FORMS or rows.errors is not None:
        seconds = searches * 2e-4 + pairs * (3e-9 + rows.n_features * 2e-9)
        if _may_fuse(backend, rows) and compilation.VARIANTS.use_for(seconds):
            return _search_class("cpu.variants", "VariantSearch")
        return GenericSearch
    if distance.form == Form.CENTRED_CHORD:
        return correlation_search(_norm_search(backend, Form.CHORD, rows, pairs, searches))
    if distance.form not in NORM_FORMS:
        return GenericSearch
    return _norm_search(backend, distance.form, rows, pairs, searches)


def _may_fuse(backend: str, rows: Rows) -> bool:
    return (
        backend == "auto" and rows.device.type == "cpu" and rows.n_features <= _MOST_FUSED_FEATURES
    )


def _norm_search(backend: str, form: Form, rows: Rows, pairs: int, searches: int) -> type[Search]:
    if backend == "auto" and rows.device.type == "cuda" and tensor_cores.usable(rows.device):
        return tensor_cores.TritonSearch
    if _may_fuse(backend, rows):
        per_feature = 5e-11 if form in SQUARED_FORMS else 1e-9
        per_feature *= 3 if rows.gaps else 1
        seconds = searches * 2e-4 + pairs * (3e-9 + rows.n_features * per_feature)
        if compilation.SEARCH.use_for(seconds):
            return _search_class("cpu.fused", "FusedSearch")
    return ShortlistSearch


@cache
def _search_class(module: str, name: str) -> type[Search]:
    search: type[Search] = getattr(import_module(f"somatlas.search.{module}"), name)
    return search


def require_backend(backend: str, distance: Distance, rows: Rows) -> None:
    """Refuse a `backend` that cannot serve this distance and these rows."""
    if backend != "faiss":
        return
    if distance.form not in SQUARED_FORMS:
        raise ValueError(
            "search_backend='faiss' serves the euclidean and cosine metrics, not "
            f"{distance.name!r}. Use search_backend='auto'."
        )
    if rows.errors is not None:
        raise ValueError(
            "search_backend='faiss' does not serve errors=. Use search_backend='auto'."
        )
    if rows.device.type != "cpu":
        raise ValueError("search_backend='faiss' runs on the CPU only. Use device='cpu'.")
    if find_spec("faiss") is None:
        raise ImportError(
            "search_backend='faiss' needs FAISS. Run `pip install faiss-cpu`, or use "
            "search_backend='auto'."
        )
