import numpy as np
import pytest
from numpy.testing import assert_allclose

from somatlas import SOM

X = np.random.default_rng(0).normal(size=(20, 2))
SIGMAS = {
    "linear": lambda t, T: 4 + t * (0.5 - 4) / T,
    "inverse": lambda t, T: 4 / (1 + t * (4 / 0.5 - 1) / T),
    "exponential": lambda t, T: 4 * (0.5 / 4) ** (t / T),
    "asymptotic": lambda t, T: 4 / (1 + 2 * t / T),
    "constant": lambda t, T: 4 + 0 * t,
}
RATES = {
    "linear": lambda t, T: 0.5 * (1 - t / T),
    "inverse": lambda t, T: 0.5 * (T / 100) / (T / 100 + t),
    "asymptotic": lambda t, T: 0.5 / (1 + 2 * t / T),
    "constant": lambda t, T: 0.5 + 0 * t,
}


@pytest.mark.parametrize("decay", SIGMAS)
def test_sigma(decay):
    final = "auto" if decay in ("asymptotic", "constant") else 0.5

    def sigmas(**params):
        return (
            SOM((3, 4), sigma=4, sigma_final=final, sigma_decay=decay, **params)
            .fit(X)
            .history_["sigma"]
        )

    assert_allclose(sigmas(n_epochs=5), SIGMAS[decay](np.arange(5), 4))
    assert_allclose(sigmas(n_epochs=1), SIGMAS[decay](1, 1))
    assert_allclose(sigmas()[[0, -1]], SIGMAS[decay](np.arange(2), 1))
    assert_allclose(sigmas(n_epochs=2, algorithm="online"), SIGMAS[decay](np.array([19, 39]), 40))


@pytest.mark.parametrize("decay", RATES)
def test_learning_rate(decay):
    som = SOM((3, 4), algorithm="minibatch", batch_size=8, n_epochs=3, learning_rate_decay=decay)
    assert_allclose(som.fit(X).history_["learning_rate"], RATES[decay](np.array([2, 5, 8]), 9))


def test_callable_decay():
    som = SOM(
        (3, 4), sigma=4, sigma_decay=lambda start, t, T: start * (1 - t / T).sqrt(), n_epochs=5
    )
    assert_allclose(som.fit(X).history_["sigma"], 4 * np.sqrt([1, 0.75, 0.5, 0.25, 0]))
    with pytest.raises(ValueError, match="sigma_decay must return"):
        som.set_params(sigma_decay=lambda start, t, T: start - 9 * t).fit(X)


@pytest.mark.parametrize(
    ("params", "final"),
    [
        ({}, 1),
        ({"neighborhood": "bubble"}, 1.5),
        ({"neighborhood": "triangle"}, 2),
        ({"sigma": 0.6}, 0.6),
        ({"sigma": 0}, 0),
        ({"sigma_decay": "asymptotic"}, 1),
        ({"sigma_decay": "constant", "sigma_final": 2}, 2),
        ({"sigma_decay": "linear", "sigma_final": 0}, 0),
    ],
)
def test_final_width(params, final):
    for som in (SOM((30, 30), **params), SOM((12, 10), n_epochs=4, **params)):
        assert som.fit(X).history_["sigma"][-1] == pytest.approx(final)


@pytest.mark.parametrize(
    "params",
    [
        {"sigma_final": 0},
        {"sigma_final": 0, "sigma_decay": "inverse"},
        {"sigma_final": 1, "sigma_decay": "asymptotic"},
        {"sigma_final": 1, "sigma_decay": "constant", "sigma": 2},
        {"sigma_final": 1, "sigma": 0},
        {"sigma_final": 1, "sigma_decay": lambda start, t, T: start},
    ],
)
def test_an_unreachable_final_width_is_refused(params):
    with pytest.raises(ValueError, match="cannot be reached"):
        SOM(**params).fit(X)
