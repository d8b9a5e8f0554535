"""Times of fitting and predicting, beside the peers'."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import torch

from benchmarks import peers, workloads
from benchmarks.quality import frontier, matched_width
from benchmarks.scorer import score
from benchmarks.timing import heading, ms, row, side_by_side, summary, times
from somatlas import SOM


def large(_):
    """Against fastersom's default fit, on 200,000 rows or more."""
    against_fastersom("Large fits", workloads.large())


def small(options):
    """Against fastersom's default fit, on the paper's cells and the gas turbine rows."""
    extra = [workloads.gas_turbine(options.gas_turbine)] if options.gas_turbine else []
    against_fastersom("Small fits", workloads.paper_cells() + extra)


def shapes(options):
    """Against fastersom's default fit and its predict, on the shapes that many users have."""
    works = list(workloads.usual_shapes(options.embeddings))
    against_fastersom("Usual shapes", works)
    cases = [(w, w.train, peers.somatlas(w).astype(np.float32), w.metric) for w in works]
    predict_against_fastersom("Predict", cases)


def duplicates(_):
    """Against fastersom's default fit, on tables of few distinct rows."""
    works = workloads.few_distinct()
    against_fastersom("Few distinct rows", works)
    cases = [(w, w.train, peers.somatlas(w).astype(np.float32)) for w in works]
    predict_against_fastersom("Predict", cases)


def against_fastersom(title, works, device="cpu"):
    heading(
        f"{title}: ms (QE / TE %)",
        *("Data, map", "fastersom", "Matched", "`sigma_final`", "Speed-up"),
        *("Default", "Speed-up"),
    )
    ratios = []
    for work in works:
        rival = partial(peers.fastersom, work, device=device)
        # On a GPU the first fit also compiles the peer's kernels, which must not be timed.
        codebook = peers.remembered(peers.fastersom, work) if device == "cpu" else rival()
        peer, quality = score(codebook, work.test), frontier(work, device=device)
        width = matched_width(quality, peer)
        ours = partial(peers.somatlas, work, device)
        theirs, matched, default = side_by_side(rival, partial(ours, sigma_final=width), ours)
        ratios.append(theirs / matched)
        row(
            work,
            f"{ms(theirs)} ({peer})",
            f"{ms(matched)} ({quality(width)})",
            width if quality(width).margin(peer) >= 0 else f"{width}, **unmatched**",
            times(theirs / matched),
            f"{ms(default)} ({quality('auto')})",
            times(theirs / default),
        )
    summary(ratios)


def predict(_):
    """Against fastersom's predict with the same codebook."""
    rng = np.random.default_rng(0)
    noise = [rng.standard_normal((200_000, d), np.float32) for d in (4, 36, 300)]
    cases = [
        (f"noise x {X.shape[1]}, random 30x30", X, X[-900:].reshape(30, 30, -1)) for X in noise
    ]
    for work in (workloads.pixels(100), workloads.patches(100)):
        name = f"{work.name} x {work.train.shape[1]}, trained 100x100"
        cases.append((name, work.train[:200_000], peers.somatlas(work).astype(np.float32)))
    predict_against_fastersom("Predict", cases)


def predict_against_fastersom(title, cases, device="cpu"):
    import fastersom

    heading(
        f"{title}: ms",
        *("Data, map", "fastersom", "somatlas", "Speed-up", "One row: fastersom", "somatlas"),
    )
    for name, X, codebook, *metric in cases:
        flat = codebook.reshape(-1, X.shape[1])
        options = {"device": device, "metric": metric[0] if metric else "euclidean"}
        both = (
            fastersom.SOM.from_weights(flat, *codebook.shape[:2], **options),
            SOM.from_codebook(codebook, **options),
        )
        for som in both:  # either may compile kernels
            som.predict(X)
        theirs, ours = side_by_side(*(partial(som.predict, X) for som in both), repeats=5)
        single = side_by_side(*(partial(som.predict, X[:1]) for som in both), repeats=200)
        row(name, ms(theirs), ms(ours), times(theirs / ours), *map(ms, single))


