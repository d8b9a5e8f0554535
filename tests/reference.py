"""The definitions in plain float64 NumPy, sharing nothing with the library."""

import itertools
import math

import numpy as np

METRICS = ["euclidean", "manhattan", "cosine", "chebyshev"]
OTHER_METRICS = ["correlation", "braycurtis", "tanimoto"]
KERNELS = ["gaussian", "mexican_hat", "bubble", "triangle"]
LAYOUTS = list(itertools.product(["rectangular", "hexagonal"], [False, True]))
# Standard normal draws, made hard for float32.
HARD_NUMBERS = {
    "a large offset": lambda z: (1000 + 0.1 * z).astype(np.float32),
    "unix times": lambda z: 1.7e9 + z,
    "huge": lambda z: 1e60 * z,
    "tiny": lambda z: 1e-60 * z,
    "far clusters": lambda z: z + 1e6 * np.sign(z[:, :1]),
    "heavy tails": lambda z: np.exp(8 * z),
    "mixed units": lambda z: z * np.logspace(-6, 6, z.shape[1]),
}


def positions(shape, topology):
    cells = itertools.product(range(shape[0]), range(shape[1]))
    if topology == "rectangular":
        return np.array([(col, row) for row, col in cells], dtype=float)
    return np.array([(col + 0.5 * (row % 2), row * math.sqrt(3) / 2) for row, col in cells])


def displacements(shape, topology, pbc):
    """Every pair's displacement, to each of the nine copies of a torus."""
    xy = positions(shape, topology)
    period = np.array([shape[1], shape[0] * (1 if topology == "rectangular" else math.sqrt(3) / 2)])
    copies = itertools.product([-1, 0, 1], repeat=2) if pbc else [(0, 0)]
    return np.array([xy[None] + period * copy - xy[:, None] for copy in copies])


def grid_distances(shape, topology, pbc):
    return np.linalg.norm(displacements(shape, topology, pbc), axis=-1).min(axis=0).round(13)


def within_order(shape, topology, pbc, order):
    """Which neurons lie within `order` of which, themselves included."""
    if topology == "rectangular":
        return np.abs(displacements(shape, topology, pbc)).max(axis=-1).min(axis=0) <= order
    step = grid_distances(shape, topology, pbc) <= 1
    return np.linalg.matrix_power(step.astype(float), order) > 0


def distance(x, w, metric, weights):
    present = ~np.isnan(x) & (weights > 0)
    if not present.any():
        return np.nan
    x, w, v = x[present], w[present], weights[present]
    if metric == "euclidean":
        return math.sqrt((v * (x - w) ** 2).sum() * weights.sum() / v.sum())
    if metric == "manhattan":
        return (v * abs(x - w)).sum() * weights.sum() / v.sum()
    if metric == "chebyshev":
        return (v * abs(x - w)).max()
    if metric == "braycurtis":
        return (v * abs(x - w)).sum() / ((v * (x + w)).sum() or 1)
    if metric == "tanimoto":
        union = (v * (x * x + w * w - x * w)).sum()
        return 1 - (v * x * w).sum() / union if union else 0.0
    if metric == "correlation":
        x, w = ((a - np.average(a, weights=v)) * (np.ptp(a) > 0) for a in (x, w))
    if not x.any():
        return np.nan
    return (
        1 - (v * x * w).sum() / math.sqrt((v * x * x).sum() * (v * w * w).sum()) if w.any() else 1
    )


def distances(X, W, metric="euclidean", weights=None):
    X, W = np.asarray(X, float), np.asarray(W, float).reshape(-1, np.shape(X)[1])
    weights = np.ones(X.shape[1]) if weights is None else np.asarray(weights, float)
    return np.array([[distance(x, w, metric, weights) for w in W] for x in X])


def chi_distances(X, errors, W):
    """The root of chi-square, over the share of the values that count."""
    terms = ((X[:, None] - W.reshape(-1, X.shape[1])) / errors[:, None]) ** 2
    counted = np.isfinite(X) & np.isfinite(errors)
    with np.errstate(invalid="ignore"):
        return np.sqrt(
            np.where(counted[:, None], terms, 0).sum(axis=2) / counted.mean(axis=1)[:, None]
        )


def best_two(D):
    """Ties, which rounding may blur, go to the lowest index."""
    order = np.argsort(D.round(11), axis=1, kind="stable")[:, :2]
    return np.where(np.isnan(D[:, :1]), -1, order).T


