import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from somatlas.analysis.one_thread import _BlasLimit, _libraries, on_this_thread


@pytest.fixture(autouse=True)
def _find_libraries_anew():
    """An earlier test may have loaded FAISS, which brings a BLAS that somatlas does not call."""
    _libraries.cache_clear()


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_blas_has_one_thread_inside_and_its_own_number_after():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with on_this_thread():
            assert blas_threads() <= {1}
        assert blas_threads() == before


def test_the_last_user_to_leave_restores_the_limit():
    limit = _BlasLimit()
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with limit:
            with limit:
                pass
            assert blas_threads() <= {1}
        assert blas_threads() == before
