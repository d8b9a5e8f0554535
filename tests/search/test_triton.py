"""The Triton search: exact on a card and under the interpreter, and compiled for two cards."""

import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import SOM
from somatlas.data.rows import Chunk
from somatlas.distances import DISTANCES, Scaling
from somatlas.grid import Grid
from somatlas.search.cuda import tensor_cores
from somatlas.search.cuda.tensor_cores import TritonSearch, usable
from somatlas.search.shortlist import ShortlistSearch
from somatlas.training import loop, trainers

import reference

triton = pytest.importorskip("triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() and not INTERPRETED else CPU
SHAPE = (13, 21)  # five tiles, the last one partly filled
NEURONS = 13 * 21


@pytest.fixture(scope="session")
def _compiled():
    """Nothing here needs the kernels for the CPU."""


@pytest.fixture(autouse=True)
def _no_verdicts(monkeypatch):
    monkeypatch.setattr(tensor_cores, "_verdicts", {})
    monkeypatch.setattr(
        tensor_cores, "_UNSCREENED_PRODUCTS", 0
    )  # these few rows are to be screened


def prepared(X, codebook, metric="euclidean", weights=None, device=DEVICE):
    """Return a search of `codebook`, and `X` as its chunk."""
    rows, prototypes = (torch.as_tensor(a, device=device) for a in (X, codebook))
    ones = torch.ones(X.shape[1], dtype=torch.float64, device=device)
    weights = ones if weights is None else torch.as_tensor(weights, device=device).double()
    metric = DISTANCES[metric](Scaling(weights, 0 * ones, ones))
    prototypes = metric.prepare_codebook(prototypes.double().flatten(0, 1))
    chunk = Chunk(slice(0, len(X)), rows, None, bool(np.isnan(X).any()))
    search = TritonSearch(Grid(codebook.shape[:2]), metric, prototypes, len(X))
    return search, chunk.prepared(metric.prepare_rows)


def matches(*case, second=True, **options):
    search, chunk = prepared(*case, **options)
    return [part.cpu().numpy() for part in search.match(chunk, second)]


def assert_follows_the_reference(X, codebook, metric="euclidean", weights=None, second=True):
    D = reference.distances(X, codebook, metric, weights)
    best, runner_up, distance = matches(X, codebook, metric, weights, second=second)
    expected = reference.best_two(D)
    assert_array_equal(best, expected[0])
    assert_array_equal(runner_up, expected[1] if second and len(expected) == 2 else -1)
    assert_allclose(distance, D.min(axis=1), atol=1e-12)


def truncating_dot(builder, a, b, total, *_):
    """Multiply as the least accurate tensor cores do: four terms at a time, all truncated."""
    terms = a.data.astype(float)[:, None] * b.data.astype(float).T
    result = total.data.astype(float)
    for block in np.split(terms, terms.shape[2] // 4, axis=2):
        block = np.dstack([block, result])
        unit = np.ldexp(1.0, np.frexp(abs(block).max(axis=2))[1] - 24)
        fraction, exponent = np.frexp(np.trunc(block / unit[..., None]).sum(axis=2) * unit)
        result = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)
    return type(total)(result.astype(np.float32), total.dtype)


HARD_NUMBERS = {
    "1000 +- 0.1": lambda z: (1000 + 0.1 * z).astype(np.float32),
    "unix times": lambda z: 1.7e9 + z,
    "1e100": lambda z: 1e100 * z,
    "1e-100": lambda z: 1e-100 * z,
    "tight clusters": lambda z: 1e-3 * z + np.sign(z[:, :1]),
    "heavy tails": lambda z: np.exp(8 * z),
    "rows beyond float16": lambda z: z * (np.logspace(0, 5, len(z))[:, None] if len(z) < 99 else 1),
}


class TestKernels:
    __test__ = INTERPRETED or DEVICE != CPU

    @pytest.fixture(autouse=True)
    def _interpreter(self, monkeypatch):
        if not INTERPRETED:
            yield
            return
        from triton.runtime import interpreter

        # Triton 3.6 takes int() of a loop bound's 1-D array, which NumPy 2.4 refuses.
        def patch(tensor, scope, original=interpreter._patch_lang_tensor):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

        monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # the interpreter's state is global
        with np.errstate(all="ignore"):  # a card overflows in silence
            yield
        torch.set_num_threads(threads)

    @pytest.mark.parametrize("gaps", [False, True])
    @pytest.mark.parametrize("metric", reference.METRICS)
    def test_metrics_weights_and_gaps(self, metric, gaps, rng):
        X, codebook = rng.normal(size=(19, 5)), rng.normal(size=(*SHAPE, 5))
        if gaps:
            X = reference.with_gaps(X, rng)
            X[4, [0, 1, 3, 4]] = np.nan  # what is left has no weight
        assert_follows_the_reference(X, codebook, metric, [1, 2.5, 0, 0.3, 1])

    @settings(max_examples=12)
    @given(
        metric=st.sampled_from(["euclidean", "cosine"]),
        shape=st.sampled_from([SHAPE, (1, 193), (150, 1), (16, 16), (3, 5)]),
        d=st.integers(1, 40),
        gaps=st.booleans(),
        second=st.booleans(),
        dtype=st.sampled_from([np.float32, np.float64]),
        seed=st.integers(0, 999),
    )
    def test_ties_go_to_the_lowest_index(self, metric, shape, d, gaps, second, dtype, seed):
        rng = np.random.default_rng(seed)
        X, codebook = rng.integers(-1, 3, (9, d)).astype(dtype), rng.integers(-1, 3, (*shape, d))
        X = reference.with_gaps(X, rng) if gaps else X
        assert_follows_the_reference(X, codebook, metric, second=second)

    @pytest.mark.parametrize(
        ("kind", "d"), [*((kind, 3) for kind in HARD_NUMBERS), ("tight clusters", 70)]
    )
    def test_numbers_that_float32_gets_wrong(self, kind, d, rng):
        X, W = (HARD_NUMBERS[kind](rng.normal(size=(n, d))) for n in (21, NEURONS))
        *neurons, distance = matches(X, W.reshape(*SHAPE, d))
        D = cdist(X, W)
        assert_allclose(D[np.arange(len(X)), neurons].T, np.sort(D)[:, :2], rtol=1e-11)
        assert_allclose(distance, D.min(axis=1), rtol=1e-11)

    @pytest.mark.parametrize("shape", [(1, 1), (1, 2), SHAPE])
    def test_equal_prototypes(self, shape, rng):
        assert_follows_the_reference(rng.normal(size=(3, 2)), np.ones((*shape, 2)))

    def test_a_prototype_without_a_direction_is_at_right_angles(self, rng):
        codebook = rng.normal([1, 0], 0.01, (*SHAPE, 2))
        codebook[0, 0] = codebook[0, 20] = codebook[12, 20] = 0
        codebook[0, 10] = [1, 1]
        for x in ([-1.0, 0.0], [-0.5, 1.0]):  # alone, so that no other row opens a tile
            assert_follows_the_reference(np.array([x]), codebook, "cosine")

    @pytest.mark.parametrize(("d", "gaps"), [(3, False), (60, False), (50, True)])
    def test_the_limit_holds_every_winner_and_little_else(self, d, gaps, rng, monkeypatch):
        if INTERPRETED:
            monkeypatch.setattr(
                "triton.runtime.interpreter.InterpreterBuilder.create_dot", truncating_dot
            )
        centres = rng.normal(size=(60, d))
        X, W = (rng.normal(rng.choice(centres, n), 1e-4) for n in (100, 16 * 32))
        X[rng.random(X.shape) < 0.1 * gaps] = np.nan
        search, chunk = prepared(X, W.reshape(16, 32, d))
        costs = search.costs(chunk.values, gaps)[:, search._neurons].unflatten(1, (8, 64)).amin(2)
        for second in (False, True):
            _, minima, limits = search._screen(chunk.values, gaps, second)
            kept, last = minima <= limits[:, None], costs.sort().values[:, int(second), None]
            assert kept[costs <= last].all()
            assert not kept[costs > last + 1e-3 * d].any()

    def test_little_work_is_decided_without_the_screen(self, rng, monkeypatch):
        monkeypatch.setattr(tensor_cores, "_UNSCREENED_PRODUCTS", 10**6)
        monkeypatch.delattr(TritonSearch, "_screen")
        assert_follows_the_reference(rng.normal(size=(9, 2)), rng.normal(size=(*SHAPE, 2)))

    def test_a_long_chunk_is_searched_in_parts(self, rng, monkeypatch):
        monkeypatch.setattr(tensor_cores, "scratch_cells", lambda _: 28)
        assert_follows_the_reference(rng.normal(size=(35, 2)), rng.normal(size=(*SHAPE, 2)))

    @pytest.mark.parametrize("params", [{}, {"algorithm": "minibatch", "batch_size": 16}])
    def test_a_fit_equals_the_torch_fit(self, params, rng, monkeypatch):
        tallies = {ShortlistSearch: [], TritonSearch: []}

        def fit(search):
            class Recorded(search):
                def sums(self, *arguments):
                    sums = super().sums(*arguments)
                    tallies[search].append([field.clone() for field in sums[:5]])
                    return sums

            for module in (loop, trainers):
                monkeypatch.setattr(module, "choose_search", lambda *_, **__: Recorded)
            return SOM((12, 12), n_epochs=2, random_state=0, device=str(DEVICE), **params).fit(X)

        X = reference.with_gaps(rng.normal(size=(32, 3)), rng, 0.1)
        fits = [fit(search) for search in tallies]
        assert len(tallies[TritonSearch]) >= 2
        torch.testing.assert_close(*tallies.values(), rtol=1e-12, atol=0)
        assert_array_equal(fits[0].codebook_, fits[1].codebook_)

    def test_the_check_passes_and_leaves_no_trace(self):
        before = torch.get_rng_state(), torch.get_float32_matmul_precision()
        with torch.inference_mode(), torch.autocast(DEVICE.type):
            assert usable(DEVICE)
        assert torch.equal(torch.get_rng_state(), before[0])
        assert torch.get_float32_matmul_precision() == before[1]

    def test_the_check_notices_a_wrong_bound(self, monkeypatch):
        monkeypatch.setattr(tensor_cores, "_score_error", lambda _: -1e-3)
        with pytest.warns(RuntimeWarning, match="disagree"):
            assert not usable(DEVICE)


@pytest.mark.skipif(INTERPRETED, reason="this process is the interpreter")
def test_kernels_under_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-qp", "no:cacheprovider"]
    done = subprocess.run(
        [*command, f"{__file__}::TestKernels"],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_a_card_that_is_not_the_current_one():
    assert usable(torch.device("cuda", 1))
    assert torch.cuda.current_device() == 0


@pytest.mark.skipif(INTERPRETED, reason="the interpreter compiles nothing")
@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
def test_every_variant_compiles(capability, instruction, monkeypatch):
    """Launches go their usual way, to a driver without a card, and stop once compiled."""
    from triton.backends.compiler import GPUTarget

    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    kernels = set()

    def compile_only(*arguments, warmup, run=triton.JITFunction.run, **options):
        kernels.add(run(*arguments, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    jobs = [("euclidean", SHAPE, d) for d in (8, 32, 64, 150)]
    jobs += [(metric, (2, 2), 1) for metric in reference.METRICS] + [("cosine", SHAPE, 8)]
    for (metric, shape, d), gaps, second in itertools.product(jobs, [False, True], [False, True]):
        search, chunk = prepared(np.ones((2, d)), np.ones((*shape, d)), metric, device=CPU)
        search.match(chunk._replace(gaps=gaps), second)
    assert {kernel.name for kernel in kernels} == {"split", "screen", "decide"}
    for kernel in kernels:
        assert kernel.metadata.shared <= 99 * 1024  # the least of any card since sm_80
        assert (instruction in kernel.asm["ptx"]) == (kernel.name == "screen")
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])


@pytest.mark.parametrize("metric", reference.METRICS)
def test_nothing_waits_for_the_device(metric, monkeypatch):
    """Tensors on the meta device have no values, so reading one raises."""
    monkeypatch.setattr(tensor_cores, "_launch", lambda *_, **__: None)
    monkeypatch.setattr(TritonSearch, "_check_variant", lambda *_: None)  # only a first call waits
    meta = torch.device("meta")
    ones = torch.ones(3, dtype=torch.float64, device=meta)
    built = DISTANCES[metric](Scaling(ones, ones, ones))
    search = TritonSearch(Grid(SHAPE), built, ones.expand(NEURONS, 3), 7)
    chunk = Chunk(slice(0, 7), ones.expand(7, 3), None, gaps=metric != "cosine")
    assert [part.shape for part in search.match(chunk, second=True)] == [(7,)] * 3


def test_without_triton_one_warning_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "somatlas.search.cuda.triton_kernels", raising=False)
    with pytest.warns(RuntimeWarning, match="torch search.*triton") as caught:  # noqa: SIM117
        with ThreadPoolExecutor(4) as pool:
            assert not any(pool.map(usable, [CPU] * 8))
    assert len(caught) == 1


def test_an_old_card_is_not_compiled_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.delattr(tensor_cores, "_check")  # trying it would warn, and so fail the test
    assert not usable(torch.device("cuda", 0))


def test_a_later_failure_falls_back_with_one_warning(rng, monkeypatch):
    def fail(*_, **__):
        raise triton.OutOfResources(2**18, 2**16, "shared memory")

    tensor_cores._verdicts[DEVICE] = True
    monkeypatch.setattr(tensor_cores, "_launch", fail)
    case = rng.normal(size=(5, 3)), rng.normal(size=(*SHAPE, 3))
    with pytest.warns(RuntimeWarning, match="shared memory") as caught:
        assert_follows_the_reference(*case)
    assert_follows_the_reference(*case)
    assert len(caught) == 1
    assert not usable(DEVICE)


def test_running_out_of_memory_is_not_held_against_the_kernels(rng, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(tensor_cores, "_launch", fail)
    with pytest.raises(torch.OutOfMemoryError):
        usable(DEVICE)
    with pytest.raises(torch.OutOfMemoryError):
        matches(rng.normal(size=(5, 3)), rng.normal(size=(*SHAPE, 3)))
    assert not tensor_cores._verdicts


def test_each_compilation_is_checked_on_its_first_rows(rng, monkeypatch):
    def wrong(search, chunk, second, screened):
        return search._plain.match(chunk._replace(values=chunk.values.flip(0)), second)

    tensor_cores._verdicts[DEVICE] = True
    monkeypatch.setattr(tensor_cores, "_checked", set())
    monkeypatch.setattr(TritonSearch, "match_with_kernels", wrong)
    with pytest.warns(RuntimeWarning, match="disagree"):
        assert_follows_the_reference(rng.normal(size=(5, 3)), rng.normal(size=(*SHAPE, 3)))
