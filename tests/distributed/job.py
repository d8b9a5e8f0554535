"""What each of two ranks runs under torchrun: ``job.py NAME FOLDER``."""

import os
import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch.distributed as dist
from sklearn.datasets import make_blobs

from somatlas import SOM, Chunks, GrowingSOM
from somatlas.data import stream

ROWS, CLASSES = make_blobs(9000, 6, centers=5, random_state=0)
HELD_OUT = ROWS[6000:]
X = ROWS[:6000][np.argsort(CLASSES[:6000], kind="stable")]
WIDE = np.random.default_rng(0).normal(size=(6000, 3)) @ np.random.default_rng(1).random((3, 140))
GAPPED = X.copy()
GAPPED[5000::7, 2] = GAPPED[5000::90] = np.nan  # on one rank only
DIRTY = X.copy()
DIRTY[[3, 1499, 1500, 4000], [0, 1, 2, 3]] = -9999, 1e30, 5000, -9999
FAR = make_blobs(6000, 16, centers=12, shuffle=False, random_state=3)[0]
MIXED = pd.DataFrame(np.exp(X[:, :2] / 3), columns=["a", "b"]).assign(
    kind=np.array(list("vwxyz")).repeat(1200),
    late=np.where(np.arange(6000) > 4000, X[:, 2], np.nan),
)
ERRORS = 10 ** np.random.default_rng(2).random(X.shape)
WEIGHTS = np.r_[np.ones(1500), np.arange(4500) % 4 / 2]
FIXED = {"shape": (7, 9), "n_epochs": 5}

# name: rows, where they are cut, parameters, weights
CASES = {
    "even": (X, 3000, FIXED, None),
    "uneven": (X, 1, FIXED | {"scale": "standard", "topology": "hexagonal"}, None),
    "automatic shape": (X, 1500, {"n_epochs": 5, "scale": "minmax"}, None),
    "first empty": (pd.DataFrame(X, columns=list("abcdef")), 0, FIXED, None),
    "last empty": (X, 6000, FIXED | {"metric": "cosine", "scale": "robust"}, None),
    "gaps": (GAPPED, 1500, FIXED | {"scale": "robust"}, None),
    "weights": (X, 1500, FIXED | {"scale": "robust"}, WEIGHTS),
    "weightless shard": (X, 1500, FIXED, np.r_[np.zeros(1500), np.ones(4500)]),
    "wide": (WIDE, 1500, FIXED, None),
    "wide, automatic": (
        np.tile(WIDE, 6) * (np.arange(840) % 9 == 0),
        1500,
        {"shape": (4, 5)},
        None,
    ),
    "sampled start": (X, 1500, FIXED | {"init": "sample", "random_state": 3}, None),
    "few rows": (X[::600], 4, FIXED | {"init": "sample", "random_state": 3}, None),
    "automatic": (X, 1500, {}, None),
    "automatic, one row": (X, 1, {"scale": "standard"}, None),
    "automatic, empty": (GAPPED, 0, {}, None),
    "gross outliers": (DIRTY, 1500, {"scale": "minmax"}, None),
    "a shard of outliers": (DIRTY[3:], 1, {}, None),
    "mixed units": (pd.DataFrame(X * [1, 1, 1, 1, 1, 500], columns=list("abcdef")), 0, {}, None),
    "categories": (MIXED, 1500, FIXED | {"log": ["a"], "layers": {"one": ["kind"]}}, None),
    "categories, empty": (MIXED, 0, FIXED, None),
    "small map": (FAR, 1500, {"shape": (3, 4)}, None),
}


def fit(rows, cut, params, weights):
    own = slice(cut) if int(os.environ["RANK"]) == 0 else slice(cut, None)
    weights = None if weights is None or (weights[own] == 1).all() else weights[own]
    return SOM(**params).fit(rows[own], sample_weight=weights, distributed=True)


def outcome(call):
    try:
        return call()
    except Exception as error:
        return error


def together(rank):
    results = {name: fit(*case) for name, case in CASES.items()}
    own = np.array_split(X, 2)[rank]

    def fit_own(rows=own, weights=None, **params):
        return outcome(lambda: SOM(**FIXED | params).fit(rows, None, weights, distributed=True))

    with mock.patch.object(stream, "BLOCK_BYTES", 2**15):
        results["streams"] = fit_own(Chunks(np.array_split(own, 9)))
        results["automatic streams"] = fit_own(Chunks(np.array_split(own, 9)), n_epochs="auto")
    results["grown"] = GrowingSOM(max_neurons=150).fit(own, distributed=True)
    errors = np.array_split(ERRORS, 2)[rank]
    results["errors="] = SOM(**FIXED).fit(own, errors=errors, distributed=True)
    results["unseeded"] = fit_own(init="random")
    stopped = fit_own(callback=(lambda record: True) if rank else None)
    results["stopped"] = stopped.set_params(callback=None)
    counts = []
    for n_epochs in (5, 9):
        with (
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums,
            mock.patch.object(dist, "all_gather_object", wraps=dist.all_gather_object) as others,
        ):
            fit_own(n_epochs=n_epochs)
        counts.append((sums.call_count, others.call_count))
    results["messages"] = counts
    results["errors"] = {
        "infinity": fit_own(own * (np.inf if rank else 1)),
        "text or a date": fit_own(own.astype(str) if rank else own),
        "same columns": fit_own(own[:, rank:]),
        "same parameters": fit_own(shape=(7, 9 + rank)),
        "one value per row": fit_own(weights=[1, 2] if rank else None),
        "verbose must be": fit_own(verbose="loud" if rank else False),
        "faiss": fit_own(metric="manhattan", search_backend="faiss" if rank else "auto"),
        "no rows on any rank": fit_own(own[:0]),
        "no row to train on": fit_own(weights=0),
        "algorithm='batch'": fit_own(algorithm="online"),
        "division by zero": fit_own(callback=lambda record: 1 / rank > 1),
    }
    results["afterwards"] = fit_own()
    return results


def death(rank):
    """Rank 1 leaves with status 0, so that torchrun does not end rank 0 for us."""
    som = SOM(**FIXED, callback=lambda record: rank and os._exit(0))
    return outcome(lambda: som.fit(X, distributed=True)), hasattr(som, "codebook_")


def crash(rank):
    return SOM(**FIXED).fit(X * (np.inf if rank else 1), distributed=True)


if __name__ == "__main__":
    warnings.simplefilter("error")
    name, folder = sys.argv[1:]
    if name == "death":  # the others leave it to fit
        dist.init_process_group("gloo")
    rank = int(os.environ["RANK"])
    Path(folder, f"{rank}.pickle").write_bytes(pickle.dumps(globals()[name](rank)))
