"""Times on a GPU, beside the peers' on the same card. Rows start in the host's memory."""

import numpy as np
import torch

from benchmarks import peers, speed, workloads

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
