"""A device gives the CPU's results, and the host does not wait for it on every row or batch."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import somatlas
from somatlas import SOM, JITLRegressor, SOMClassifier, SOMClustering, SOMOutlierDetector, plot
from somatlas.explorer.content import gather
from somatlas.search import shortlist
from somatlas.training import smoothing

import reference
import simulated_gpu

RULES = ["batch", "minibatch", "online"]
QUERIES = ["predict", "bmu_distances", "distances", "transform", "embed", "quantize", "impute"]
SMALL = {"shape": (4, 5), "n_epochs": 2, "batch_size": 16, "random_state": 0}


def cauchy(rho, sigma):
    return 1 / (1 + (rho / sigma) ** 2)


def table(count=40, gaps=False, width=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, np.linspace(1, 3, width), (count, width))
    if gaps:
        X = reference.with_gaps(X, rng, 0.1)
        X[3] = np.nan
    return X


def on(device, values):
    return torch.from_numpy(values).to(device)


def assert_same(found, expected, device=None):
    """Compare to rounding; `found` must be on `device`, or be no tensor if there is none."""
    assert (found.device if isinstance(found, torch.Tensor) else None) == device
    assert_allclose(found.cpu() if device else found, expected, rtol=1e-8, atol=1e-9)


def assert_same_map(found, expected):
    assert_same(found.codebook_, expected.codebook_)
    assert_same(found.labels_, expected.labels_)
    for key, values in expected.history_.items():
        assert_same(found.history_[key], values)


def assert_fits_alike(device, X, sample_weight=None, **params):
    params = SMALL | params
    expected = SOM(**params, device="cpu").fit(X, sample_weight=sample_weight)
    weights = None if sample_weight is None else on(device, sample_weight)
    assert_same_map(
        SOM(**params, device=device).fit(on(device, X), sample_weight=weights), expected
    )


def tensor_devices(thing):
    found = set()

    class Finder(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, torch.Tensor):
                found.add(item.device.type)
                return "tensor"

    Finder(io.BytesIO()).dump(thing)
    return found


def waits(work):
    work()  # the first run uploads the grid's tables
    with simulated_gpu.watching() as watch:
        work()
    assert watch.waits
    return sorted(watch.waits)


@pytest.fixture(params=["given", "auto"])
def placed(request, device):
    """The `device` parameter, what to make of an input, and where its results belong."""
    if request.param == "given":
        return device, np.asarray, None
    return "auto", lambda values: on(device, values), device


@pytest.fixture
def as_if_large(monkeypatch):
    """Take the paths of maps too large for a device to treat all their neurons alike."""
    monkeypatch.setattr(shortlist, "_UNSCREENED_CELLS", 0)
    monkeypatch.setattr(smoothing, "_ALL_PAIRS_NEURONS", 0)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.numpy(),
        np.asarray,
        lambda x: x + torch.ones(3),
        lambda x: torch.stack([x[0], torch.tensor(1.0)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.ones(()).add_(x[0]),
    ],
)
def test_the_device_refuses_to_mix_with_the_host(device, mistake):
    x = torch.arange(3.0, device=device)
    assert (x[torch.tensor([2, 0])] + torch.tensor(1.0)).tolist() == [3, 1]
    with pytest.raises((TypeError, RuntimeError), match="device"):
        mistake(x)


@pytest.mark.parametrize("inference", [False, True])
def test_the_simulation_counts_every_wait(inference):
    x = torch.arange(3.0, device=simulated_gpu.DEVICE)
    for work in (
        x.sum().item,
        x.tolist,
        x.nonzero,
        x.cpu,
        lambda: bool(x.any()),
        lambda: x[x > 0],
        lambda: x[[0, 1]],
        lambda: x.new_tensor(1.0),
        lambda: torch.ones(3).to(x.device),
        lambda: torch.ones(3).copy_(x),
    ):
        assert len(waits(torch.inference_mode(inference)(work))) == 1


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize("algorithm", RULES)
def test_every_rule_and_metric(device, algorithm, metric, gaps):
    assert_fits_alike(device, table(gaps=gaps), algorithm=algorithm, metric=metric)


@pytest.mark.parametrize("neighborhood", [*reference.KERNELS, cauchy])
@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
def test_every_kernel_and_topology(device, topology, pbc, neighborhood):
    params = {"topology": topology, "pbc": pbc, "neighborhood": neighborhood, "init": "random"}
    assert_fits_alike(device, table(), **params)
    assert_fits_alike(device, table(), **params, algorithm="minibatch", neighborhood_order=1)
    assert_fits_alike(device, table(8), **params, algorithm="online", neighborhood_order=2)


@pytest.mark.parametrize(
    "params",
    [
        *({"scale": scale} for scale in ("standard", "minmax", "robust")),
        {"scale": "standard", "metric": "cosine"},
        {"init": "sample"},
        {"init": table(20, seed=1).reshape(4, 5, 4)},
        {"feature_weights": [1, 0, 2.5, 0.3]},
        {"shape": "auto", "n_epochs": "auto"},
        {"shape": (1, 600), "sigma_final": 40},
        {"shape": (1, 1), "algorithm": "online"},
        {"algorithm": "minibatch", "sigma": 0},
    ],
    ids=lambda params: "-".join(f"{key}={str(value)[:9]}" for key, value in params.items()),
)
def test_other_settings_with_weights_and_gaps(device, params, rng):
    assert_fits_alike(device, table(gaps=True), rng.integers(0, 4, 40) / 2, **params)


@pytest.mark.parametrize(("count", "width", "shape"), [(6000, 4, (18, 20)), (60, 140, (4, 5))])
def test_the_automatic_plan_on_long_and_wide_tables(device, count, width, shape):
    X = table(count, width=width).astype(np.float32)
    assert_fits_alike(device, X, shape=shape, n_epochs="auto")


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("metric", "neighborhood"), list(zip(reference.METRICS, reference.KERNELS, strict=True))
)
def test_the_paths_of_large_maps(device, metric, neighborhood, gaps, rng):
    X = table(gaps=gaps)
    assert_fits_alike(device, X, metric=metric, neighborhood=neighborhood, topology="hexagonal")
    tied, codebook = X.round(), rng.integers(-1, 3, (4, 5, 4))
    found = SOM.from_codebook(codebook, metric=metric, device=device).predict(tied)
    assert_array_equal(found, reference.best_two(reference.distances(tied, codebook, metric))[0])


@pytest.mark.usefixtures("as_if_large")
def test_a_chain_longer_than_a_block(device):
    assert_fits_alike(device, table(), shape=(1, 600), sigma_final=40)


@pytest.mark.parametrize("algorithm", RULES)
def test_a_seed_gives_one_map_wherever_the_rows_start(device, algorithm):
    som = SOM(**SMALL, algorithm=algorithm, init="random", device=device)
    first = som.fit(table()).codebook_
    assert_array_equal(som.fit(on(device, table())).codebook_, first)
    assert_same(som.fit_predict(on(device, table())), som.labels_, device)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit(placed, metric):
    where, put, _ = placed
    found, expected = (SOM(**SMALL, metric=metric, device=d) for d in (where, "cpu"))
    for seed in range(3):
        X, weights = table(gaps=seed == 1, seed=seed), np.linspace(0, 2, 40)
        found.partial_fit(put(X), sample_weight=put(weights), forgetting=0.2)
        expected.partial_fit(X, sample_weight=weights, forgetting=0.2)
    assert_same_map(found, expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("metric", reference.METRICS)
def test_queries(placed, metric, gaps):
    where, put, home = placed
    som, X = SOM(**SMALL, metric=metric, scale="standard").fit(table()), table(30, gaps, seed=1)
    weights = np.linspace(0, 2, 30)

    def both(ask):
        return ask(som.set_params(device=where), put), ask(som.set_params(device="cpu"), np.asarray)

    for name in QUERIES:
        assert_same(*both(lambda som, put, name=name: getattr(som, name)(put(X))), home)
    assert_same(*both(lambda som, put: som.inverse_transform(put(X[:, :2]))), home)
    for error in (SOM.quantization_error, SOM.topographic_error, SOM.score):
        assert_same(*both(lambda s, put, error=error: error(s, put(X), sample_weight=put(weights))))
    assert_same(*both(lambda som, put: list(som.quality(put(X)).values())))


def test_results_follow_the_input_not_the_work(device):
    som, X = SOM(**SMALL).fit(table()), torch.from_numpy(table()).float()
    for work, rows in ((device, X), ("cpu", X.to(device).requires_grad_())):
        found = som.set_params(device=work).quantize(rows)
        assert (found.device, found.dtype) == (rows.device, torch.float32)
        assert_allclose(found.cpu(), som.quantize(X.numpy()), rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32], ids=str)
def test_narrow_types(device, dtype):
    X = torch.from_numpy(3 * table()).to(dtype)
    rows, plain = X.to(device), X.float().numpy()
    found = SOM(**SMALL, scale="robust", device=device).fit(rows)
    expected = SOM(**SMALL, scale="robust", device="cpu").fit(plain)
    assert_same_map(found, expected)
    assert_same(found.build_map("rank", y=rows[:, 0]), expected.build_map("rank", y=plain[:, 0]))


@pytest.mark.parametrize(
    "estimator", [SOMClustering, SOMClassifier, JITLRegressor, SOMOutlierDetector]
)
def test_rows_from_a_device_without_float64(estimator, monkeypatch):
    monkeypatch.setattr("somatlas.data.table.HOST_ONLY", (simulated_gpu.DEVICE.type,))
    X, y = table(gaps=True).astype(np.float32), np.arange(40.0) % 3
    with simulated_gpu.watching(float64=False):
        rows = on(simulated_gpu.DEVICE, X)
        model = estimator(SOM(**SMALL)).fit(rows, y)
        for ask in (model.predict, *(getattr(model.som_, name) for name in QUERIES)):
            assert_allclose(ask(rows).cpu(), ask(X), rtol=1e-6)


def test_bad_input_is_named(device):
    X = table()
    X[7, 2] = np.inf
    with pytest.raises(ValueError, match="row 7, column 2"):
        SOM(device=device).fit(on(device, X))
    som = SOM(**SMALL, algorithm="online", neighborhood=lambda rho, _: 1 / rho, device=device)
    with pytest.raises(ValueError, match="finite tensor"):
        som.fit(table())


def test_maps_clusters_and_retrieval(placed):
    where, put, home = placed
    X, y = table(gaps=True), table(seed=1)
    found, expected = SOM(**SMALL, device=where).fit(put(X)), SOM(**SMALL, device="cpu").fit(X)
    for kind in ("distance", "hit", "metric", "score", "rank"):
        assert_same(found.build_map(kind, put(X), put(y)), expected.build_map(kind, X, y), home)
    classes = np.arange(40) % 3
    assert (
        found.build_map("classification", put(X), put(classes)).tolist()
        == expected.build_map("classification", X, classes).tolist()
    )
    for method in ("kmeans", "gmm", "ward", "hdbscan"):
        ours, theirs = (som.cluster(method) for som in (found, expected))
        assert_same(ours.predict(put(X)), theirs.labels, home)
    ours = found.collect_samples(put(X), min_samples=25, labels=found.predict(put(X)))
    for rows, theirs in zip(ours, expected.collect_samples(X, min_samples=25), strict=True):
        assert_same(rows, theirs, home)
    assert_same(found.collect_samples(put(X[0]))[0], expected.collect_samples(X[0])[0], home)


@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (SOMClustering, ["predict"]),
        (SOMClassifier, ["predict", "predict_proba"]),
        (JITLRegressor, ["predict"]),
        (SOMOutlierDetector, ["predict", "score_samples", "decision_function", "contributions"]),
    ],
)
def test_estimators_over_a_map(placed, estimator, methods, tmp_path):
    where, put, home = placed
    X, y, new = table(90, gaps=True), np.arange(90) % 3, table(gaps=True, seed=1)
    found = estimator(SOM(**SMALL, device=where)).fit(put(X), put(y))
    expected = estimator(SOM(**SMALL, device="cpu")).fit(X, y)
    if hasattr(found, "partial_fit"):
        found.partial_fit(put(new[20:]), put(y[:20]))
        expected.partial_fit(new[20:], y[:20])
    found.save(tmp_path / "saved")
    for model in (found, somatlas.load(tmp_path / "saved")):
        for method in methods:
            assert_same(getattr(model, method)(put(new)), getattr(expected, method)(new), home)
        assert tensor_devices(model) == {"cpu"}


@pytest.mark.parametrize("estimator", [SOMClassifier, JITLRegressor])
def test_scores_take_device_targets(device, estimator):
    X, y, weights = table(), np.arange(40) % 3, np.linspace(1, 2, 40)
    model = estimator(SOM(**SMALL)).fit(X, y)
    assert_same(model.score(*(on(device, v) for v in (X, y, weights))), model.score(X, y, weights))


def test_a_stored_map_needs_no_device(device, tmp_path):
    X, weights, init = table(), np.arange(1.0, 5.0), table(20).reshape(4, 5, 4)
    som = SOM(**SMALL, device=device).fit(on(device, X))
    som.collect_samples(on(device, X))
    assert tensor_devices((som, som.cluster())) == {"cpu"}
    assert_same_map(pickle.loads(pickle.dumps(som)), som)
    som = SOM(**SMALL, init=on(device, init), feature_weights=on(device, weights)).fit(X)
    som.save(tmp_path / "saved")
    loaded = somatlas.load(tmp_path / "saved")
    assert tensor_devices(loaded) == {"cpu"}
    assert_same_map(loaded.fit(X), SOM(**SMALL, init=init, feature_weights=weights).fit(X))
    assert_same(SOM.from_codebook(on(device, init)).codebook_, init)


@pytest.mark.parametrize("y", [np.arange(40) % 3, np.linspace(0, 1, 40)], ids=["labels", "values"])
def test_figures_and_the_explorer(device, y):
    X = table(gaps=True)
    som = SOM(**SMALL).fit(X)

    def drawn(X, y):
        figure, axes = plt.subplots(1, 8)
        plot.hit_map(som, X, ax=axes[0])
        plot.trajectory(som, X, ax=axes[1])
        plot.samples(som, X, y, s=1 + y, ax=axes[2])
        plot.samples(som, X, y, categorical=False, vmax=y.max(), ax=axes[3])
        kinds = plot.metric_map, plot.score_map, plot.rank_map, plot.classification_map
        for kind, ax in zip(kinds, axes[4:], strict=True):
            kind(som, X, y, ax=ax)
        plt.close(figure)
        marks = [marks for ax in axes for marks in ax.collections]
        for mark in marks:
            mark.update_scalarmappable()
        return [part for m in marks for part in (m.get_offsets(), m.get_facecolor())]

    for found, expected in zip(drawn(on(device, X), on(device, y)), drawn(X, y), strict=True):
        assert_same(found, expected)
    pages = [
        gather(som, *rows, som.cluster(), 20) for rows in ((on(device, X), on(device, y)), (X, y))
    ]
    np.testing.assert_equal(vars(pages[0]), vars(pages[1]))
    assert "<html" in somatlas.explore(som, on(device, X), on(device, y)).html


@pytest.mark.parametrize(
    "params",
    [
        *({"metric": metric, "scale": "standard"} for metric in reference.METRICS),
        *({"neighborhood": kernel} for kernel in reference.KERNELS[1:]),
        {"neighborhood_order": 1},
        {"neighborhood_order": 1, "topology": "hexagonal", "pbc": True},
    ],
    ids=lambda params: "-".join(map(str, params.values())),
)
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("algorithm", ["minibatch", "online"])
def test_no_wait_for_each_step(algorithm, gaps, params):
    params = SMALL | params | {"algorithm": algorithm, "n_epochs": 1, "batch_size": 4}
    som = SOM(**params, device=simulated_gpu.DEVICE)
    few, many = (
        waits(lambda n=n: som.fit(table(n, gaps), sample_weight=np.arange(n) % 3 + 1))
        for n in (8, 16)
    )
    assert few == many


def test_no_wait_for_each_row_under_a_users_kernel():
    som = SOM(**SMALL, algorithm="online", neighborhood=cauchy, device=simulated_gpu.DEVICE)
    assert waits(lambda: som.fit(table(8))) == waits(lambda: som.fit(table(16)))


def test_blocks_are_not_sized_for_a_cache():
    params = SMALL | {"shape": (100, 100), "n_epochs": 1, "device": simulated_gpu.DEVICE}
    som = SOM(**params, algorithm="online")
    assert waits(lambda: som.fit(table(20))) == waits(lambda: som.fit(table(60)))
    for ask in (som.distances, som.embed, som.collect_samples):
        assert waits(lambda ask=ask: ask(table(20))) == waits(lambda ask=ask: ask(table(60)))
    model = JITLRegressor(SOM(**SMALL, device=simulated_gpu.DEVICE))
    model.fit(table(200, width=100), np.arange(200.0))
    few, many = table(10, width=100), table(120, width=100)
    assert waits(lambda: model.predict(few)) == waits(lambda: model.predict(many))
    found = model.predict(many)
    model.som_.set_params(device="cpu")
    assert_same(found, model.predict(many))


def test_no_wait_for_each_batch_of_wide_rows():
    params = SMALL | {"batch_size": 256, "n_epochs": 1, "init": "random", "metric": "cosine"}
    som = SOM(**params, algorithm="minibatch", device=simulated_gpu.DEVICE)
    few, many = table(256, width=1024), table(768, width=1024)
    assert waits(lambda: som.fit(few)) == waits(lambda: som.fit(many))


@pytest.mark.parametrize(
    "estimator", [SOMClustering, SOMClassifier, JITLRegressor, SOMOutlierDetector]
)
def test_torch_s_default_device_changes_nothing(estimator, tmp_path):
    X, y = table(90, gaps=True), np.arange(90) % 3
    X[5, 1] = 1e30

    def answers():
        model = estimator().fit(X, y)
        model.save(tmp_path / "saved")
        som, tree = model.som_, somatlas.HierarchicalSOM().fit(X)
        custom = SOM(**SMALL, neighborhood=cauchy, sigma_decay=lambda start, t, T: start / (1 + t))
        return [
            somatlas.load(tmp_path / "saved").predict(X),
            *(getattr(som, name)(X) for name in QUERIES),
            *(som.score(X), list(som.quality(X).values()), som.collect_samples(X)[0]),
            *(tree.paths(X), custom.fit(X[10:]).codebook_, som.partial_fit(X).codebook_),
            gather(som, X, y, som.cluster(), 20).layers[0]["values"],
        ]

    expected = answers()
    with torch.device("meta"):
        found = answers()
    np.testing.assert_equal(found, expected)
