import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import somatlas
from somatlas import SOM, Chunks, GrowingSOM, SOMClassifier, compilation
from somatlas.data.rows import Chunk
from somatlas.search.warping import WarpingSearch

import reference

CASES = {  # the shape of a row, the window, and whether there are gaps
    "one channel": ((12,), 3, False),
    "gaps": ((11,), 2, True),
    "channels": ((9, 3), 2, False),
    "channels and gaps": ((9, 2), 4, True),
    "no warping": ((8,), 0, True),
    "any warping": ((6,), 50, False),
    "one step": ((1, 2), 1, False),
}


@pytest.fixture(scope="module", autouse=True)
def _warping_compiled():
    compilation.WARPING.load(may_compile=True)


def dtw_map(shape, window=None, **params):
    return SOM(
        shape, metric="dtw", metric_params=None if window is None else {"window": window}, **params
    )


def series(rng, row_shape, gaps, count=24):
    X = rng.normal(size=(count, *row_shape)).cumsum(axis=1)
    return reference.with_gaps(X, rng) if gaps else X


def peaks(rng, count=90, heights=(1.0,)):
    """Narrow peaks of these heights, each shifted by up to three times its width."""
    kinds = np.arange(count) % len(heights)
    bells = np.exp(-0.5 * ((np.arange(60) - rng.uniform(27, 33, (count, 1))) / 1.0) ** 2)
    return np.array(heights)[kinds, None] * bells + rng.normal(0, 0.01, bells.shape), kinds


def search_of(som, n_rows):
    return WarpingSearch(som.map_.grid, som.map_.distance, som.map_.prototypes(), n_rows)


@pytest.mark.parametrize("case", CASES)
def test_the_search_is_exact(case, rng, either_path):
    row_shape, window, gaps = CASES[case]
    X = series(rng, row_shape, gaps)
    som = dtw_map((5, 7), window, n_epochs=2).fit(X)
    expected = reference.dtw(X, som.codebook_, window)
    assert_allclose(som.distances(X).reshape(expected.shape), expected, rtol=1e-12)
    assert_allclose(som.bmu_distances(X), expected.min(axis=1), rtol=1e-12)
    assert_array_equal(som.predict(X), reference.best_two(expected)[0])
    chunk = Chunk(slice(0, len(X)), torch.from_numpy(X).flatten(1), None, gaps)
    found = search_of(som, len(X)).match(chunk, second=True)
    assert_array_equal(found[:2], reference.best_two(expected))


@pytest.mark.parametrize("numbers", reference.HARD_NUMBERS)
def test_hard_numbers(numbers, rng):
    X = reference.HARD_NUMBERS[numbers](rng.normal(size=(20, 8)))
    som = dtw_map((4, 5), 2, n_epochs=1).fit(X)
    expected = reference.dtw(X, som.codebook_, 2)
    assert_allclose(som.bmu_distances(X), expected.min(axis=1), rtol=1e-12)


def test_a_tie_goes_to_the_lowest_neuron(rng, either_path):
    W, X = rng.integers(0, 2, (40, 6)).astype(float), rng.integers(0, 2, (30, 6)).astype(float)
    som = SOM.from_codebook(W.reshape(5, 8, 6), metric="dtw", metric_params={"window": 2})
    assert_array_equal(som.predict(X), reference.dtw(X, W, 2).argmin(axis=1))


def test_the_compiled_search_runs_and_drops_far_neurons(rng):
    W = np.arange(64.0)[:, None] + rng.normal(0, 0.1, (64, 20))
    search = search_of(SOM.from_codebook(W.reshape(8, 8, 20), metric="dtw"), 1)
    costs = search._tile_costs(torch.from_numpy(W[40:41]), rank=2)[0]
    assert costs.isfinite().tolist() == [32 <= neuron < 48 for neuron in range(64)]


