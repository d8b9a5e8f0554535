"""What device="auto" picks on machines that have a GPU."""

import numpy as np
import pytest
import torch

from somatlas import SOM
from somatlas.data import devices
from somatlas.estimators import inputs

LARGE, SMALL = np.broadcast_to(0.0, (480_000, 34)), np.zeros((4000, 50))


@pytest.fixture
def machine(monkeypatch):
    def equip(*present, working=True):
        def probe(device):
            if not working:
                raise ValueError("busy")
            return torch.device(device)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in present)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in present)
        monkeypatch.setattr(devices, "_working", probe)

    return equip


@pytest.mark.parametrize(
    ("present", "rows", "n_neurons", "expected"),
    [
        (["cuda", "mps"], LARGE, 10_000, "cuda"),
        (["cuda"], LARGE, 900, "cuda"),
        (["cuda"], LARGE, 16, "cpu"),
        (["cuda"], SMALL, 375, "cpu"),
        (["mps"], LARGE, 10_000, "mps"),
        (["mps"], SMALL, 375, "cpu"),
        ([], LARGE, 10_000, "cpu"),
    ],
)
def test_auto_takes_the_best_device_that_the_work_repays(
    present, rows, n_neurons, expected, machine
):
    machine(*present)
    assert devices.choose_device("auto", rows, n_neurons).type == expected


def test_auto_leaves_a_gpu_that_does_not_answer(machine):
    machine("cuda", working=False)
    assert devices.choose_device("auto", LARGE, 10_000).type == "cpu"


def test_mps_only_shortlists(machine):
    machine("mps")
    rows = inputs.read_rows(LARGE, "mps")
    assert (rows.device.type, rows.screen.type) == ("cpu", "mps")


@pytest.mark.parametrize("params", [{"algorithm": "online"}, {"search_backend": "faiss"}], ids=str)
def test_work_that_no_gpu_can_help_stays_on_the_cpu(params, machine, monkeypatch, rng):
    X = rng.random((50, 3))
    som = SOM((12, 12), n_epochs=1, random_state=0, **params)
    expected = som.fit(X).codebook_
    machine("cuda")
    monkeypatch.setattr(devices, "_LEAST_WORK", 1)
    np.testing.assert_array_equal(som.fit(X).codebook_, expected)
