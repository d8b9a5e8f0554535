"""Times on a GPU, beside the peers' on the same card. Rows start in the host's memory."""

import tempfile
from functools import partial

import numpy as np
import torch

from benchmarks import peers, speed, workloads
from benchmarks.processes import in_new_process
from benchmarks.timing import heading, ms, once, row, side_by_side
from somatlas import SOM

_SCORED_ROWS = 20_000  # the scorer runs on the CPU


def gpu_fits(options):
    """Against fastersom's fused kernels on the same card, at matched quality."""
    speed.against_fastersom(f"Fits on {_card(options)}", _works(), options.device)


def gpu_predict(options):
    """Against fastersom's predict on the same card, with the same trained codebook."""
    cases = (
        (work, work.train, peers.somatlas(work, options.device).astype(np.float32))
        for work in _works()
    )
    speed.predict_against_fastersom(f"Predict on {_card(options)}", cases, options.device)


def gpu_paper(options):
    """Against torchsom on the same card, on the paper's cells at 100 full epochs."""
    speed.against_torchsom(f"100 full epochs on {_card(options)}", options.device)


def gpu_auto(options):
    """The card against this machine's own CPU, and what a process's first job on it pays."""
    heading(
        f"{_card(options)} against the CPU: ms",
        "Data, map",
        "Fit: CPU",
        "GPU",
        "`predict`: CPU",
        "GPU",
    )
    for n, d, side in ((10**6, 30, 10), (480_000, 34, 30), (10**5, 768, 30), (2 * 10**6, 60, 100)):
        work = workloads.blobs(n, d, (side, side))
        both = [SOM(work.shape, device=name, verbose=False) for name in ("cpu", options.device)]
        for som in both:
            som.fit(work.train).predict(work.train)
        calls = [partial(call, som, work.train) for call in (SOM.fit, SOM.predict) for som in both]
        row(work, *map(ms, side_by_side(*calls, repeats=3)))
    heading("First fit on the card: extra seconds", "Cold cache", "Cached")
    with tempfile.TemporaryDirectory() as cache:
        runs = [in_new_process(_first_fit, options.device, TRITON_CACHE_DIR=cache) for _ in "12"]
    row(*(f"{seconds:.1f}" for seconds in runs))


def _first_fit(device):
    fit = partial(peers.somatlas, workloads.blobs(480_000, 34), device)
    return once(fit)[0] - once(fit)[0]


def _works():
    works = (
        workloads.blobs(5_000_000, 60, (100, 100)),
        workloads.blobs(480_000, 34),
        workloads.patches(100),
    )
    return [work._replace(test=work.test[:_SCORED_ROWS]) for work in works]


def _card(options):
    """Return the device's name, and make it the one that the clock waits for."""
    device = torch.device(options.device)
    if device.type != "cuda":
        return options.device
    if device.index is not None:
        torch.cuda.set_device(device)
    return torch.cuda.get_device_name(device)
