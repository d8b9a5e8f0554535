"""One epoch of each rule equals a plain float64 statement of it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM
from somatlas.training import smoothing

import reference

ALGORITHMS = ["batch", "minibatch", "online"]
pytestmark = pytest.mark.usefixtures("either_path")


def check_epoch(X, start, algorithm, sample_weight=None, final=1.3, **params):
    params["batch_size"] = 8
    som = SOM(
        init=start,
        algorithm=algorithm,
        n_epochs=1,
        shuffle=False,
        sigma=2.2,
        sigma_final=final,
        sigma_decay="linear",
        **params,
    ).fit(X, sample_weight=sample_weight)
    schedules = (lambda f: 2.2 + f * (final - 2.2)), (lambda f: 0.5 * (1 - f))
    expected = reference.epoch(X, start, algorithm, *schedules, sample_weight, **params)
    assert_allclose(som.codebook_, expected, atol=1e-9)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_epoch(algorithm, metric, kernel, topology, pbc, gaps, rng):
    X, start = rng.normal(size=(25, 5)), rng.normal(0, 0.4, (4, 7, 5))
    X = reference.with_gaps(X, rng) if gaps else X
    check_epoch(X, start, algorithm, metric=metric, neighborhood=kernel, topology=topology, pbc=pbc)


@given(
    algorithm=st.sampled_from(ALGORITHMS),
    metric=st.sampled_from(reference.METRICS),
    kernel=st.sampled_from(reference.KERNELS),
    layout=st.sampled_from(reference.LAYOUTS),
    shape=st.sampled_from([(2, 2), (2, 9), (6, 3), (8, 1), (4, 5)]),
    order=st.sampled_from([None, 0, 1, 2]),
    final=st.sampled_from([0.4, 1, 2]),
    seed=st.integers(0, 999),
)
def test_orders_and_weights(algorithm, metric, kernel, layout, shape, order, final, seed):
    rng = np.random.default_rng(seed)
    check_epoch(
        reference.with_gaps(rng.normal(size=(25, 6)), rng, 0.1),
        rng.normal(0, 0.4, (*shape, 6)),
        algorithm,
        sample_weight=rng.integers(0, 4, 25).astype(float),
        final=final,
        metric=metric,
        neighborhood=kernel,
        neighborhood_order=order,
        topology=layout[0],
        pbc=layout[1],
        feature_weights=[1, 0, 2, 0.5, 1, 1],
    )


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("pbc", [False, True])
@pytest.mark.parametrize("shape", [(1, 41), (41, 1), (14, 23)])
def test_long_sides_are_smoothed_in_blocks(shape, pbc, kernel, rng, monkeypatch):
    monkeypatch.setattr(smoothing, "_BLOCK", 6)
    monkeypatch.setattr(smoothing, "_SMALL_PRODUCT", 0)
    X, start = rng.normal(size=(40, 2)), rng.normal(0, 0.4, (*shape, 2))
    check_epoch(X, start, "batch", neighborhood=kernel, pbc=pbc)


def test_textbook_winner_takes_all():
    som = SOM(
        init=[[[0.2, 0.6, 0.3, 0.9], [0.5, 0.2, 0.7, 0.3]]],
        algorithm="online",
        shuffle=False,
        sigma=0,
        learning_rate=0.4,
        learning_rate_decay="constant",
        n_epochs=3,
    ).fit([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 0, 1], [0, 1, 0, 1]])
    expected = [[0.002016, 0.692931, 0.003023, 0.998992], [0.892, 0.8272, 0.9352, 0.0648]]
    assert_allclose(som.codebook_[0], expected, atol=5e-7)
    assert som.predict([[0, 1, 0, 0]]) == 0


def test_minibatch_of_one_row_is_the_online_rule(rng):
    X = rng.normal(size=(70, 3))
    common = {"shape": (4, 3), "n_epochs": 3, "random_state": 1}
    online = SOM(algorithm="online", **common).fit(X)
    minibatch = SOM(algorithm="minibatch", batch_size=1, **common).fit(X)
    assert_allclose(online.codebook_, minibatch.codebook_, atol=1e-12)
    for key, values in online.history_.items():
        assert_allclose(values, minibatch.history_[key])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("name", ["gaussian", "mexican_hat"])
def test_a_callable_kernel_equals_the_named_one(name, algorithm, rng):
    def kernel(rho, sigma):
        assert isinstance(rho, torch.Tensor)
        assert isinstance(sigma, torch.Tensor)
        return torch.from_numpy(reference.kernel(name, rho.numpy(), sigma.item()))

    X = rng.normal(size=(60, 3))
    common = {"shape": (5, 4), "algorithm": algorithm, "n_epochs": 2, "random_state": 0}
    custom, named = (SOM(neighborhood=h, **common).fit(X) for h in (kernel, name))
    assert_allclose(custom.codebook_, named.codebook_, atol=1e-10)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("kernel", "sigma"), [("gaussian", 0), ("gaussian", 0.01), ("bubble", 1)])
def test_neurons_that_nothing_reaches_keep_their_prototypes(kernel, sigma, algorithm):
    start = np.arange(10.0).reshape(1, 10, 1) + 5
    som = SOM(init=start, neighborhood=kernel, sigma=sigma, algorithm=algorithm, n_epochs=1)
    assert_array_equal(som.fit([[4.5], [4.6]]).codebook_[0, 2:], start[0, 2:])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_prototypes_stay_within_the_range(kernel, algorithm, rng):
    X = rng.exponential(size=(150, 4)) * (rng.random((150, 4)) < 0.5)
    som = SOM((7, 6), neighborhood=kernel, algorithm=algorithm, n_epochs=6, random_state=0).fit(X)
    assert (som.codebook_ >= 0).all()
    assert (som.codebook_ <= X.max(axis=0)).all()
