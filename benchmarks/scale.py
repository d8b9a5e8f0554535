"""Data that is not in memory, and fits over several processes."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset

from benchmarks import workloads
from benchmarks.processes import in_new_process, peak_megabytes
from benchmarks.scorer import score
from benchmarks.timing import heading, once, row, side_by_side
from somatlas import SOM, Chunks, compile_kernels

_FEATURES, _PIECE = 20, 1_000_000


def memmap(_):
    """The default fit of a 4 GB file, beside the same rows in memory (Linux)."""
    heading(
        "50,000,000 x 20 float32, default fit",
        *("Source", "Fit, s", "Of the in-memory rate", "Peak MB beyond the rows and `labels_`"),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "rows.npy"))
        _write(path, 50 * _PIECE)
        runs = {s: in_new_process(_fit_file, path, s) for s in ("memory", "memory map", "chunks")}
    for source, (seconds, peak) in runs.items():
        row(source, f"{seconds:.1f}", f"{runs['memory'][0] / seconds:.0%}", f"{peak:.0f}")


def stream(_):
    """A DataLoader that is too long to keep, beside the same rows as an array."""
    heading("4,000,000 x 20, 30x30", "Source", "Fit, s", "Of which reading", "QE / TE %")
    work = workloads.blobs(4_000_000, _FEATURES)
    data = TensorDataset(torch.from_numpy(work.train))
    batches = BatchSampler(SequentialSampler(data), 4096, drop_last=False)
    loader = DataLoader(data, batch_size=None, sampler=batches)
    fits = [partial(SOM(work.shape, verbose=False).fit, rows) for rows in (work.train, loader)]
    *seconds, one_pass = side_by_side(*fits, lambda: sum(1 for _ in loader), repeats=3)
    for name, fit, spent in zip(("array", "DataLoader"), fits, seconds, strict=True):
        reading = f"{one_pass:.1f} a pass" if name == "DataLoader" else ""
        row(name, f"{spent:.1f}", reading, score(fit().codebook_, work.test[:20_000]))


def ranks(_):
    """Two one-thread ranks under torchrun, beside one."""
    heading(
        "4,000,000 x 20, one thread a rank: s",
        *("Map", "`n_epochs`", "One rank", "Two", "Speed-up", "Held-out QE: one", "Two"),
    )
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python")
    launcher = (*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", sys.executable)
    for cells in in_new_process(_fit_on_ranks, launcher=launcher, OMP_NUM_THREADS="1"):
        row(*cells)


def _write(path, count):
    rng = np.random.default_rng(0)
    centres = rng.uniform(-10, 10, (20, _FEATURES))
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (count, _FEATURES))
    for piece in np.split(rows, count // _PIECE):
        piece[:] = rng.choice(centres, _PIECE) + rng.standard_normal(piece.shape, np.float32)
    rows.flush()


def _fit_file(path, source):
    rows = np.load(path, mmap_mode=None if source == "memory" else "r")
    compile_kernels()
    rows.max()  # the file's pages then count before the fit
    peak = peak_megabytes()
    given = Chunks(np.split(rows, len(rows) // 10_000)) if source == "chunks" else rows
    seconds, som = once(lambda: SOM(verbose=False).fit(given))
    return seconds, peak() - som.labels_.nbytes / 1e6


def _fit_on_ranks():
    """Rank 0 fits all the rows while rank 1 waits, and then both fit half, by turns."""
    dist.init_process_group("gloo")
    rank, work, table = int(os.environ["RANK"]), workloads.blobs(4_000_000, _FEATURES), []
    compile_kernels()
    for shape, n_epochs in (((30, 30), "auto"), ((30, 30), 10), ((100, 100), "auto")):
        alone, together = (SOM(shape, n_epochs=n_epochs, verbose=False) for _ in "12")
        shard, turns = np.array_split(work.train, 2)[rank], []
        for _ in range(5):
            single = 0 if rank else once(partial(alone.fit, work.train))[0]
            dist.barrier()
            turns.append((single, once(partial(together.fit, shard, distributed=True))[0]))
        if not rank:
            one, two = np.median(turns, axis=0)
            errors = (score(som.codebook_, work.test[:20_000]).qe for som in (alone, together))
            cells = (f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x", *(f"{e:.4f}" for e in errors))
            table.append(["{}x{}".format(*shape), n_epochs, *cells])
    dist.destroy_process_group()
    return table or None