@pytest.mark.parametrize("case", CASES)
def test_compiled_and_plain_code_give_the_same_map(case, rng, monkeypatch):
    row_shape, window, gaps = CASES[case]
    X = series(rng, row_shape, gaps).round().astype(np.float32)  # with many tied paths
    compiled = dtw_map((3, 6), window).fit(X)
    monkeypatch.setattr(compilation.CompiledCode, "use_for", lambda *_: False)
    plain = dtw_map((3, 6), window).fit(X)
    assert_array_equal(plain.codebook_, compiled.codebook_)
    assert_array_equal(plain.map_.stats.scatter, compiled.map_.stats.scatter)


def test_a_device_gives_the_same_map(rng, device):
    X = series(rng, (7, 2), gaps=True)
    X[:, -1] = np.nan
    here, there = (dtw_map((2, 3), 2, n_epochs=2, device=on).fit(X) for on in ("cpu", device))
    assert_allclose(there.codebook_, here.codebook_, atol=1e-9)
    assert_allclose(there.impute(X), here.impute(X), atol=1e-9)


def test_a_prototype_is_the_mean_along_the_paths(rng, either_path):
    X = reference.with_gaps(rng.normal(size=(40, 10, 2)), rng)
    start, weights = rng.normal(size=(10, 2)), rng.uniform(0.5, 2, len(X))
    som = dtw_map((1, 1), 3, n_epochs=1, init=start.reshape(1, 1, -1))
    totals, masses = np.zeros((2, 10, 2))
    for x, weight in zip(X, weights, strict=True):
        for i, j in reference.dtw_path(x, start, 3)[1]:
            totals[j] += weight * np.nan_to_num(x[i])
            masses[j] += weight * ~np.isnan(x[i])
    assert_allclose(som.fit(X, sample_weight=weights).prototypes()[0, 0], totals / masses)


def test_window_0_is_the_euclidean_distance(rng):
    X = series(rng, (10,), gaps=True)
    warped, plain = dtw_map((3, 3), 0, n_epochs=5), SOM((3, 3), n_epochs=5, scale=None)
    assert_allclose(warped.fit(X).codebook_, plain.fit(X).codebook_, atol=1e-12)
    assert_allclose(warped.distances(X), plain.distances(X), atol=1e-12)


@pytest.mark.parametrize("algorithm", ["batch", "minibatch"])
def test_prototypes_keep_a_sharp_peak(algorithm, rng):
    X, _ = peaks(rng)
    som = dtw_map((2, 3), algorithm=algorithm, random_state=0).fit(X)
    used = som.codebook_.reshape(6, -1)[np.unique(som.labels_)]
    assert X.mean(axis=0).max() < 0.5
    assert used.max(axis=1).min() > 0.8
    assert (used > 0.7).sum(axis=1).max() <= 3


def test_a_gap_cannot_hide_a_peak():
    W = np.zeros((1, 2, 20))
    W[0, 0, 8:12] = 1
    row = np.where(np.arange(20) == 10, np.nan, 0.0)[None]
    som = SOM.from_codebook(W, metric="dtw", metric_params={"window": 5})
    assert_allclose(som.distances(row).ravel() ** 2, [3 / 0.95, 0])


def test_steps_that_no_row_has_are_left_out(rng, either_path):
    X = series(rng, (10,), gaps=False)
    X[:5, 7:] = np.nan
    start = np.nan_to_num(X[-4:]).reshape(2, 2, 10)
    padded = np.pad(X, [(0, 0), (0, 3)], constant_values=np.nan)
    short = dtw_map((2, 2), 2, n_epochs=3, init=start).fit(X)
    long = dtw_map((2, 2), 2, n_epochs=3, init=np.pad(start, [(0, 0), (0, 0), (0, 3)])).fit(padded)
    assert_allclose(long.codebook_[..., :10], short.codebook_)
    assert_allclose(long.bmu_distances(padded), short.bmu_distances(X))


