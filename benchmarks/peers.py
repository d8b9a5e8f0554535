"""Each library's fit, initialisation included, as a (rows, cols, d) codebook."""

import warnings
import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from somatlas import SOM

PAPER = {"sigma": 1.45, "learning_rate": 0.95}  # the torchsom paper's settings
PAPER_EPOCHS = 100


def somatlas(work, device="cpu", **params):
    return (
        SOM(work.shape, metric=work.metric, device=device, verbose=False, **params)
        .fit(work.train)
        .codebook_
    )


def fastersom(work, topology="rectangular", device="cpu"):
    import fastersom

    assert topology == "rectangular"
    som = fastersom.SOM(*work.shape, metric=work.metric, random_state=0, device=device)
    codebook = np.asarray(som.fit(work.train).weights_).reshape(*work.shape, -1)
    return (
        codebook / np.linalg.norm(codebook, axis=2, keepdims=True)
        if work.metric == "cosine"
        else codebook
    )


def fitted_torchsom(work, topology="rectangular", epochs=PAPER_EPOCHS, device="cpu"):
    import torchsom

    X = torch.from_numpy(work.train).to(device)
    params = {"topology": topology, "search_backend": "torch", "device": device, **PAPER}
    som = torchsom.SOM(*work.shape, X.shape[1], epochs, len(X), **params)
    som.initialize_weights(X, mode="pca")
    som.fit(X, verbose=False)
    return som


def torchsom(work, topology="rectangular", device="cpu"):
    return fitted_torchsom(work, topology, device=device).weights.detach().cpu().numpy()


def _minisom(work, topology):
    from minisom import MiniSom

    with warnings.catch_warnings(action="ignore"):
        som = MiniSom(*work.shape, work.train.shape[1], topology=topology, random_seed=0, **PAPER)
        som.pca_weights_init(work.train)
    return som


def minisom_batch(work, topology="rectangular"):
    som = _minisom(work, topology)
    som.train_batch_offline(work.train, PAPER_EPOCHS)
    return som.get_weights()


def minisom_online(work):
    som = _minisom(work, "rectangular")
    som.train(work.train, len(work.train), random_order=True)
    return som.get_weights()


def somoclu(work, topology="rectangular"):
    import somoclu

    som = somoclu.Somoclu(*work.shape[::-1], gridtype=topology, initialization="pca")
    som.train(work.train, epochs=PAPER_EPOCHS)
    return som.codebook


def remembered(peer, work, topology="rectangular"):
    """Return a peer's codebook from `build/`, fitting it the first time. Never used for times."""
    digest = zlib.crc32(work.train.tobytes())
    name = peer.__name__ + (version("fastersom") if peer is fastersom else "")
    path = Path("build/codebooks", f"{name}-{topology}-{work.shape}-{digest:x}.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, peer(work, topology))
    return np.load(path)
