"""Two real processes, started by torchrun on loopback."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from distributed import job

from somatlas import SOM, GrowingSOM


def torchrun(name, folder):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *loopback, job.__file__, name, str(folder)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=180)
    return run, [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle"))]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    run, results = torchrun("together", tmp_path_factory.mktemp("job"))
    assert run.returncode == 0, run.stderr
    return results


@pytest.mark.parametrize("case", job.CASES)
def test_ranks_fit_the_map_of_one_process(case, ranks):
    rows, cut, params, weights = job.CASES[case]
    alone = SOM(**params).fit(rows, sample_weight=weights)
    first, second = (results[case] for results in ranks)
    np.testing.assert_array_equal(first.codebook_, second.codebook_)
    np.testing.assert_allclose(first.codebook_, alone.codebook_, atol=1e-8)
    assert len(first.labels_) == cut
    np.testing.assert_array_equal(np.r_[first.labels_, second.labels_], first.predict(rows))
    outliers = np.r_[first.gross_outliers_, cut + second.gross_outliers_]
    np.testing.assert_array_equal(outliers, alone.gross_outliers_)
    for som in (first, second):
        assert som.scale_ == alone.scale_
        assert som.map_.schema.encoding.columns == alone.map_.schema.encoding.columns
        for key, values in alone.history_.items():
            np.testing.assert_allclose(som.history_[key], values, atol=1e-8)
        np.testing.assert_allclose(som.cluster("ward", 3).centers, alone.cluster("ward", 3).centers)


def test_shards_may_be_streams(ranks):
    alone = SOM(**job.FIXED).fit(job.X)
    np.testing.assert_allclose(ranks[0]["streams"].codebook_, alone.codebook_, atol=1e-8)
    expected = alone.set_params(n_epochs="auto").fit(job.X).quantization_error(job.HELD_OUT)
    error = ranks[0]["automatic streams"].quantization_error(job.HELD_OUT)
    assert error == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("case", ["unseeded", "stopped", "automatic streams", "afterwards"])
def test_every_rank_ends_with_the_same_map(case, ranks):
    np.testing.assert_array_equal(ranks[0][case].codebook_, ranks[1][case].codebook_)


def test_ranks_grow_the_map_of_one_process(ranks):
    alone = GrowingSOM(max_neurons=150).fit(job.X)
    np.testing.assert_allclose(ranks[1]["grown"].codebook_, alone.codebook_, atol=1e-8)


def test_one_rank_s_callback_stops_all(ranks):
    assert [len(results["stopped"].history_["sigma"]) for results in ranks] == [1, 1]


def test_an_epoch_costs_one_all_reduce(ranks):
    five, nine = np.array(ranks[0]["messages"])
    assert (nine - five).tolist() == [4, 0]


def test_bad_input_on_one_rank_raises_on_both(ranks):
    for results in ranks:
        assert len(results["errors"]) == 11
        for cause, error in results["errors"].items():
            assert cause in str(error)
    assert str(ranks[0]["errors"]["infinity"]).startswith("The fit failed on rank 1")


def test_bad_input_ends_the_job(tmp_path):
    run, results = torchrun("crash", tmp_path)
    assert run.returncode != 0
    assert "X contains infinity" in run.stderr
    assert not results


def test_a_dead_rank_is_an_error_on_the_other(tmp_path):
    _, [(error, fitted)] = torchrun("death", tmp_path)
    assert "lost touch with another rank" in str(error)
    assert not fitted


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")
def test_one_rank_under_nccl(tmp_path):
    code = """
import sys, numpy as np, torch.distributed as dist
from somatlas import SOM
dist.init_process_group("nccl", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
X = np.random.default_rng(0).normal(size=(3000, 4))
X[5] = 1e30
for device in ("cuda:0", "cpu"):
    som = SOM((4, 5), device=device).fit(X, distributed=True)
    np.testing.assert_allclose(som.codebook_, SOM((4, 5)).fit(X).codebook_, atol=1e-8)
dist.destroy_process_group()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "store"], check=True, timeout=180)


def test_a_program_that_torchrun_did_not_start_is_told_so():
    with pytest.raises(ValueError, match="torchrun"):
        SOM().fit(job.X, distributed=True)


def test_each_rank_brings_the_errors_of_its_rows(ranks):
    alone = SOM(**job.FIXED).fit(job.X, errors=job.ERRORS)
    np.testing.assert_allclose(ranks[1]["errors="].codebook_, alone.codebook_, atol=1e-8)
