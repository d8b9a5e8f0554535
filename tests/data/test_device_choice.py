"""Where a job runs on machines that have a GPU, and how much of its memory it asks for."""

import numpy as np
import pytest
import torch

from somatlas import SOM
from somatlas.data import devices
from somatlas.data.devices import Work
from somatlas.distributed.ranks import Ranks

CARD = torch.device("cuda", 0)
HUGE, LARGE, SMALL = (np.broadcast_to(0.0, (n, 34)) for n in (10**9, 10**7, 4000))
FIT = Work(900, passes=3)


@pytest.fixture
def machine(monkeypatch):
    def equip(cards=1, capability=(9, 0), free=2**36, working=True):
        def probe(device):
            if not working:
                raise ValueError("busy")
            return CARD

        monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(devices, "find_spec", lambda _: True)
        monkeypatch.setattr(devices, "_free_bytes", lambda _: free)
        monkeypatch.setattr(devices, "_working", probe)
        monkeypatch.setattr(devices, "_scratch", {})

    return equip


@pytest.mark.parametrize(
    ("card", "rows", "work", "expected"),
    [
        ({}, HUGE, FIT, "cuda"),
        ({}, LARGE, FIT, "cpu"),  # done before CUDA has started and Triton has compiled
        ({}, LARGE, Work(900, passes=101), "cuda"),
        ({}, HUGE, Work(100, passes=3), "cpu"),
        ({}, HUGE, None, "cpu"),
        ({"cards": 0}, HUGE, FIT, "cpu"),
        ({"capability": (7, 5)}, HUGE, FIT, "cpu"),
        ({"capability": (8, 9)}, HUGE, FIT, "cpu"),
        ({"free": 2**28}, HUGE, FIT, "cpu"),
        ({"working": False}, HUGE, FIT, "cpu"),
    ],
)
def test_auto_takes_a_measured_card_that_repays_its_start(card, rows, work, expected, machine):
    machine(**card)
    assert devices.choose_device("auto", rows, work).type == expected


def test_a_card_that_has_started_takes_smaller_jobs(machine):
    machine()
    devices.choose_device("cuda", SMALL, FIT)
    assert devices.choose_device("auto", LARGE, FIT).type == "cuda"
    assert devices.choose_device("auto", SMALL, FIT).type == "cpu"


def test_a_card_that_is_asked_for_is_taken_whatever_it_is(machine):
    machine(capability=(7, 5))
    assert devices.choose_device("cuda", SMALL, FIT) == CARD


def test_mps_computes_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.choose_device("mps", HUGE, FIT) == devices.CPU


@pytest.mark.parametrize("params", [{"algorithm": "online"}, {"search_backend": "faiss"}], ids=str)
def test_work_that_no_gpu_can_help_stays_on_the_cpu(params, machine, monkeypatch, rng):
    X = rng.random((50, 3))
    som = SOM((12, 12), n_epochs=1, random_state=0, **params)
    expected = som.fit(X).codebook_
    machine()
    monkeypatch.setattr(devices, "_FIRST_JOB_SECONDS", 0)
    np.testing.assert_array_equal(som.fit(X).codebook_, expected)
    assert not devices._scratch


@pytest.mark.parametrize("free", [2**25, 2**28, 2**31])
def test_blocks_are_sized_to_the_memory_that_is_free(free, machine):
    machine(free=free)
    largest_block = 8 * 8 * devices.scratch_cells(devices.choose_device("cuda", LARGE, FIT))
    assert free / 64 < largest_block <= free / 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_fit_on_a_nearly_full_card(backend, rng, monkeypatch):
    X = rng.normal(size=(300_000, 30)).astype(np.float32)
    som = SOM((40, 40), device="cuda", search_backend=backend)
    expected = som.fit(X).labels_
    monkeypatch.setattr(devices, "_free_bytes", lambda _: 2**27)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    np.testing.assert_array_equal(som.fit(X).labels_, expected)
    assert torch.cuda.max_memory_allocated() - before < 2**27


@pytest.mark.parametrize(
    ("device", "local_rank", "expected"),
    [
        ("cuda:2", None, 2),
        ("cuda:0", "3", 0),
        ("cuda", None, 1),
        ("auto", None, 1),
        ("auto", "3", 3),
    ],
)
def test_under_nccl_each_rank_talks_through_its_own_card(
    device, local_rank, expected, machine, monkeypatch
):
    machine(cards=4)
    answers = {"is_initialized": True, "get_rank": 5, "get_world_size": 8}
    for name, answer in (answers | {"get_backend_config": "cuda:nccl"}).items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    ranks = Ranks(devices.named_device(device, SMALL))
    assert ranks.device == torch.device("cuda", expected)