def errors(D, shape, topology, pbc):
    D = D[~np.isnan(D[:, 0])]
    best, second = best_two(D)
    return D.min(axis=1).mean(), 1 - within_order(shape, topology, pbc, 1)[best, second].mean()


def kernel(name, rho, s):
    if s == 0:
        return (rho == 0) * 1.0
    if name == "bubble":
        return (rho <= s) * 1.0
    if name == "triangle":
        return np.maximum(0, 1 - rho / s)
    bell = np.exp(-(rho**2) / (2 * s**2))
    return bell if name == "gaussian" else (1 - rho**2 / (4 * s**2)) * bell


def unit(vectors, weights):
    with np.errstate(invalid="ignore"):
        return vectors / np.sqrt(np.nansum(weights * vectors**2, axis=-1, keepdims=True))


def epoch(X, start, algorithm, sigma, rate, sample_weight=None, **p):
    """One epoch in row order; `sigma` and `rate` are functions of t / T."""
    shape, d = start.shape[:2], X.shape[1]
    layout = shape, p.get("topology", "rectangular"), p.get("pbc", False)
    metric, name = p.get("metric", "euclidean"), p.get("neighborhood", "gaussian")
    weights = np.asarray(p.get("feature_weights", np.ones(d)), float)
    rho = grid_distances(*layout)
    order = p.get("neighborhood_order")
    reach = 1 if order is None else within_order(*layout, order)
    W = start.reshape(-1, d).copy()
    v = np.ones(len(X)) if sample_weight is None else sample_weight
    keep = ~np.isnan(distances(X, W[:1], metric, weights)[:, 0]) & (v > 0)
    X, v = X[keep], v[keep]
    if metric == "cosine":
        X, W = unit(X, weights), unit(W, weights)
    size = {"batch": len(X), "minibatch": p.get("batch_size"), "online": 1}[algorithm]
    steps = math.ceil(len(X) / size)
    for t in range(steps):
        H = kernel(name, rho, sigma(1 if algorithm == "batch" else t / steps)) * reach
        rows, row_weights = X[t * size : (t + 1) * size], v[t * size : (t + 1) * size]
        pull, mass = np.zeros_like(W), np.zeros_like(W)
        winners = best_two(distances(rows, W, metric, weights))[0]
        for x, weight, winner in zip(rows, row_weights, winners, strict=True):
            h = weight * H[winner][:, None]
            pull += h * np.nan_to_num(x - W)
            mass += abs(h) * ~np.isnan(x)
        if algorithm == "batch":
            W += np.divide(pull, mass, out=np.zeros_like(W), where=mass > 0)
        else:
            W += rate(t / steps) * pull / np.maximum(1, mass)
        if name == "mexican_hat":
            W = W.clip(np.nanmin(X, axis=0), np.nanmax(X, axis=0))
    return (unit(W, weights) if metric == "cosine" else W).reshape(start.shape)


def with_gaps(X, rng, share=0.2):
    X = np.where(rng.random(X.shape) < share, np.nan, X).astype(X.dtype)
    X[3] = np.nan
    return X


def dtw_path(x, w, window, weights=None):
    """The least sum of squares over the paths between two (steps, channels) series, and its path.

    A missing value adds nothing. A path does not stay in a missing step, but for the two ends.
    """
    weights = np.ones(x.shape[1]) if weights is None else weights
    paths = {(-1, -1): (0.0, [])}
    for i in range(len(x)):
        stays = i in (0, len(x) - 1) or (~np.isnan(x[i]) & (weights > 0)).any()
        for j in range(max(i - window, 0), min(i + window + 1, len(w))):
            sources = [(i - 1, j - 1), (i - 1, j)] + [(i, j - 1)] * int(stays)
            cost, path = min((paths[s] for s in sources if s in paths), key=lambda p: p[0])
            paths[i, j] = cost + np.nansum(weights * (x[i] - w[j]) ** 2), [*path, (i, j)]
    return paths[len(x) - 1, len(w) - 1]


def dtw(X, W, window, weights=None):
    """All distances from series X, of one channel or several, to prototypes W."""
    X = np.asarray(X, float).reshape(*np.shape(X)[:2], -1)
    W = np.asarray(W, float).reshape(-1, *X.shape[1:])
    weights = np.ones(X.shape[2]) if weights is None else np.asarray(weights, float)
    costs = np.array([[dtw_path(x, w, window, weights)[0] for w in W] for x in X])
    coverage = (~np.isnan(X) * weights).mean(axis=1).sum(axis=1) / weights.sum()
    with np.errstate(invalid="ignore"):
        return np.sqrt(costs / coverage[:, None])
