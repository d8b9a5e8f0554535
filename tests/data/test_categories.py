"""Text, categorical and boolean columns, from the frame to the map and back."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import somatlas
from somatlas import (
    SOM,
    Chunks,
    GrowingSOM,
    HierarchicalSOM,
    JITLRegressor,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
    UnknownLevelWarning,
    plot,
)
from somatlas.data import stream
from somatlas.data.decoding import like_input
from somatlas.data.table import as_table
from somatlas.nn import SOMLayer
from somatlas.plot.fans import wedge_lengths

RNG, GRADES = np.random.default_rng(0), ["low", "middle", "high"]
GROUP = np.arange(600) // 200
MIXED = pd.DataFrame(
    {
        "size": 100 * (8 * GROUP + RNG.normal(size=600)),
        "site": np.array(["north", "east", "west"])[GROUP],
        "dose": np.exp(2 * GROUP + RNG.normal(size=600) / 3) * (RNG.random(600) > 0.02),
        "grade": pd.Categorical.from_codes(GROUP, GRADES, ordered=True),
        "wet": RNG.random(600) < 0.2 + 0.3 * GROUP,
        "batch": pd.Categorical(RNG.choice([1, 2, 30, 40], 600, p=[0.6, 0.2, 0.1, 0.1])),
    }
)
POLARS = pl.DataFrame(
    {
        **{name: MIXED[name].to_numpy() for name in ("size", "dose", "wet")},
        "site": MIXED["site"].tolist(),
        "grade": pl.Series(MIXED["grade"].tolist(), dtype=pl.Enum(GRADES)),
        "batch": pl.Series([f"{b:02}" for b in MIXED["batch"]], dtype=pl.Categorical),
    }
).select(*MIXED)


def by_hand(frame):
    """Every column with a variance of 1 in all."""
    parts = []
    for name, column in frame.items():
        if name in ("site", "batch"):
            values = column.to_numpy()[:, None] == np.unique(column.to_numpy())
        else:
            values = (column.cat.codes if name == "grade" else column).to_numpy()[:, None]
        parts.append(values / np.sqrt(values.astype(float).var(axis=0).sum()))
    return np.hstack(parts)


def blanked(frame, share=0.15):
    gaps = np.random.default_rng(1).random(frame.shape) < share
    return frame.astype({"wet": "boolean"}).mask(gaps), gaps


@pytest.mark.parametrize("X", [MIXED, POLARS, pa.table(MIXED)], ids=["pandas", "polars", "arrow"])
def test_a_mixed_frame_gives_the_map_of_its_encoding(X):
    if isinstance(X, pa.Table):  # Polars has no categories that are numbers
        X = X.set_column(5, "batch", POLARS["batch"].to_arrow())
    som, plain = SOM((5, 6)).fit(X), SOM((5, 6), scale=None).fit(by_hand(MIXED))
    assert_array_equal(som.labels_, plain.labels_)
    assert_allclose(som.bmu_distances(X), plain.bmu_distances(by_hand(MIXED)))
    assert (som.scale_, som.n_features_in_, som.codebook_.shape) == ("standard", 6, (5, 6, 11))
    assert_allclose(som.codebook_[..., 1:4].sum(axis=2), 1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_two_levels_count_as_the_number_that_they_could_be(metric, scale):
    numbers = MIXED[["size"]].assign(wet=MIXED["wet"] * 1.0)
    words = numbers.assign(wet=np.where(MIXED["wet"], "yes", "no"))
    numbers.iloc[::7, 0] = words.iloc[::7, 0] = np.nan
    a, b = (
        SOM((3, 3), metric=metric, scale=scale, init="sample", random_state=0).fit(X)
        for X in (numbers, words)
    )
    assert_allclose(a.bmu_distances(numbers), b.bmu_distances(words), atol=1e-9)


cells = st.one_of(st.none(), st.sampled_from(["a", "b", "=c", "é d"]))
amounts = st.one_of(st.just(np.nan), st.just(0.0), st.floats(1e-6, 1e6))
rows = st.lists(
    st.tuples(cells, cells, st.one_of(st.none(), st.booleans()), amounts, amounts),
    min_size=1,
    max_size=12,
)


@given(rows, st.booleans())
def test_decoding_undoes_encoding(rows, in_polars):
    order = ["é d", "b", "a", "=c"]
    kinds = [pl.String, pl.Enum(order), pl.Boolean, pl.Float64, pl.Float64]
    rows = [("a", "b", True, 1.0, 2.0), *rows]
    X = pl.DataFrame(rows, schema=dict(zip("vwxyz", kinds, strict=True)), orient="row")
    table = as_table(X if in_polars else X.to_pandas())
    table = SOM((1, 2), log=["z"]).fit(table).map_.schema.encode(table)
    back = like_input(table, torch.from_numpy(np.asarray(table.values)))
    back = back if in_polars else pl.from_pandas(back, nan_to_null=False)
    for name in "vwx":
        assert back[name].to_list() == X[name].to_list()
    assert_allclose(back.select("y", "z"), X.select("y", "z"), rtol=1e-12)


def test_impute_gives_levels_and_keeps_all_else():
    X, gaps = blanked(MIXED)
    filled = SOM().fit(X).impute(X)
    assert not filled.isna().any(axis=None)
    assert filled.dtypes.equals(X.dtypes)
    pd.testing.assert_frame_equal(filled.mask(gaps), X)
    for place in (1, 3):
        assert (filled.iloc[:, place] == MIXED.iloc[:, place])[gaps[:, place]].mean() > 0.9
    holed = POLARS.select(
        pl.when(~pl.Series(gaps[:, j])).then(c).alias(c) for j, c in enumerate(MIXED)
    )
    other = SOM().fit(holed).impute(holed)
    assert other.schema == POLARS.schema
    for name in ("site", "grade", "wet"):
        assert other[name].to_list() == filled[name].tolist()


def test_quantize_and_prototypes_give_levels():
    som = SOM((4, 5)).fit(MIXED)
    table = som.prototypes()
    assert table["grade"].dtype == MIXED["grade"].dtype
    assert table["wet"].dtype == bool
    pd.testing.assert_frame_equal(
        som.quantize(MIXED), table.iloc[som.labels_].set_index(MIXED.index)
    )
    assert table["site"].tolist() == som.build_map("component", feature="site").ravel().tolist()
    share = som.build_map("component", feature="site", level="north")
    assert_allclose(share, som.build_map("component", feature="site=north"))
    assert_array_equal(share.ravel() > 0.5, table["site"] == "north")
    with pytest.raises(ValueError, match="no level 'south'"):
        som.build_map("component", feature="site", level="south")


def test_an_unknown_level_is_a_gap_that_is_named():
    som, new = SOM().fit(MIXED), MIXED[:5].assign(site="south")
    with pytest.warns(UnknownLevelWarning, match="'site'.*'south'"):
        found = som.bmu_distances(new)
    assert_array_equal(found, som.bmu_distances(new.assign(site=None)))
    assert_array_equal(found, som.bmu_distances(new.assign(site=" ")))
    with pytest.warns(UnknownLevelWarning):
        assert set(som.impute(new)["site"]) == {"south"}


def test_levels_are_matched_by_value_whatever_their_type():
    som = SOM().fit(MIXED)
    retyped = MIXED.astype({"site": "category", "grade": str, "batch": float, "wet": int})
    assert_array_equal(som.predict(retyped[::-1]), som.labels_[::-1])
    with pytest.raises(ValueError, match=r"'size'.*numbers in fit"):
        som.predict(MIXED.assign(size="big"))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"id{i}" for i in range(600)], "600 different.*'x'.*Drop"),
        (pd.Categorical(range(600)), "600 different"),
        (["0.5", "1.5", "<0.1"] * 200, "numbers as text.*'x'"),
        ([1.5, 2.5, "n/a"] * 200, "numbers as text"),
        (pd.date_range("2020", periods=600), "date.*'x'"),
    ],
)
def test_what_is_no_category_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        SOM().fit(MIXED.assign(x=column))


def test_too_many_levels_are_refused_before_anything_is_encoded(monkeypatch):
    monkeypatch.setattr("somatlas.data.table.Features", None)
    X = pl.DataFrame({"code": [f"c{i % 10_000}" for i in range(50_000)]})
    with pytest.raises(ValueError, match="10,000 different"):
        SOM().fit(X)


@pytest.mark.parametrize("block_bytes", [2**26, 2**11])
@pytest.mark.parametrize("scale", ["auto", "robust"])
def test_a_stream_whose_levels_come_late(monkeypatch, block_bytes, scale):
    monkeypatch.setattr(stream, "BLOCK_BYTES", block_bytes)
    X = MIXED.assign(late=pd.Series("x", range(450, 600)), never=np.nan)
    X.loc[500:, "late"] = "y"
    chunks = Chunks(
        [X[i : i + 50].assign(late=np.nan) if i < 450 else X[i : i + 50] for i in range(0, 600, 50)]
    )
    som = SOM((4, 4), n_epochs=4, log=["dose"], scale=scale)
    expected = pickle.loads(pickle.dumps(som.fit(X)))
    if scale == "auto" or block_bytes > 2**20:  # a long stream's quartiles are of a sample
        assert_allclose(som.fit(chunks).codebook_, expected.codebook_, atol=1e-9)
    assert_array_equal(expected.predict(chunks), expected.labels_)


def test_chunks_must_agree_on_an_order_and_on_what_is_text():
    first = MIXED[:300]
    turned = MIXED[300:].assign(grade=lambda X: X["grade"].cat.reorder_categories(GRADES[::-1]))
    with pytest.raises(ValueError, match="order of the levels in column 'grade'"):
        SOM().fit(Chunks([first, turned]))
    with pytest.raises(ValueError, match="'size', where earlier chunks had numbers"):
        SOM().fit(Chunks([first, first.assign(size="big")]))


OPTIONS = {"log": ["dose"], "layers": {"place": ["site", "batch"]}}
MODELS = [
    SOM(**OPTIONS),
    SOM(algorithm="online", random_state=0, metric="cosine", scale="standard", **OPTIONS),
    GrowingSOM(**OPTIONS),
    HierarchicalSOM(**OPTIONS),
    SOMClustering(SOM(**OPTIONS)),
    SOMClassifier(SOM(**OPTIONS)),
    JITLRegressor(SOM(**OPTIONS), lags=[1]),
    SOMOutlierDetector(SOM(**OPTIONS), lags=[1], save_rows=True),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_estimator_takes_them_and_is_saved_with_them(model, tmp_path):
    X = blanked(MIXED, 0.02)[0].assign(never=np.nan)
    model.fit(X, GROUP).save(tmp_path / "model.som")
    loaded = somatlas.load(tmp_path / "model.som")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert list(loaded.feature_names_in_) == list(X)
    lacking = X.drop(columns=["site", "batch"])
    assert_array_equal(loaded.predict(lacking), model.predict(X.assign(site=None, batch=None)))
    if hasattr(model, "quantize"):
        pd.testing.assert_frame_equal(loaded.quantize(X), model.quantize(X))
    if hasattr(model, "partial_fit"):
        for _ in range(2):
            assert_allclose(
                loaded.partial_fit(X, GROUP).predict(X), model.partial_fit(X, GROUP).predict(X)
            )


def test_a_sensor_learns_from_a_category_and_a_detector_blames_one():
    X = MIXED.sample(frac=1, random_state=0)
    y = X["batch"].map({1: 0.0, 2: 5.0, 30: -5.0, 40: 1.0}).astype(float) + X["size"] / 800
    assert JITLRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.98
    detector = SOMOutlierDetector(contamination=0.01).fit(X[:400])
    assert (detector.predict(X[400:]) < 0).mean() < 0.05
    wrong = X[400:][X["site"][400:] == "north"].assign(site="west")
    assert (detector.predict(wrong) < 0).mean() > 0.9
    assert detector.contributions(wrong).idxmax(axis=1).mode()[0] == "site"
    assert not detector.instrument_faults(wrong)[:, 1].any()


def test_clusters_of_a_survey_are_described_by_levels():
    keen = RNG.random(300) < 0.5
    often = RNG.random((300, 8)) < np.where(keen, 0.85, 0.1)[:, None]
    X = pd.DataFrame(
        np.where(often, "often", RNG.choice(["never", "rarely"], (300, 8)))
    ).add_prefix("q")
    model = SOMClustering().fit(X)
    assert adjusted_rand_score(keen, model.labels_) > 0.9
    first = model.clustering_.describe().filter(cluster=np.bincount(model.labels_[keen]).argmax())
    assert first["level"][0] == "often"
    assert first["feature"][0].endswith("=often")


def test_describe_names_ranks_and_keeps_the_users_units():
    X = MIXED[["size", "grade"]].assign(dose=MIXED["dose"] + 1)
    found = SOMClustering(SOM(log=["dose"]), n_clusters=3).fit(X).clustering_
    for table in (found.describe(), found.describe(X)):
        for cluster in range(3):
            own, rows = table.filter(cluster=cluster), X[found.labels == cluster]
            assert own.filter(feature="grade")["level"][0] == rows["grade"].mode()[0]
            geometric = np.exp(np.log(rows["dose"]).mean())
            assert own.filter(feature="dose")["mean"][0] == pytest.approx(geometric)
            assert found.centers[cluster, 2] == pytest.approx(geometric)


def test_figures_name_the_levels(tmp_path):
    som = SOM((4, 5)).fit(X := MIXED.assign(never=np.nan))
    figure = plot.component_planes(som, ["site", "grade", "site=east"])
    assert [ax.get_title() for ax in figure.axes] == ["site", "grade", "site=east"]
    assert [label.get_text() for label in figure.axes[1].child_axes[0].get_yticklabels()] == GRADES
    panels = plot.hit_map(som, groups=MIXED["grade"]).axes
    assert [ax.get_title() for ax in panels] == GRADES
    assert plot.save_all(som, X, folder=tmp_path, only=["component_planes", "samples"])
    with pytest.raises(ValueError, match="plain numbers"):
        SOMLayer.from_som(som)


def test_the_row_numbers_that_pandas_leaves_in_an_arrow_table_are_no_feature():
    X = MIXED[["size", "dose"]][MIXED["wet"]]
    assert list(SOM((2, 2)).fit(pa.Table.from_pandas(X)).feature_names_in_) == ["size", "dose"]


def test_a_level_that_a_mode_never_had_alarms_on_the_scale_of_the_numbers():
    rng, on = np.random.default_rng(0), np.arange(900) % 300 < 150
    X = pd.DataFrame(rng.normal(size=(900, 3)) + 9 * on[:, None], columns=list("abc"))
    X["grade"] = np.where(on, "fine", "coarse")
    detector = SOMOutlierDetector().fit(X)
    swapped = X[:5].assign(grade="coarse")
    assert (detector.predict(swapped) == -1).all()
    assert np.abs(detector.score_samples(swapped)).max() < 100


def test_stars_of_a_category_have_a_wedge_for_each_level():
    X = pd.DataFrame({"size": np.arange(60.0), "colour": ["red", "green", "blue"] * 20})
    som = SOM((3, 3)).fit(X)
    names, lengths = wedge_lengths(som, ["colour", "size"])
    assert [name[-3:] for name in names] == ["lue", "een", "red", "ize"]
    assert lengths.shape == (9, 4)
