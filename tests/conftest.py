import os

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits, load_wine

import somatlas
from somatlas import compilation

import simulated_gpu

settings.register_profile(
    "quick",
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_sessionstart():
    if os.environ.get("SOMATLAS_REQUIRE_GPU") == "1" and not torch.cuda.is_available():
        pytest.exit("SOMATLAS_REQUIRE_GPU=1, but torch finds no CUDA device.", returncode=1)


@pytest.fixture(scope="session")
def device():
    """The CUDA device, or without one a simulation that is as strict."""
    return torch.device("cuda", 0) if torch.cuda.is_available() else simulated_gpu.DEVICE


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    somatlas.compile_kernels()


@pytest.fixture(params=["compiled", "plain"])
def either_path(request, monkeypatch):
    """Run a test on the compiled code, and on the torch code that a small first job gets."""
    if request.param == "plain":
        monkeypatch.setattr(compilation.CompiledCode, "use_for", lambda *_: False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    return load_digits()


@pytest.fixture(scope="session")
def wine():
    return load_wine(as_frame=True)
