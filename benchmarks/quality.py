"""The trade between QE and TE: where somatlas matches each peer."""

from functools import cache

import numpy as np

from benchmarks import peers, workloads
from benchmarks.scorer import score
from benchmarks.timing import heading, row

WIDTHS = (0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 1, 1.2, 1.4, 1.6, 1.8, 2, 2.2)
WIDTHS += (2.6, 3, 3.5, 4)  # for large maps
PEERS = (peers.torchsom, peers.minisom_batch, peers.somoclu, peers.fastersom)


def frontier(work, topology="rectangular", **params):
    """Return the held-out quality as a function of `sigma_final`."""

    @cache
    def quality(width):
        codebook = peers.somatlas(work, topology=topology, sigma_final=width, **params)
        return score(codebook, work.test, topology)

    return quality


def matched_width(quality, peer):
    """Return the `sigma_final` that matches the peer with most to spare, or comes nearest.

    QE grows with the width, so the widths to try lie just below the one where it passes the peer's.
    """
    low, high = 0, len(WIDTHS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (middle, high) if quality(WIDTHS[middle]).qe <= 1.005 * peer.qe else (low, middle)
        )
    tried = list(WIDTHS[max(low - 2, 0) : low + 2])
    if max(quality(width).margin(peer) for width in tried) < 0 and low + 1 < len(WIDTHS):
        tried = [*WIDTHS, *np.linspace(WIDTHS[low], WIDTHS[low + 1], 7).round(3).tolist()]
    return max(tried, key=lambda width: quality(width).margin(peer))


def quality_table(_):
    """For each peer and cell of the paper, a setting that matches it."""
    names = [peer.__name__ for peer in PEERS]
    heading("The peer's QE / TE %, and the `sigma_final` that matches it", "Cell", "Grid", *names)
    for topology in ("rectangular", "hexagonal"):
        for work in workloads.paper_cells():
            plans = {
                "": frontier(work, topology),
                ", 100 epochs": frontier(work, topology, n_epochs=100),
                ", 100 epochs from sigma 2.5": frontier(work, topology, n_epochs=100, sigma=2.5),
            }
            cells = [_match(peer, work, topology, plans) for peer in PEERS]
            row("{:,} x {}".format(*work.train.shape), topology, *cells)


def _match(peer, work, topology, plans):
    if peer is peers.fastersom and topology != "rectangular":
        return ""
    target = score(peers.remembered(peer, work, topology), work.test, topology)
    nearest = []
    for label, quality in plans.items():
        width = matched_width(quality, target)
        if quality(width).margin(target) >= 0:
            return f"{target} at {width}{label}"
        nearest.append(quality(width))
    return f"{target}: **none**; nearest {max(nearest, key=lambda q: q.margin(target))}"


def figure(_):
    """Draw QE against TE, with the peers as points."""
    import matplotlib.pyplot as plt

    cells = workloads.paper_cells()[6:]
    fig, axes = plt.subplots(1, len(cells), figsize=(11, 3.4), layout="constrained")
    for ax, work in zip(axes, cells, strict=True):
        qe, te = np.array(list(map(frontier(work), WIDTHS[1:-4]))).T
        ax.plot(qe, 100 * te, ".-", color="black", label="somatlas, automatic plan")
        ax.locator_params(axis="x", nbins=5)
        for peer, marker in zip(PEERS, "s^Dv", strict=True):
            point = score(peers.remembered(peer, work), work.test)
            ax.plot(point.qe, 100 * point.te, marker, label=peer.__name__.replace("_", " "))
        ax.set(title="{:,} x {}".format(*work.train.shape), xlabel="Held-out QE", ylabel="TE (%)")
    axes[0].legend(frameon=False, fontsize="small")
    fig.savefig("docs/images/qe-te.png", dpi=110)
