"""Every public call, on a small table, a large one, and ten times that."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import torch

import somatlas
from benchmarks.sparse import documents
from benchmarks.timing import heading, ms, once, row
from somatlas import SOM, explore, plot
from somatlas.nn import SOMLayer

_SIZES, _FEATURES = (500, 100_000, 1_000_000), 24
_QUERIES = (
    *("predict", "transform", "embed", "bmu_distances", "quantize", "impute"),
    *("quantization_error", "topographic_error", "score", "quality", "partial_fit"),
)
_WRAPPERS = ("SOMClustering", "SOMClassifier", "JITLRegressor", "SOMOutlierDetector")


def calls(_):
    """Each call with default settings, slowest first; one warm run."""
    _timed(f"Rows x {_FEATURES}", lambda count, folder: _calls(*_plant(count), folder))


def input_calls(_):
    """The same for categories, logarithms, fields, sparse rows, error bars and other metrics."""
    _timed("Rows", _input_calls)


def _timed(title, calls_for):
    plt.switch_backend("agg")
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (_SIZES[0], *_SIZES):  # the first round warms up
            for name, call in calls_for(count, Path(folder)):
                seconds.setdefault(name, {})[count] = once(call)[0]
    heading(f"{title}: ms", "Call", *(f"{count:,}" for count in _SIZES))
    for name, each in sorted(seconds.items(), key=lambda item: -item[1][_SIZES[-1]]):
        row(f"`{name}`", *map(ms, each.values()))


def _plant(count):
    """Return sensors in mixed units, which follow four slow drivers and five modes."""
    rng = np.random.default_rng(7)
    modes = rng.integers(5, size=count // 50 + 1).repeat(50)[:count]
    drivers = (
        np.sin(rng.normal(0, 0.1, (count, 4)).cumsum(axis=0)) + rng.normal(0, 1, (5, 4))[modes]
    )
    X = np.tanh(drivers @ rng.normal(0, 0.5, (4, _FEATURES))) + rng.normal(
        0, 0.05, (count, _FEATURES)
    )
    frame = pl.DataFrame(X * 10 ** rng.uniform(-1, 3, _FEATURES))
    return frame, modes, drivers[:, 0] * drivers[:, 1]


def _calls(X, modes, target, folder):
    def new():
        return SOM(scale="standard", verbose=False)

    som, few = new(), X[:1000]
    yield "SOM.fit", partial(som.fit, X)
    for rule in ("minibatch", "online"):
        yield (
            f"SOM((20, 20), algorithm={rule!r}).fit",
            partial(new().set_params(shape=(20, 20), algorithm=rule).fit, X),
        )
    for name in _QUERIES:
        yield name, partial(getattr(som, name), X)
    yield "distances (1,000 rows)", partial(som.distances, few)
    yield "collect_samples (1,000 rows)", partial(som.collect_samples, few)
    yield "inverse_transform", partial(som.inverse_transform, som.transform(X))
    for kind, y in {
        "distance": None,
        "hit": None,
        "classification": modes,
        "metric": target,
    }.items():
        yield f"build_map({kind!r})", partial(som.build_map, kind, y=y)
    for method in somatlas.Clustering.METHODS:
        yield f"cluster({method!r})", partial(som.cluster, method)
    yield "save", partial(som.save, folder / "map.som")
    yield "load", partial(somatlas.load, folder / "map.som")
    yield from _models(X, modes, target, new)
    yield from _pictures(som, X, modes, target, folder)
    X.write_parquet(folder / "t.parquet")
    X.write_csv(folder / "t.csv", float_precision=5)
    for name in ("t.parquet", "t.csv"):
        for command in (["fit", name, "--out", "out"], ["predict", "out", name, "--out", "p.csv"]):
            yield f"somatlas {command[0]} {name}", partial(_command, folder, *command)
    yield "somatlas monitor t.parquet", partial(_command, folder, "monitor", "t.parquet", "--out=m")
    X.with_columns(y=target)[:10_000].write_parquet(folder / "y.parquet")
    command = ["sensor", "y.parquet", "--target=y", "--out=s"]
    yield "somatlas sensor (10,000 rows)", partial(_command, folder, *command)


def _input_calls(count, folder):
    X, modes, _ = _plant(count)
    rng, amounts = (
        np.random.default_rng(8),
        np.exp(np.float32(X.to_numpy() / X.to_numpy().std(axis=0))),
    )
    words = {
        f"q{k}": pl.Series([f"level {i}" for i in range(k)]).gather(
            (modes + rng.integers(2, size=count)) % k
        )
        for k in (3, 5, 12)
    }
    mixed = X.with_columns(**words, amount=amounts[:, 0] ** 2)
    field = np.float32(X.to_numpy() @ rng.normal(size=(_FEATURES, 80))).reshape(-1, 8, 10)
    field[:, :2, :3] = np.nan
    cases = {
        "categories": (mixed, {"log": "auto", "layers": {"said": list(words)}}),
        "field": (field, {}),
        "sparse": (documents(count, 5000, words=30)[0], {"metric": "cosine"}),
        "dtw": (amounts, {"metric": "dtw"}),
        **{name: (amounts, {"metric": name}) for name in ("correlation", "braycurtis", "tanimoto")},
    }
    for name, (rows, params) in cases.items():
        som = SOM((20, 20), verbose=False, **params)
        yield f"{name}: fit", partial(som.fit, rows)
        for call in (
            "predict",
            "quality",
            *(("impute", "quantize") if name in ("categories", "field") else ()),
        ):
            yield f"{name}: {call}", partial(getattr(som, call), rows)
        yield f"{name}: cluster", som.cluster
        yield f"{name}: save_all", partial(plot.save_all, som, rows, folder=folder)
        yield f"{name}: explore", partial(explore, som, rows)
    yield (
        "errors: fit",
        partial(som.set_params(metric="euclidean").fit, amounts, errors=amounts**0.5),
    )
    yield "transitions", som.transitions
    yield "hits by group", partial(som.build_map, "hit", groups=words["q12"])


def _command(folder, *arguments):
    program = [Path(sys.executable).with_name("somatlas"), *arguments, "--force"]
    subprocess.run(program, cwd=folder, check=True, capture_output=True)


def _models(X, modes, target, new):
    models = [getattr(somatlas, name)(new()) for name in _WRAPPERS]
    models += [somatlas.GrowingSOM(scale="standard"), somatlas.HierarchicalSOM(scale="standard")]
    for model in models:
        name = type(model).__name__
        yield f"{name}.fit", partial(model.fit, X, target if name == "JITLRegressor" else modes)
        if name == "JITLRegressor":
            yield f"{name}.predict (1,000 rows)", partial(model.predict, X[:1000])
            yield "plot.predictions (held out)", partial(_drawn, plot.predictions, model, X, target)
            yield f"{name}.partial_fit (1 row)", partial(model.partial_fit, X[:1], target[:1])
        else:
            yield f"{name}.predict", partial(model.predict, X)
        if name == "SOMOutlierDetector":
            for draw in (plot.control_chart, plot.contributions):
                yield f"plot.{draw.__name__}", partial(_drawn, draw, model, X)
    yield "plot.hierarchy", partial(_drawn, plot.hierarchy, models[-1], None, modes)
    yield (
        "SOMLayer((16, 16)) forward",
        partial(SOMLayer((16, 16), _FEATURES), torch.tensor(X.to_numpy())),
    )


def _pictures(som, X, modes, target, folder):
    found = som.cluster("ward")
    figures = {
        **dict.fromkeys(("distance_map", "hit_map", "component_planes", "learning_curves"), ()),
        **dict.fromkeys(("elbow", "compare_clusterings"), ()),
        **dict.fromkeys(("metric_map", "score_map", "rank_map"), (X, target)),
        **dict.fromkeys(("classification_map", "samples"), (X, modes)),
        **dict.fromkeys(("cluster_map", "silhouette"), (found,)),
        **dict.fromkeys(("prototypes", "stars"), ()),
        **dict.fromkeys(("trajectory", "labels"), (X,)),
        "timeline": (X, found),
    }
    for name, arguments in figures.items():
        yield f"plot.{name}", partial(_drawn, getattr(plot, name), som, *arguments)
    yield "plot.save_all", partial(plot.save_all, som, X, target, folder=folder)
    yield "explore", partial(explore, som, X, target)


def _drawn(function, *arguments):
    function(*arguments).get_figure(root=True).canvas.draw()
    plt.close("all")
