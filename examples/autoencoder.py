"""Train an autoencoder on scikit-learn's digits, with a self-organizing map as its bottleneck.

Each image is coded by one neuron. The picture shows what the decoder makes of each prototype.
"""

import argparse

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from somatlas.nn import SOMLayer

SHAPE, LATENT, BATCH, COMMITMENT = (12, 12), 8, 128, 0.25


class Autoencoder(nn.Module):
    """An encoder, a map and a decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, LATENT))
        self.map = SOMLayer(SHAPE, LATENT)
        self.decoder = nn.Sequential(
            nn.Linear(LATENT, 128), nn.ReLU(), nn.Linear(128, 64), nn.Sigmoid()
        )

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the reconstruction's mean squared error, and the commitment loss."""
        values, _, commitment = self.map(self.encoder(images))
        return nn.functional.mse_loss(self.decoder(values), images), commitment


def train(images: torch.Tensor, steps: int) -> Autoencoder:
    """Return a trained model, in eval mode."""
    model = Autoencoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(steps):
        error, commitment = model(images[torch.randint(len(images), (BATCH,))])
        optimizer.zero_grad()
        (error + COMMITMENT * commitment).backward()
        optimizer.step()
    return model.eval()


def draw(model: Autoencoder, path: str) -> None:
    """Save every prototype's decoded image, at its place on the grid."""
    rows, cols = SHAPE
    tiles = model.decoder(model.map.codebook.float()).view(rows, cols, 8, 8)
    mosaic = nn.functional.pad(tiles, (1, 1, 1, 1)).transpose(1, 2).reshape(10 * rows, 10 * cols)
    figure = Figure(figsize=(7, 7.3), layout="constrained")
    ax = figure.add_subplot(title="The decoded codebook")
    ax.imshow(mosaic.numpy(), cmap="gray_r", vmin=0, vmax=1)
    ax.set_axis_off()
    figure.savefig(path)


def main() -> None:
    """Train, report and draw."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--picture", default="codebook.png")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # in so small a model, more would only wait for each other
    parts = train_test_split(load_digits().data / 16, test_size=0.2, random_state=0)
    seen, held_out = (torch.from_numpy(part).float() for part in parts)
    model = train(seen, options.steps)
    with torch.no_grad():
        som, latents = model.map.to_som(), model.encoder(held_out)
        print(f"Held-out errors on {len(held_out)} images")
        print(f"  reconstruction (MSE): {model(held_out)[0]:.4f}")
        print(f"  the mean image (MSE): {(held_out - seen.mean(dim=0)).square().mean():.4f}")
        print(f"  quantization error:   {som.quantization_error(latents):.4f}")
        print(f"  topographic error:    {som.topographic_error(latents):.4f}")
        draw(model, options.picture)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
