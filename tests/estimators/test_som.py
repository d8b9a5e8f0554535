import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM
from somatlas.training import loop

X = np.random.default_rng(0).normal(size=(60, 3))


@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
@parametrize_with_checks(
    [SOM((3, 4)), SOM((4, 3), topology="hexagonal", pbc=True, scale="standard")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_dataframe_column_names_consistency",
    ],
)
def test_checks_that_the_suite_leaves_out(check):
    getattr(estimator_checks, check)("SOM", SOM((3, 4)))


def test_grid_search_in_a_pipeline_prefers_the_better_map(wine):
    pipeline = make_pipeline(StandardScaler(), SOM((8, 8), init="random", random_state=0))
    search = GridSearchCV(pipeline, {"som__sigma": [0, "auto"]}, cv=3).fit(wine.data)
    assert search.best_params_ == {"som__sigma": "auto"}


def test_pickle_and_clone(wine):
    som = SOM(scale="standard").set_output(transform="pandas").fit(wine.data)
    copy = pickle.loads(pickle.dumps(som))
    assert copy.transform(wine.data).equals(clone(som).fit_transform(wine.data))
    assert_array_equal(*(each.partial_fit(wine.data[:9]).codebook_ for each in (som, copy)))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"shape": 5}, "shape must be"),
        ({"shape": (2.5, 3)}, "shape must be"),
        ({"shape": (0, 3)}, "at least one row"),
        ({"shape": (1001, 1000)}, "limit is 1,000,000"),
        ({"topology": "hex"}, "'rectangular', 'hexagonal'"),
        ({"pbc": "no"}, "True or False"),
        ({"metric": ["l2"]}, "metric must be one of"),
        ({"neighborhood": "gauss"}, "or a callable"),
        ({"neighborhood": lambda rho, sigma: rho / 0}, "finite tensor"),
        ({"neighborhood_order": -1}, "at least 0 or None"),
        ({"algorithm": None}, "algorithm must be"),
        ({"n_epochs": 0}, "at least 1 or 'auto'"),
        ({"batch_size": 1.5}, "batch_size must be"),
        ({"sigma": float("nan")}, "sigma must be"),
        ({"sigma_final": -1}, "sigma_final must be"),
        ({"learning_rate": 2}, "from 0 to 1"),
        ({"learning_rate_decay": "exponential"}, "learning_rate_decay must be"),
        ({"init": "linear"}, "init must be one of"),
        ({"init": np.zeros((4, 3))}, "Reshape"),
        ({"init": np.zeros((2, 2, 4))}, r"needs \(2, 2, 3\)"),
        ({"init": np.full((2, 2, 3), np.nan)}, "finite"),
        ({"scale": True}, "scale must be"),
        ({"feature_weights": [1, 1]}, "one value per feature"),
        ({"feature_weights": [1, -1, 1]}, "not negative"),
        ({"feature_weights": [0, 0, 0]}, "zero for every feature"),
        ({"search_backend": "numba"}, "search_backend must be"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "not available"),
        ({"callback": 3}, "callback must be"),
        ({"random_state": "x"}, "random_state must be"),
        ({"verbose": "yes"}, "verbose must be"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        SOM(**params).fit(X)


def test_work_too_big_for_memory_is_refused_before_it_starts():
    with pytest.raises(MemoryError, match=r"GB.*smaller shape"):
        SOM((1000, 1000)).fit(np.zeros((2, 500_000), np.float32))
    with pytest.raises(MemoryError, match="fewer rows"):
        SOM.from_codebook(np.zeros((300, 300, 1))).distances(np.broadcast_to(1.0, (10**9, 1)))


def test_from_codebook_refuses_what_it_cannot_honour():
    with pytest.raises(ValueError, match="no rows to learn"):
        SOM.from_codebook(np.ones((2, 3, 4)), scale="standard")
    with pytest.raises(ValueError, match="does not match"):
        SOM.from_codebook(np.ones((2, 3, 4)), shape=(3, 2))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_failed_fit_leaves_the_previous_one_whole(method, failure, wine, monkeypatch):
    def fail(*_):
        raise failure

    som = SOM(scale="standard").fit(wine.data)
    before = pickle.dumps(som)
    monkeypatch.setattr(loop, "_label", fail)
    with pytest.raises(failure):
        getattr(som, method)(X if method == "fit" else wine.data * 2)
    assert pickle.dumps(som) == before
