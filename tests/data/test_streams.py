"""Memory maps, and input that comes in chunks."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from torch.utils.data import DataLoader, TensorDataset

import somatlas
from somatlas import SOM, JITLRegressor, SOMClassifier, SOMClustering, SOMOutlierDetector, plot
from somatlas.data import stream

import reference

X, Y = make_blobs(6000, 5, centers=6, random_state=0)
GAPPED = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
GAPPED[::50], GAPPED[7::90] = np.nan, 0.0
NAMES = list("abcde")


class Chunks:
    def __init__(self, rows, size=700, form=np.asarray):
        self.rows, self.size, self.form, self.passes = rows, size, form, 0

    def __iter__(self):
        self.passes += 1
        for start in range(0, len(self.rows), self.size):
            yield self.form(self.rows[start : start + self.size])


@pytest.fixture(autouse=True, scope="module")
def _small_blocks():
    """Make 6,000 rows a stream of several blocks, too long to keep."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "BLOCK_BYTES", 2**16)
        yield


@pytest.mark.parametrize("rows", [X, GAPPED], ids=["whole", "gapped"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [{}, {"scale": "standard"}, {"metric": "cosine"}, {"scale": "minmax", "metric": "manhattan"}],
    ids=str,
)
def test_explicit_epochs_give_the_map_of_the_whole_table(rows, weighted, params):
    weights = np.arange(len(X)) % 3 if weighted else None
    whole, streamed = (
        SOM((6, 7), n_epochs=4, **params).fit(source, sample_weight=weights)
        for source in (rows, Chunks(rows))
    )
    np.testing.assert_allclose(streamed.codebook_, whole.codebook_, atol=1e-9)
    np.testing.assert_array_equal(streamed.labels_, whole.labels_)
    np.testing.assert_array_equal(streamed.history_["n_samples"], whole.history_["n_samples"])
    assert streamed.quality(Chunks(rows)) == pytest.approx(
        whole.quality(rows) | {"trustworthiness": pytest.approx(1, abs=0.2)}
    )


@pytest.mark.parametrize("params", [{}, {"scale": "robust"}, {"init": "sample", "random_state": 0}])
def test_the_automatic_plan_needs_few_passes_over_sorted_rows(params):
    ordered = X[np.argsort(Y)]
    chunks = Chunks(ordered)
    whole, streamed = SOM(**params).fit(ordered), SOM(**params).fit(chunks)
    assert chunks.passes <= 5
    assert streamed.grid_.n_neurons == pytest.approx(whole.grid_.n_neurons, rel=0.1)
    assert streamed.quantization_error(X) == pytest.approx(whole.quantization_error(X), rel=0.03)


def test_a_stream_that_fits_is_kept_and_gives_the_same_map():
    chunks = Chunks(X[:1000], 64)
    np.testing.assert_array_equal(SOM().fit(chunks).codebook_, SOM().fit(X[:1000]).codebook_)
    assert chunks.passes <= 2  # the second only checks the order


@pytest.mark.parametrize("algorithm", ["online", "minibatch"])
def test_step_rules_take_every_row_of_a_stream(algorithm):
    params = {"algorithm": algorithm, "n_epochs": 3, "random_state": 0}
    whole, streamed = (SOM((5, 5), **params).fit(rows) for rows in (GAPPED, Chunks(GAPPED)))
    assert streamed.quantization_error(X) == pytest.approx(whole.quantization_error(X), rel=0.05)
    assert streamed.history_["sigma"] == pytest.approx(whole.history_["sigma"], rel=0.02)


@given(st.lists(st.integers(0, 6000), max_size=8))
def test_queries_do_not_depend_on_where_chunks_are_cut(cuts):
    codebook = X[:12].reshape(3, 4, 5)
    som, chunks = SOM.from_codebook(codebook), somatlas.Chunks(np.split(X, sorted(cuts)))
    distances = np.linalg.norm(X[:, None] - X[:12], axis=2)
    np.testing.assert_array_equal(som.predict(chunks), distances.argmin(axis=1))
    assert som.quantization_error(chunks) == pytest.approx(distances.min(axis=1).mean())
    assert som.topographic_error(chunks) == pytest.approx(som.topographic_error(X))
    assert som.score(chunks) == pytest.approx(som.score(X))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_data_loader_gets_tensors_back(shuffle, columns):
    data = TensorDataset(*(torch.from_numpy(part) for part in (GAPPED, Y)[:columns]))
    loader = DataLoader(data, 500, shuffle=shuffle, generator=torch.Generator().manual_seed(0))
    som = SOM((5, 6), n_epochs=3, scale="standard")
    expected = som.fit(GAPPED).codebook_
    np.testing.assert_allclose(som.fit(loader).codebook_, expected, atol=1e-9)
    labels = som.predict(loader)
    assert isinstance(labels, torch.Tensor)
    assert sorted(labels.tolist()) == sorted(som.labels_) == sorted(som.predict(GAPPED))


@pytest.mark.parametrize(
    "form",
    [lambda a: pd.DataFrame(a, columns=NAMES), lambda a: pl.DataFrame(a, NAMES, orient="row")],
)
def test_chunks_of_frames_give_their_names(form):
    som = SOM((4, 4)).fit(Chunks(X, form=form))
    assert som.feature_names_in_.tolist() == NAMES
    np.testing.assert_array_equal(som.predict(Chunks(X, form=form)), som.labels_)
    with pytest.raises(ValueError, match="same columns"):
        som.predict([form(X), form(X[1:])[NAMES[::-1]]])


def test_a_source_may_reuse_its_buffer():
    buffer = np.empty((100, 5))

    def refill(rows):
        buffer[:] = rows
        return buffer

    som = SOM((4, 4)).fit(X)
    np.testing.assert_array_equal(som.predict(Chunks(X, 100, refill)), som.labels_)


def test_partial_fit_takes_a_stream():
    whole, streamed = (SOM((4, 4)).fit(X[:99]).partial_fit(rows) for rows in (X, Chunks(X)))
    np.testing.assert_allclose(streamed.codebook_, whole.codebook_, atol=1e-9)


@pytest.mark.parametrize(
    "model", [SOMClustering(), SOMClassifier(), JITLRegressor(), SOMOutlierDetector()], ids=repr
)
def test_estimators_predict_a_generator_without_losing_a_chunk(model):
    model.fit(X[:500], Y[:500])
    np.testing.assert_allclose(model.predict(iter(Chunks(X[:4000]))), model.predict(X[:4000]))


def test_one_shot_input_is_refused_before_any_of_it_is_used():
    chunks = iter(Chunks(X))
    with pytest.raises(ValueError, match="partial_fit"):
        SOM().fit(chunks)
    assert sum(map(len, chunks)) == len(X)

    class Disguised:
        chunks = iter(Chunks(X))

        def __iter__(self):
            return self.chunks

    with pytest.raises(ValueError, match="partial_fit"):
        SOM().fit(Disguised())


@pytest.mark.parametrize("change", [-10, 10])
def test_passes_of_different_lengths_are_refused(change):
    class Changing(Chunks):
        def __iter__(self):
            self.rows = X[: 5000 + change * self.passes]
            return super().__iter__()

    with pytest.raises(ValueError, match="5,000 rows on its first pass"):
        SOM().fit(Changing(X))


def test_bad_streams_are_named():
    broken = X.copy()
    broken[4321, 2] = np.inf
    with pytest.raises(ValueError, match="row 4321, column 2"):
        SOM().fit(Chunks(broken))
    with pytest.raises(ValueError, match="no rows"):
        SOM().fit(Chunks(X[:0]))
    with pytest.raises(ValueError, match="Each chunk of X must be a 2D table"):
        SOM().fit(Chunks(X[:, 0]))
    for count in (5999, 6001):
        with pytest.raises(ValueError, match=f"sample_weight has {count:,} values"):
            SOM().fit(Chunks(X), sample_weight=np.ones(count))
    with pytest.raises(ValueError, match="shuffling"):
        SOM().fit(Chunks(X, form=np.random.default_rng(0).permutation), sample_weight=Y)


def test_calls_that_need_the_whole_table_say_so():
    som = SOM((4, 4)).fit(X)
    for call in (som.impute, som.quantize, som.distances, SOMOutlierDetector().fit):
        with pytest.raises(ValueError, match="one table here"):
            call(Chunks(X))
    with pytest.raises(ValueError, match="one table here"):
        plot.samples(som, Chunks(X))


@pytest.mark.parametrize("kind", ["memory map", "chunks"])
def test_memory_does_not_grow_with_the_table(kind, tmp_path, rng):
    np.save(tmp_path / "rows.npy", rng.normal(size=(200_000, 64)).astype(np.float32))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    source = rows if kind == "memory map" else Chunks(rows, 5000, np.array)
    tracemalloc.start()
    som = SOM((4, 4)).fit(source)
    error = som.quantization_error(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    flat = som.codebook_.reshape(16, -1)
    assert error == pytest.approx(reference.distances(rows[:3000], flat).min(axis=1).mean(), 0.01)


def test_rows_that_the_first_pass_dropped_are_checked():
    for value, message in ((np.nan, "drop_last"), (np.inf, "infinity")):

        class Late(Chunks):
            def __iter__(self, value=value):
                self.rows = X.copy()
                self.rows[5000, 1] = value if self.passes >= 2 else 0
                return super().__iter__()

        with pytest.raises(ValueError, match=message):
            SOM(n_epochs=2).fit(Late(X))


def test_chunks_that_could_be_misread_are_refused(digits):
    with pytest.raises(ValueError, match="column by column"):
        SOM().fit(DataLoader(X.tolist(), batch_size=30))
    with pytest.raises(ValueError, match="a dict"):
        SOM().fit(Chunks(X, form=lambda rows: {"x": rows}))
    with pytest.raises(ValueError, match="such as an image"):
        SOM().fit(list(digits.images))
    with pytest.raises(ValueError, match="shuffling"):
        SOM().fit(Chunks(X[:500], form=np.random.default_rng(0).permutation), sample_weight=Y[:500])
    batch = pa.record_batch(list(X.T), names=NAMES)
    with pytest.raises(ValueError, match="same columns"):
        SOM().fit([batch, batch[1:].select(NAMES[::-1])])


def test_a_few_heavy_rows_reach_every_sample(rng):
    rows, weights = rng.normal(size=(40_000, 4)), np.ones(40_000)
    rows[::4000], weights[::4000] = rng.normal(0, 20, (10, 4)), 4000
    rows[1::1000] = np.nan
    whole, streamed = (
        SOM((20, 20)).fit(source, sample_weight=weights).quantization_error(rows, weights)
        for source in (rows, Chunks(rows))
    )
    assert streamed < 1.15 * whole
