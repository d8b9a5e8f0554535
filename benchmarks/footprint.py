"""Memory, growth with the rows, and the cost of compiling."""

import tempfile
from functools import partial

import numpy as np

from benchmarks import peers, workloads
from benchmarks.processes import in_new_process, peak_megabytes
from benchmarks.timing import heading, ms, once, row, side_by_side, times
from somatlas import SOM, compile_kernels


def memory(_):
    """Peak memory beyond the input and the labels, each case in a new process (Linux)."""
    heading("Memory", "Rows x features, map", "Fit, s", "Predict and both errors, s", "Peak MB")
    for n, d, side in ((7_000_000, 6, 115), (60_000, 784, 50)):
        fit, queries, peak = in_new_process(_measure_memory, n, d, side)
        row(f"{n:,} x {d}, {side}x{side}", f"{fit:.1f}", f"{queries:.1f}", f"{peak:.0f}")


def growth(_):
    """Time against rows, at a fixed shape."""
    heading("Growth on a 30x30 map", "Rows x 20", "ms", "Against a tenth of the rows")
    works = [workloads.blobs(n, 20) for n in (40_000, 400_000, 4_000_000)]
    seconds = side_by_side(*(partial(peers.somatlas, work) for work in works), repeats=5)
    for i, work in enumerate(works):
        row(f"{len(work.train):,}", ms(seconds[i]), times(seconds[i] / seconds[i - 1]) if i else "")


def startup(_):
    """What the first large fit of a process pays beyond the later ones."""
    heading("First large fit: extra seconds", "Cold cache", "Cached")
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([in_new_process(_measure_startup, NUMBA_CACHE_DIR=cache) for _ in "12"])
    row(*(f"{seconds:.2f}" for seconds in np.median(runs, axis=0)))


def _measure_startup():
    fit = partial(peers.somatlas, workloads.patches(30))
    return once(fit)[0] - side_by_side(fit, repeats=3)[0]


def _measure_memory(n, d, side):
    X = workloads.blobs(n, d).train
    compile_kernels()
    peak = peak_megabytes()
    fit, som = once(lambda: SOM((side, side), verbose=False).fit(X))
    queries, _ = once(lambda: (som.predict(X), som.quantization_error(X), som.topographic_error(X)))
    return fit, queries, peak() - 2 * som.labels_.nbytes / 1e6
