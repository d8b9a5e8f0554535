"""A float32 shortlist on another device loses no neuron, and spares the CPU nearly all rows."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

from somatlas import SOM
from somatlas.data.devices import CPU
from somatlas.data.rows import Chunk
from somatlas.estimators import inputs, som
from somatlas.grid import Grid
from somatlas.metrics import Metric
from somatlas.search import screened
from somatlas.search.brute import BruteSearch
from somatlas.search.screened import screened_on

import reference
import simulated_gpu


def prepared(search, X, W, name="euclidean", weights=None):
    ones = torch.ones(X.shape[1], dtype=torch.float64)
    metric = Metric.build(name, ones if weights is None else torch.tensor(weights), ones * 0, ones)
    prototypes = metric.prepare_codebook(torch.from_numpy(W).double())
    chunk = Chunk(slice(0, len(X)), torch.from_numpy(X), None, bool(np.isnan(X).any()))
    return search(Grid((1, len(W))), metric, prototypes, len(X)), chunk.prepared(
        metric.prepare_rows
    )


def best_two(*arguments):
    search, chunk = prepared(*arguments)
    with simulated_gpu.watching(float64=False):
        return np.stack(search.match(chunk, second=True)[:2])


def near_ties(rng, d, noise):
    centres = rng.normal(size=(12, d))
    return (centres[rng.integers(12, size=n)] + rng.normal(0, noise, (n, d)) for n in (200, 120))


class RoundedFactors(TorchDispatchMode):
    """What a reduced precision allows, and most CPUs do not do: factors cut to bfloat16."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket is torch.ops.aten.addmm_ and args[0].dtype == torch.float32:
            args = (args[0], *(factor.bfloat16().float() for factor in args[1:]))
        return op(*args, **kwargs or {})


@contextmanager
def reduced_products():
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = [backend.fp32_precision for backend in backends]
    torch.set_float32_matmul_precision("medium")
    try:
        with RoundedFactors():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("metric", reference.METRICS)
def test_the_neurons_of_the_definition(device, metric, gaps, tied, rng):
    X, W = (rng.normal(size=(n, 5)).round(0 if tied else 9) for n in (50, 30))
    X, weights = reference.with_gaps(X, rng) if gaps else X, np.array([1, 4, 0, 0.25, 1])
    W[7] *= not tied  # a prototype without a direction
    expected = reference.best_two(reference.distances(X, W, metric, weights))
    assert_array_equal(best_two(screened_on(device), X, W, metric, weights), expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", reference.HARD_NUMBERS)
def test_numbers_that_float32_gets_wrong(device, kind, metric, gaps, rng):
    X, W = (reference.HARD_NUMBERS[kind](rng.normal(size=(n, 6))) for n in (30, 40))
    if gaps:
        X[::2, 2] = np.nan
    D = reference.distances(X, W, metric)
    found = np.take_along_axis(D, best_two(screened_on(device), X, W, metric).T, axis=1)
    assert_allclose(found, np.sort(D, axis=1)[:, :2], rtol=1e-11)


@pytest.mark.parametrize("metric", reference.METRICS)
def test_rows_far_beyond_float32(device, metric, rng):
    W = rng.normal(size=(30, 3)) * 1e-30
    X = np.vstack([rng.normal(size=(10, 3)) * 10.0**power for power in (-60, -22, -11, 8, 100)])
    assert_array_equal(
        best_two(screened_on(device), X, W, metric), best_two(BruteSearch, X, W, metric)
    )


@pytest.mark.parametrize(
    "setting", [reduced_products, lambda: torch.autocast("cpu"), torch.no_grad]
)
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("d", [3, 200])
def test_near_ties_under_any_precision(device, d, gaps, setting, rng):
    for noise in (1e-8, 1e-4, 1e-3, 1e-2, 1e-1):
        X, W = near_ties(rng, d, noise)
        if gaps:
            X[::2, 0] = np.nan
        expected = np.nansum(np.square(X[:, None] - W), axis=2).argsort(axis=1)[:, :2].T
        for where in (device, CPU):
            with setting():
                assert_array_equal(best_two(screened_on(where), X, W), expected)


@pytest.mark.parametrize("setting", [reduced_products, torch.no_grad])
@pytest.mark.parametrize("metric", reference.METRICS)
def test_the_device_settles_usual_rows_in_a_few_bounded_blocks(metric, setting, rng, monkeypatch):
    X, W = rng.normal(size=(1000, 8)), rng.normal(size=(400, 8))
    search, chunk = prepared(screened_on(simulated_gpu.DEVICE), X, W, metric)
    with setting():
        assert search.shortlist(chunk.values, False, 2)[1].double().mean() > 0.99
    with simulated_gpu.watching() as watch:
        whole = search.match(chunk).best
    assert len(watch.waits) == 3  # the rows go, and the neurons and their scores return
    monkeypatch.setattr(screened, "scratch_cells", lambda _: 50_000)
    with simulated_gpu.watching() as watch:
        assert_array_equal(search.match(chunk).best, whole)
    assert watch.largest <= 50_000


def test_a_map_too_small_to_screen(device, rng):
    X, W = rng.normal(size=(20, 3)), rng.normal(size=(4, 3))
    expected = reference.best_two(reference.distances(X, W))
    assert_array_equal(best_two(screened_on(device), X, W), expected)


@pytest.mark.parametrize("metric", reference.METRICS)
def test_a_whole_fit_that_shortlists_on_the_device(device, metric, rng, monkeypatch):
    X = reference.with_gaps(np.concatenate(list(near_ties(rng, 4, 1e-5))), rng)
    expected = SOM((6, 7), metric=metric).fit(X)
    rows = inputs.read_rows
    monkeypatch.setattr(som, "read_rows", lambda *args: replace(rows(*args), screen=device))
    with simulated_gpu.watching(float64=False):
        assert_allclose(SOM((6, 7), metric=metric).fit(X).codebook_, expected.codebook_, atol=1e-9)
