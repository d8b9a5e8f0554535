"""Fits in threads and worker processes give the maps that they give alone, and never hang."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.model_selection import GridSearchCV

from somatlas import SOM, GrowingSOM, HierarchicalSOM, SOMClustering, SOMOutlierDetector

X = np.random.default_rng(0).normal(size=(20_000, 12)).cumsum(axis=1)
JOBS = [
    lambda: SOM((30, 30)).fit(X).codebook_,
    lambda: SOM((9, 8), topology="hexagonal", metric="cosine", n_epochs=4).fit(X).codebook_,
    lambda: SOM((9, 9), algorithm="online", n_epochs=1, random_state=1).fit(X).codebook_,
    lambda: SOM((9, 9), algorithm="minibatch", n_epochs=1, random_state=1).fit(X).codebook_,
    lambda: GrowingSOM(max_neurons=200).fit(X).codebook_,
    lambda: HierarchicalSOM(max_depth=2).fit(X).prototypes_,
    lambda: SOMClustering(n_clusters=4).fit(X).labels_,
    lambda: SOMOutlierDetector().fit(X[:2000]).score_samples(X),
    lambda: np.round(list(SOM((9, 9)).fit(X).quality(X[:2500]).values()), 9),
]


def run(number):
    return JOBS[number]()


def search(n_jobs):
    grid = {"shape": [(8, 8), (20, 20)], "sigma_final": [0.6, 1.5]}
    return GridSearchCV(SOM(), grid, cv=2, n_jobs=n_jobs).fit(X).cv_results_["mean_test_score"]


if __name__ == "__main__":
    way, numbers = sys.argv[1], range(len(JOBS))
    if way == "threads":  # first, so that they also race to load the kernels
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(run, numbers))
    alone = [search(None)] if way == "search" else [run(number) for number in numbers]
    if way == "search":
        found = [search(2)]
    elif way != "threads":  # afterwards, so that a fork inherits every pool that fitting starts
        with multiprocessing.get_context(way).Pool(2) as pool:
            found = pool.map_async(run, numbers).get(120)
    for ours, expected in zip(found, alone, strict=True):
        np.testing.assert_array_equal(ours, expected)
"""


@pytest.mark.parametrize("way", ["threads", "fork", "spawn", "search"])
def test_the_same_maps_as_alone(way, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    threads = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "program.py", way]
    run = subprocess.run(command, cwd=tmp_path, env=threads, capture_output=True, timeout=240)
    assert run.returncode == 0, run.stderr.decode()
