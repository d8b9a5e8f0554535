"""Which search serves a job."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec

from somatlas import compilation
from somatlas.data.rows import Rows
from somatlas.metrics import Metric
from somatlas.search import tensor_cores
from somatlas.search.brute import BruteSearch
from somatlas.search.contract import Search

BACKENDS = ("auto", "torch", "faiss")
_MOST_FUSED_FEATURES = 100_000  # beyond this, float32's rounding bound rules nothing out


def choose_search(
    backend: str, metric: Metric, rows: Rows, pairs: int, searches: int = 1
) -> type[Search]:
    """Return the search for a job that compares `pairs` rows and neurons in so many `searches`."""
    if backend == "faiss":
        _require_faiss(metric, rows)
        return _search_class("faiss_index", "FaissSearch")
    if backend == "auto" and rows.device.type == "cuda" and tensor_cores.usable(rows.device):
        return tensor_cores.TritonSearch
    if backend == "auto" and rows.device.type == "cpu" and rows.n_features <= _MOST_FUSED_FEATURES:
        per_feature = 5e-11 if metric.squared else 1e-9
        per_feature *= 3 if rows.gaps else 1
        seconds = searches * 2e-4 + pairs * (3e-9 + rows.n_features * per_feature)
        if compilation.SEARCH.use_for(seconds):
            return _search_class("fused", "FusedSearch")
    return BruteSearch


@cache
def _search_class(module: str, name: str) -> type[Search]:
    search: type[Search] = getattr(import_module(f"somatlas.search.{module}"), name)
    return search


def _require_faiss(metric: Metric, rows: Rows) -> None:
    if not metric.squared:
        raise ValueError(
            f"search_backend='faiss' serves the euclidean and cosine metrics, not {metric.name!r}. "
            "Use search_backend='auto'."
        )
    if rows.device.type != "cpu":
        raise ValueError("search_backend='faiss' runs on the CPU only. Use device='cpu'.")
    if find_spec("faiss") is None:
        raise ImportError(
            "search_backend='faiss' needs FAISS. Run `pip install faiss-cpu`, or use "
            "search_backend='auto'."
        )