def peak(_):
    """The unpruned search's arithmetic rate, beside the best matrix product on this machine."""
    heading("Search rate: GFLOP/s", "Features", "Search", "Best float32 matrix product", "Share")
    rng = np.random.default_rng(0)
    A = rng.random((2048, 2048), np.float32)
    products = side_by_side(lambda: A @ A, lambda: torch.from_numpy(A) @ torch.from_numpy(A))
    best = 2 * 2048**3 / min(products) / 1e9
    for d in (4, 12, 36, 300):
        X = rng.standard_normal((200_000, d), np.float32)
        som = SOM.from_codebook(X[-900:].reshape(30, 30, d))
        rate = 2 * X.size * 900 / side_by_side(partial(som.predict, X))[0] / 1e9
        row(d, f"{rate:.0f}", f"{best:.0f}", f"{rate / best:.0%}")


def paper(_):
    """Against torchsom on the paper's cells, both at 100 full epochs."""
    against_torchsom("100 full epochs")


def against_torchsom(title, device="cpu"):
    heading(f"{title}: ms", "Data, map", "Grid", "torchsom", "somatlas", "Speed-up")
    cells = [(w, t) for t in ("rectangular", "hexagonal") for w in workloads.paper_cells()]
    ratios = []
    for work, topology in [*cells, (workloads.paper_cell(4000, 300, (90, 70)), "rectangular")]:
        theirs, ours = side_by_side(
            partial(peers.torchsom, work, topology, device),
            partial(peers.somatlas, work, device, topology=topology, n_epochs=peers.PAPER_EPOCHS),
            repeats=3,
        )
        ratios.append(theirs / ours)
        row(work, topology, ms(theirs), ms(ours), times(theirs / ours))
    summary(ratios)


def online(_):
    """Against MiniSom's online training, one step for each row."""
    heading("Online rule: ms (QE / TE %)", "Data, map", "MiniSom", "somatlas", "Speed-up")
    params = {"algorithm": "online", "n_epochs": 1, "random_state": 0, **peers.PAPER}
    params |= {"sigma_decay": "asymptotic", "learning_rate_decay": "asymptotic"}
    for work in workloads.paper_cells()[6:]:
        calls = partial(peers.minisom_online, work), partial(peers.somatlas, work, **params)
        seconds = side_by_side(*calls, repeats=3)
        cells = (
            f"{ms(s)} ({score(call(), work.test)})" for s, call in zip(seconds, calls, strict=True)
        )
        row(work, *cells, times(seconds[0] / seconds[1]))


def variants(_):
    """Other options and inputs, relative to the rectangular Euclidean fit."""
    works = workloads.patches(30), workloads.blobs(200_000, 36)
    heading("Time relative to the default fit", "Variant", *works)
    columns = []
    for work in works:
        X = work.train
        gapped = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
        cases = {
            "default": ({}, X),
            "hexagonal": ({"topology": "hexagonal"}, X),
            "torus": ({"pbc": True}, X),
            "float64": ({}, X.astype(np.float64)),
            "pandas": ({}, pd.DataFrame(X)),
            "Polars": ({}, pl.DataFrame(X)),
            "10% missing": ({}, gapped),
            **{name: ({"metric": name}, X) for name in ("cosine", "manhattan", "chebyshev")},
            **{name: ({"neighborhood": name}, X) for name in ("mexican_hat", "bubble", "triangle")},
        }
        fits = (partial(SOM(work.shape, **params).fit, rows) for params, rows in cases.values())
        seconds = side_by_side(*fits, repeats=7)
        columns.append([f"{s / seconds[0]:.2f}" for s in seconds])
    for cells in list(zip(cases, *columns, strict=True))[1:]:
        row(*cells)


def backends(_):
    """The three search back ends, predicting 50,000 rows."""
    names = ("auto", "torch", "faiss")
    heading("Back ends: ms", "Data, map", *names)
    for work in (workloads.pixels(30), workloads.patches(30), workloads.blobs(50_000, 300)):
        codebook, X = peers.somatlas(work), work.train[:50_000]
        calls = (partial(SOM.from_codebook(codebook, search_backend=n).predict, X) for n in names)
        row(work._replace(train=X), *map(ms, side_by_side(*calls, repeats=3)))
