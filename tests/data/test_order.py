"""Nothing is matched by position to rows whose order is unknown."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from somatlas import SOM, Chunks, HierarchicalSOM, JITLRegressor, SOMClassifier, SOMClustering, plot
from somatlas.data import stream

X, Y = make_blobs(600, 4, centers=4, random_state=0)
DATA = TensorDataset(torch.tensor(X), torch.tensor(Y))
MAP = SOM((4, 4)).fit(X)
CLASSIFIER, SENSOR, TREE = (
    m.fit(X, Y) for m in (SOMClassifier(), JITLRegressor(), HierarchicalSOM())
)


class Source:
    """Yields the rows in chunks, and shuffles those from `fixed` on anew on each pass."""

    def __init__(self, fixed=600):
        self.fixed, self.passes = fixed, 0

    def __iter__(self):
        self.passes += 1
        rest = np.random.default_rng(self.passes).permutation(X[self.fixed :])
        return iter(np.array_split(np.r_[X[: self.fixed], rest], 5 + self.passes))


SHUFFLING = {
    "loader": lambda: DataLoader(DATA, 50, shuffle=True),
    "sampler": lambda: DataLoader(DATA, 50, sampler=DistributedSampler(DATA, 1, 0)),
    "last buffer": lambda: Source(fixed=590),
    "wrapped": lambda: Chunks(Source(fixed=590)),
}
MATCHING = {
    "classifier": lambda rows: CLASSIFIER.score(rows, Y),
    "sensor": lambda rows: SENSOR.score(rows, Y),
    "build_map": lambda rows: MAP.build_map("metric", rows, Y),
    "score": lambda rows: MAP.score(rows, sample_weight=Y),
    "error": lambda rows: MAP.quantization_error(rows, Y),
    "fit": lambda rows: SOM((3, 3), n_epochs=2).fit(rows, sample_weight=Y).codebook_,
    "fit_transform": lambda rows: SOM((3, 3), n_epochs=2).fit_transform(rows),
    "clusters": lambda rows: SOMClustering(SOM((3, 3), n_epochs=2), "ward", 4).fit_predict(rows),
}


@pytest.fixture(autouse=True, params=[2**26, 2**14, 2**11], ids=["one block", "kept", "long"])
def _blocks(request, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", request.param)
    yield
    plt.close("all")


@pytest.mark.parametrize("call", MATCHING)
def test_a_call_that_matches_is_right_or_refused(call):
    expected = MATCHING[call](X)
    for rows in (Source(), DataLoader(DATA, 50)):
        np.testing.assert_allclose(MATCHING[call](rows), expected, atol=1e-9)
    for source in SHUFFLING.values():
        with pytest.raises(ValueError, match="Turn its shuffling off"):
            MATCHING[call](source())


def test_figures_refuse_rows_that_shuffle():
    for draw in (plot.metric_map, plot.score_map, plot.rank_map, plot.classification_map):
        with pytest.raises(ValueError, match="so y cannot be matched"):
            draw(MAP, Source(590), Y)
    with pytest.raises(ValueError, match="so y cannot be matched"):
        plot.hierarchy(TREE, Source(590), Y)
    with pytest.raises(ValueError, match="steps in time"):
        plot.trajectory(MAP, Source(590))


def test_counting_needs_no_order_and_no_second_pass():
    rows = Source(fixed=0)
    assert_array_equal(MAP.build_map("hit", rows), MAP.build_map("hit"))
    assert rows.passes == 1


def test_an_iterator_has_one_order():
    class Disguised:
        chunks = iter(Source())

        def __iter__(self):
            return self.chunks

    for rows in (iter(Source()), Disguised()):
        assert CLASSIFIER.score(rows, Y) == CLASSIFIER.score(X, Y)


@given(st.permutations(range(3)), st.integers(0, 597), st.integers(1, 9))
def test_any_change_of_order_is_seen_and_no_change_of_cuts(moves, start, count):
    rows = np.zeros((600, 4))  # all but three are alike
    rows[start : start + 3, 0] = np.nan, 1, 2
    later = rows.copy()
    later[start : start + 3] = rows[start + np.array(moves)]
    passes = iter([np.split(rows, 4), np.array_split(later, count)])

    class Twice:
        def __iter__(self):
            return iter(next(passes))

    table = stream.read_input(Twice())
    MAP.predict(table)
    assert table.in_order() == (moves == [0, 1, 2])


def test_passes_that_are_made_anyway_show_the_order():
    rows = Source()
    table = stream.read_input(rows, repeatedly=True)
    for _ in range(2):
        list(table.stream)
    assert table.in_order()
    assert rows.passes == 2
    plain, weighted = Source(), Source()
    SOM((3, 3), n_epochs=2).fit(plain_table := stream.read_input(plain, repeatedly=True))
    assert plain_table.in_order()
    SOM((3, 3), n_epochs=2).fit(weighted, sample_weight=np.ones(600))
    assert weighted.passes == plain.passes


def test_a_loader_s_order_is_known_without_reading_it():
    reads = []

    def collate(items):
        reads.append(len(items))
        return torch.stack([row for row, _ in items])

    for shuffle in (False, True):
        table = stream.read_input(DataLoader(DATA, 50, shuffle, collate_fn=collate))
        reads.clear()
        assert table.in_order() != shuffle
        assert not reads


@pytest.mark.parametrize("source", SHUFFLING)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_labels_of_a_shuffled_fit_are_matched_to_nothing(source, method):
    som = getattr(SOM((4, 4)).fit(X), method)(SHUFFLING[source]())
    for call in (
        lambda: som.build_map("classification", y=Y),
        lambda: plot.metric_map(som, y=Y),
        lambda: plot.classification_map(som, y=Y),
    ):
        with pytest.raises(ValueError, match="Pass X as well as y"):
            call()
    with pytest.raises(ValueError, match=r"Pass labels=som\.predict\(history\)"):
        som.collect_samples(X[:3])
    with pytest.raises(ValueError, match="Turn its shuffling off"):
        SOM().fit_predict(SHUFFLING[source]())
    assert_array_equal(som.build_map("hit"), som.build_map("hit", X))
    assert 0 in som.collect_samples(X[0], labels=som.predict(X))[0]
    assert 0 in getattr(som, method)(Source()).collect_samples(X[0])[0]


def test_the_clusters_of_a_shuffled_fit_are_predicted():
    model = pickle.loads(pickle.dumps(SOMClustering(n_clusters=4).fit(Source(fixed=0))))
    for read in (lambda: model.labels_, lambda: model.som_.cluster("ward").labels):
        with pytest.raises(ValueError, match=r"Call predict\(X\)"):
            read()
    assert not hasattr(model, "labels_")
    assert len(set(model.predict(X))) == 4
    assert_array_equal(model.fit(Source()).labels_, model.predict(X))
