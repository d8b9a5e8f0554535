"""Compiled code is cached on disk, and a small fit never waits for the compiler."""

import os
import subprocess
import sys

PRELUDE = """
import sys, numpy as np
from somatlas import SOM, compilation
def fit(n, **params):
    return SOM(**params).fit(np.random.default_rng(0).normal(size=(n, 20))).codebook_.sum()
"""


def run(code, cache, **settings):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | settings
    command = [sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_only_a_large_job_compiles_and_later_processes_reuse_it(tmp_path):
    cold = run(
        """
first = fit(1000)
assert "numba" not in sys.modules
for _ in range(10):
    fit(1000), fit(100, algorithm="online", n_epochs=3)
assert not compilation.SEARCH._ready and not compilation.ONLINE._ready
fit(200_000)
assert compilation.SEARCH._ready and fit(1000) == first
print(first)
""",
        tmp_path,
    )
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    warm = run(
        "print([fit(1000) for _ in range(10)][-1]); assert compilation.SEARCH._ready", tmp_path
    )
    assert warm == cold
    assert cached
    assert cached == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}


def test_the_kernels_also_compile_for_a_cpu_without_wide_vectors(tmp_path):
    code = """
compilation.SEARCH.load(may_compile=True)
from somatlas.search.cpu import simd
assert simd.ROWS == 4
for metric in ("euclidean", "manhattan", "cosine"):
    assert fit(3000, shape=(24, 24), metric=metric) == fit(
        3000, shape=(24, 24), metric=metric, search_backend="torch"
    )
"""
    run(code, tmp_path, NUMBA_CPU_NAME="generic")
