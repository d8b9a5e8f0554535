"""SOMLayer, as the bottleneck of an autoencoder of the digits."""

from functools import partial

import torch
from sklearn.datasets import load_digits
from torch import nn

from benchmarks.timing import heading, ms, row, side_by_side
from somatlas import SOM
from somatlas.nn import SOMLayer


def layer(_):
    """The layer's map beside a SOM fitted to the final latents, and the time of a forward."""
    heading("SOMLayer (SOM)", "Steps", "Batch", "Map", "QE, relative", "TE", "Empty neurons")
    for steps, batch, side in ((200, 32, 16), (200, 128, 10), (20_000, 128, 10)):
        learned, latents = _train(steps, batch, side)
        fitted = SOM((side, side), sigma_final=1).fit(latents)  # the width that the layer ends at
        ours, best = (som.quality(latents) for som in (learned, fitted))
        shares = (f"{ours[k]:.0%} ({best[k]:.0%})" for k in ("topographic_error", "empty_share"))
        ratio = ours["quantization_error"] / best["quantization_error"]
        row(f"{steps:,}", batch, f"{side}x{side}", f"{ratio:.2f}", *shares)
    heading("A training forward, 16x16 neurons and 32 features", "Rows", "ms")
    for count in (256, 65_536):
        forward = partial(SOMLayer((16, 16), 32), torch.randn(count, 32))
        row(f"{count:,}", ms(side_by_side(forward, repeats=30)[0]))


def _train(steps, batch, side):
    torch.manual_seed(0)
    X = torch.tensor(load_digits().data / 16, dtype=torch.float32)
    encoder, decoder = (
        nn.Sequential(nn.Linear(into, 128), nn.ReLU(), nn.Linear(128, out))
        for into, out in ((64, 8), (8, 64))
    )
    bottleneck = SOMLayer((side, side), 8)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
    for index in torch.randint(len(X), (steps, batch)):
        values, _, commitment = bottleneck(encoder(X[index]))
        optimizer.zero_grad()
        ((decoder(values) - X[index]).square().mean() + 0.25 * commitment).backward()
        optimizer.step()
    return bottleneck.to_som(), encoder(X).detach().numpy()
