import copy
import io
import multiprocessing
import pickle
import re
import runpy
import sys
from datetime import timedelta
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from torch import distributed as dist

import somatlas
from somatlas import SOM, plot
from somatlas.nn import SOMLayer

import reference
import simulated_gpu


@pytest.fixture(autouse=True)
def _one_thread():
    """On a busy machine, torch's threads spend these many small steps waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def batches(count=6, size=40, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=(count, size, 3))).float()


def trained(data=None, **options):
    layer = SOMLayer((4, 5), 3, **options)
    for batch in batches() if data is None else data:
        layer(batch)
    return layer


def assert_same_state(first, second, tolerance=0):
    states = [x if isinstance(x, dict) else x.state_dict() for x in (first, second)]
    torch.testing.assert_close(*states, rtol=0, atol=tolerance)


def assert_as_good_as_a_fit(layer, X, slack=1.1):
    fitted = SOM(layer.grid.shape, sigma_final=1).fit(X)  # the width that the layer ends at
    ours, fit = (som.quality(X) for som in (layer.to_som(), fitted))
    assert ours["quantization_error"] < slack * fit["quantization_error"]
    assert ours["topographic_error"] < fit["topographic_error"] + 0.07
    assert ours["empty_share"] < fit["empty_share"] + 0.07


@given(
    seed=st.integers(0, 2**32),
    layout=st.sampled_from(reference.LAYOUTS),
    metric=st.sampled_from(reference.METRICS),
    kernel=st.sampled_from(reference.KERNELS),
    leading=st.sampled_from([(), (9,), (2, 3, 4)]),
    forgetting=st.sampled_from([0.0, 0.4]),
)
def test_a_step_follows_the_definitions(seed, layout, metric, kernel, leading, forgetting):
    assume((metric, kernel) != ("cosine", "mexican_hat"))  # the reference clips, then normalises
    rng = np.random.default_rng(seed)
    weights = np.array([1.0, 3.0, 0.5, 0.0])
    params = {"topology": layout[0], "pbc": layout[1], "metric": metric, "neighborhood": kernel}
    params["feature_weights"] = weights
    W, x = rng.normal(size=(12, 4)), rng.normal(size=(*leading, 4))
    start = W.reshape(4, 3, 4)
    som = SOM.from_codebook(start, sigma_final=1.6, **params)
    layer = SOMLayer.from_som(som, forgetting=forgetting)
    values, bmus, loss = layer.train()(torch.from_numpy(x))

    X = x.reshape(-1, 4)
    best = reference.best_two(reference.distances(X, W, metric, weights))[0]
    np.testing.assert_array_equal(bmus, best.reshape(leading), strict=True)
    np.testing.assert_array_equal(values, W[best].reshape(x.shape), strict=True)
    assert loss.item() == pytest.approx((weights * (X - W[best]) ** 2).mean())
    # Each given prototype stands for one earlier row.
    rows, mass = np.vstack([W, X]), np.append(np.full(12, 1 - forgetting), np.ones(len(X)))
    expected = reference.epoch(rows, start, "batch", lambda _: 1.6, None, mass, **params)
    if kernel == "mexican_hat":  # clipped more tightly: to the range of the neurons' means
        owners = np.append(np.arange(12), best)
        means = np.array([np.average(rows, 0, mass * (owners == k)) for k in range(12)])
        expected = expected.clip(means.min(axis=0), means.max(axis=0))
    np.testing.assert_allclose(layer.codebook, expected, atol=1e-10)


def test_gradients_pass_straight_through_after_two_forwards():
    layer, (first, second) = trained(), batches(2, seed=1)
    first.requires_grad_()
    one, two = layer(first), layer(first + second)
    table = torch.zeros(20, 1, requires_grad=True)
    looked_up = torch.nn.functional.embedding(one.bmus, table)
    ((one.values * second).sum() + two.loss + looked_up.sum()).backward()
    pulled = 2 * (first + second - two.values).detach() / first.numel()
    torch.testing.assert_close(first.grad, second + pulled)
    assert table.grad.sum() == len(first)
    assert not list(layer.parameters())


def test_sigma_narrows_over_the_ordering_steps():
    widths = []

    def kernel(rho, sigma):
        widths.append(sigma.item())
        return torch.exp(-rho / sigma)

    trained(neighborhood=kernel, sigma=4, sigma_final=0.5, ordering_steps=3)
    assert widths == pytest.approx([4, 2, 1, 0.5, 0.5, 0.5])


@pytest.mark.parametrize(("steps", "size"), [(200, 128), (600, 1)])
def test_the_defaults_give_a_good_map(digits, rng, steps, size):
    X, layer = torch.from_numpy(digits.data), SOMLayer((8, 8), 64)
    for index in rng.integers(len(X), size=(steps, size)):
        layer(X[index])
    assert_as_good_as_a_fit(layer, X)


@pytest.mark.parametrize("course", ["drifts", "jumps", "starts dead"])
def test_the_map_follows_its_input(digits, rng, course):
    X, layer = torch.from_numpy(digits.data), SOMLayer((8, 8), 64)
    for step, index in enumerate(rng.integers(len(X), size=(400, 128))):
        gain, shift = {
            "drifts": (1.01**step, 1.01**step * 5),
            "jumps": (0.01, 500) if step < 200 else (1, 0),
            "starts dead": (float(step >= 200), 0),
        }[course]
        layer(X[index] * gain + shift)
    assert_as_good_as_a_fit(layer, X * gain + shift)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3)])
def test_tiny_maps_find_the_clusters(rng, shape):
    layer = SOMLayer(shape, 1)
    for _ in range(120):
        layer(torch.tensor([[0.0], [10], [20]] * 10) + torch.tensor(rng.normal(size=(30, 1))))
    np.testing.assert_allclose(
        layer.codebook.ravel(), [0, 10, 20] if shape[1] > 1 else 10, atol=0.5
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_only_training_mode_learns(mode, either_path):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    data = batches()
    with mode():
        layer = trained(data[:3])
    layer.eval()(data[5])
    for batch in data[3:]:
        layer.train()(batch)
    assert_same_state(layer, trained())
    assert layer.steps == 6
    assert torch.equal(data, batches())
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()  # noqa: NPY002


def reloaded(layer):
    torch.save(layer.state_dict(), file := io.BytesIO())
    with torch.device("meta"):
        fresh = SOMLayer((4, 5), 3)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    fresh.to_empty(device="cpu").load_state_dict(state)
    return fresh


@pytest.mark.parametrize(
    "clone", [reloaded, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))]
)
def test_training_resumes_identically(clone):
    original = trained(batches()[:3])
    resumed = clone(original)
    for batch in batches()[3:]:
        resumed(batch)
    assert_same_state(resumed, trained())
    assert original.steps == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_casts_change_the_output_and_not_the_map(dtype):
    layer, x = trained().eval(), batches(seed=1).to(dtype)
    torch.nn.Sequential(layer).to(dtype).type(dtype)
    assert_same_state(layer, trained())
    values, bmus, loss = layer(x)
    W = layer.codebook.flatten(0, 1)
    best = reference.distances(x.double().view(-1, 3), W).argmin(axis=1)
    assert bmus.ravel().tolist() == best.tolist()
    torch.testing.assert_close(values, W[bmus].to(dtype), rtol=0, atol=0)
    assert loss.dtype == torch.promote_types(dtype, torch.float32)


def test_autocast_changes_nothing():
    with torch.autocast("cpu", torch.bfloat16):
        layer = trained()
        result = layer(batches()[0].bfloat16())
    plain = trained()
    torch.testing.assert_close(result, plain(batches()[0].bfloat16()), rtol=0, atol=0)
    assert_same_state(layer, plain)


# The compiler raises this at any graph break, and hides it unless warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_a_compiled_model_does_the_same():
    layer, plain = SOMLayer((4, 5), 3), SOMLayer((4, 5), 3)
    compiled = torch.compile(lambda x: layer(2 * x), backend="aot_eager")
    for x in batches(3):
        outcomes = []
        for model in (compiled, lambda x: plain(2 * x)):
            result = model(x.requires_grad_())
            outcomes.append((*result, *torch.autograd.grad(result.loss + result.values.sum(), x)))
        torch.testing.assert_close(*outcomes)
    assert_same_state(layer, plain)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_layer_follows_its_model_to_a_device(device, metric):
    data = batches()
    data[1, 7, 0] = torch.nan
    layer, plain = SOMLayer((4, 5), 3, metric=metric), SOMLayer((4, 5), 3, metric=metric)
    layer.to(device, torch.float16)
    for batch in data:
        result = [part.cpu() for part in layer(batch.to(device))]
        torch.testing.assert_close(result, list(plain(batch)), equal_nan=True)
    np.testing.assert_allclose(layer.to_som().codebook_, plain.codebook, atol=1e-10)


def test_a_step_on_a_device_seldom_waits_for_the_host():
    data = batches().to(simulated_gpu.DEVICE)
    layer = SOMLayer((4, 5), 3).to(data.device)
    layer(data[0])
    with simulated_gpu.watching() as watch:
        layer(data[1])
    assert len(watch.waits) <= 2, watch.waits  # the layer's own, and the search's doubtful rows


def test_strided_and_empty_inputs():
    layer, x = SOMLayer((4, 5), 3), batches()
    for batch in x:
        values, bmus, loss = layer(x[:, :0])
        assert (values.shape, bmus.shape, loss.item()) == ((6, 0, 3), (6, 0), 0)
        layer(batch.T.contiguous().T)
    assert_same_state(layer, trained())
    turned = layer.eval()(x.transpose(0, 1))
    assert torch.equal(turned.values.transpose(0, 1), layer(x).values)
    assert torch.equal(layer(x[0, :1].expand(5, 3)).bmus, turned.bmus[0, 0].expand(5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_rows_that_are_not_finite_show_but_never_teach(metric, bad):
    layer, spoiled = SOMLayer((4, 5), 3, metric=metric), torch.tensor([[1.0, bad, 1.0]])
    for batch in batches():
        assert layer(spoiled).bmus == -1
        values, bmus, loss = layer(torch.cat([spoiled, batch]))
        assert (bmus < 0).tolist() == (~values.isfinite().all(dim=1)).tolist() == [1] + [0] * 40
        assert not loss.isfinite()
    assert_same_state(layer, trained(metric=metric))


def test_a_zero_row_under_cosine_passes_through():
    values, bmus, loss = trained(metric="cosine")(torch.zeros(3))
    assert (values.tolist(), bmus.item(), loss.item()) == ([0, 0, 0], -1, 0)


def test_an_untrained_layer_says_so():
    layer, x = SOMLayer((4, 5), 3).eval(), batches()
    with pytest.warns(UserWarning, match="no codebook yet"):
        values, bmus, _ = layer(x)
    assert torch.equal(values, x)
    assert (bmus == -1).all()
    with pytest.raises(ValueError, match="no codebook yet"):
        layer.to_som()


@pytest.mark.parametrize("metric", reference.METRICS)
def test_a_fitted_map_survives_the_round_trip(rng, metric, tmp_path):
    X = rng.normal(size=(300, 3)) * [30, 0.1, 1] + [1.7e9, 1000, 0]
    columns = ["time", "pressure", "flow"]
    frame = pd.DataFrame(X, columns=columns)
    params = {"topology": "hexagonal", "pbc": True, "metric": metric, "scale": "standard"}
    som = SOM((4, 6), feature_weights={"flow": 0.5}, **params)
    som.fit(pd.DataFrame(reference.with_gaps(X, rng, 0.05), columns=columns))
    codebook = som.codebook_.copy()
    layer = SOMLayer.from_som(som).half()
    values, bmus, loss = layer(torch.from_numpy(X))
    np.testing.assert_array_equal(bmus, som.predict(frame))
    np.testing.assert_array_equal(values, codebook.reshape(-1, 3)[bmus])
    scaled = (X - values.numpy()) / X.std(axis=0)
    assert loss.item() == pytest.approx((scaled**2 * [1, 1, 0.5]).mean(), rel=0.1)

    back = layer.to_som()
    layer.train()(torch.from_numpy(X[:100]))
    assert not np.array_equal(layer.codebook, codebook)
    assert layer.to_som().quantization_error(frame) < 1.05 * som.quantization_error(frame)
    back.save(tmp_path / "map.som")
    for other in (som, back, somatlas.load(tmp_path / "map.som")):
        assert (other.get_params(), other.grid_) == (som.get_params(), som.grid_)
        assert other.feature_names_in_.tolist() == columns
        np.testing.assert_array_equal(other.codebook_, codebook)
        np.testing.assert_array_equal(other.distances(frame), som.distances(frame))
        found, expected = (m.cluster("ward", 3).predict(frame) for m in (other, som))
        np.testing.assert_array_equal(found, expected)


def test_a_trained_layer_becomes_a_usable_map():
    sides = torch.arange(40) % 2
    data = batches(120) + 20 * sides[:, None]
    som = trained(data).to_som()
    clusters = som.cluster().predict(data[0])
    assert len(set(zip(clusters.tolist(), sides.tolist(), strict=True))) == 2 == clusters.max() + 1
    plot.distance_map(som, ax=(ax := Figure().add_subplot()))
    assert ax.has_data()
    before = som.codebook_.copy()
    np.testing.assert_allclose(som.partial_fit(data[0, :1]).codebook_, before, atol=0.2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SOMLayer("auto", 3), ValueError, "shape must be two integers"),
        (lambda: SOMLayer(16, 3), ValueError, "shape must be two integers"),
        (lambda: SOMLayer((4, 4), 0), ValueError, "n_features"),
        (lambda: trained(metric="l2"), ValueError, "metric must be one of"),
        (lambda: trained(forgetting=2), ValueError, "forgetting"),
        (lambda: trained(ordering_steps=0), ValueError, "ordering_steps"),
        (lambda: trained(distributed="yes"), ValueError, "distributed"),
        (lambda: trained([torch.ones(3, 4)]), ValueError, r"3 features, got shape \(3, 4\)"),
        (lambda: trained([torch.tensor(1.0)]), ValueError, "last axis"),
        (lambda: trained([np.ones(3)]), TypeError, "got ndarray"),
        (lambda: trained([torch.arange(3)]), TypeError, "got torch.int64"),
        (lambda: trained([torch.eye(3).to_sparse()]), TypeError, "sparse"),
        (lambda: trained([torch.ones(3, device="meta")]), ValueError, "on meta and the layer on"),
        (lambda: SOMLayer.from_som(SOM()), ValueError, "not fitted"),
        (lambda: SOMLayer.from_som(np.ones((2, 2, 3))), TypeError, "fitted SOM"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def run_rank(rank, folder):
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=20), world_size=2, rank=rank)
    layer, forced = SOMLayer((4, 5), 3), SOMLayer((4, 5), 3, distributed=True)
    model = torch.nn.Sequential(torch.nn.PReLU(init=1.0), layer)  # the identity, with a parameter
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for batch, cut in zip(batches(), [10, 0, 40, 25, 1, 20], strict=True):
        shard = batch[cut:] if rank else batch[:cut]
        parallel(shard).loss.backward()
        with torch.no_grad():
            forced(shard)
            if not rank:
                model(batch + 5)  # validation on one rank, left in training mode
    alone = trained(batches(seed=rank)[: 1 + rank], distributed=False)
    torch.save([x.state_dict() for x in (layer, forced, alone)], folder / f"{rank}.pt")
    del parallel  # as the last owner of the group, it would join Gloo's threads holding the GIL
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_ranks_learn_one_map_from_all_batches(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    code = "import runpy; runpy.run_path(file)['run_rank'](rank, folder)"
    ranks = [
        multiprocessing.get_context("spawn").Process(
            target=exec, args=(code, {"file": __file__, "rank": rank, "folder": tmp_path})
        )
        for rank in range(2)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for place in range(2):
        assert_same_state(first[place], second[place])
        assert_same_state(first[place], trained(), 1e-10)
    assert_same_state(second[2], trained(batches(seed=1)[:2]), 1e-10)


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    script, picture = Path(__file__).parents[1] / "examples/autoencoder.py", tmp_path / "map.png"
    monkeypatch.setattr(sys, "argv", ["", "--steps", "300", "--picture", str(picture)])
    with torch.random.fork_rng(devices=[]):
        runpy.run_path(str(script), run_name="__main__")
    error, baseline, _, torn = map(float, re.findall(r": +(\d\.\d+)", capsys.readouterr().out))
    assert error < 0.75 * baseline
    assert torn < 0.2
    assert matplotlib.image.imread(picture).std() > 0.1