def test_scaling_and_weights_act_on_channels(rng, either_path):
    X = series(rng, (9, 3), gaps=False) * [1, 1000, 5] + [0, 50, 0]
    weights = np.array([2.0, 1.0, 0.0])
    som = dtw_map((2, 3), 2, scale="standard", feature_weights=np.tile(weights, (9, 1))).fit(X)
    expected = reference.dtw(X, som.codebook_, 2, weights / X.var(axis=(0, 1)))
    assert_allclose(som.distances(X).reshape(expected.shape), expected)
    assert dtw_map((2, 3)).fit(X).scale_ is None


def test_pairwise_costs(rng):
    X = series(rng, (8, 2), gaps=False, count=6)
    distance = dtw_map((1, 2), 3).fit(X).map_.distance
    assert_allclose(distance.pairwise(torch.from_numpy(X).flatten(1)), reference.dtw(X, X, 3) ** 2)


def test_stand_ins_take_the_timing_of_their_rows():
    shape = np.array([0, 0, 0, 0, 1, 2, 3, 4, 5, 0, 0, 0, 0, 0.0])
    som = SOM.from_codebook(shape.reshape(1, 1, -1), metric="dtw", metric_params={"window": 3})
    late = np.roll(shape, 2)[None]
    assert_allclose(som.quantize(late), late)
    assert_allclose(som.impute(np.where(late == 3, np.nan, late)), late)


def test_a_saved_map_keeps_its_window_and_scaling(rng, tmp_path):
    X = series(rng, (30, 2), gaps=True)
    som = dtw_map((3, 3), scale="robust").fit(X)
    som.save(tmp_path / "map.som")
    loaded = somatlas.load(tmp_path / "map.som")
    assert loaded.map_.distance.params == {"window": 3}
    assert_array_equal(loaded.distances(X), som.distances(X))


def test_streams_and_partial_fit(rng):
    X, _ = peaks(rng)
    som = dtw_map((2, 2), n_epochs=4).fit(X)
    streamed = dtw_map((2, 2), n_epochs=4).fit(Chunks(np.split(X, 3)))
    assert_allclose(streamed.codebook_, som.codebook_, atol=1e-9)
    taller = 1.5 * peaks(rng)[0]
    before = som.bmu_distances(taller).mean()
    assert som.partial_fit(taller).bmu_distances(taller).mean() < 0.8 * before


def test_other_estimators_and_analyses(rng):
    X, kinds = peaks(rng, heights=(1.0, -1.0, 2.0))
    classifier = SOMClassifier(dtw_map((4, 4))).fit(X[:60, :, None], kinds[:60])
    assert classifier.score(X[60:, :, None], kinds[60:]) == 1
    som = GrowingSOM(metric="dtw", max_neurons=12).fit(X)
    assert all(len(set(kinds[som.labels_ == neuron])) == 1 for neuron in som.labels_)
    assert np.isfinite(som.embed(reference.with_gaps(X, rng)[4:])).all()


@pytest.mark.parametrize(
    ("params", "row_shape", "message"),
    [
        ({"metric_params": {"window": 0.1}}, (6,), "largest shift in steps"),
        ({"metric_params": {"window": -1}}, (6,), "at least 0"),
        ({"metric_params": {"radius": 1}}, (6,), "takes 'window'.*'radius'"),
        ({"feature_weights": np.arange(1, 7)}, (6,), "same weight at every step"),
        ({"algorithm": "online"}, (6,), "online rule"),
        ({"log": [0]}, (6,), "log="),
        ({}, (3, 2, 2), r"\(n, length, channels\)"),
    ],
)
def test_what_has_no_meaning_is_refused(params, row_shape, message, rng):
    with pytest.raises(ValueError, match=message):
        SOM((2, 2), metric="dtw", **params).fit(rng.uniform(1, 2, (20, *row_shape)))


def test_categories_are_refused(rng):
    frame = pd.DataFrame({"a": rng.normal(size=20), "kind": ["x", "y"] * 10})
    with pytest.raises(ValueError, match=r"dtw.*categories in 'kind'"):
        dtw_map((2, 2)).fit(frame)
