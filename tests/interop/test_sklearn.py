"""The estimators keep scikit-learn's rules, and learn."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import rushlight
from rushlight import nn
from rushlight.interop.sklearn import Classifier, Regressor

X, CLASSES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[CLASSES]


@parametrize_with_checks([kind(hidden=(16,), epochs=15, lr=0.03) for kind in (Classifier, Regressor)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline():
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X)
    pipeline = make_pipeline(SimpleImputer(), Classifier(random_state=0))
    search = GridSearchCV(pipeline, {"classifier__lr": [1e-7, 3e-3]}, cv=2).fit(gaps, NAMES)
    assert search.best_params_ == {"classifier__lr": 3e-3}
    assert search.best_score_ > 0.9
    assert pickle.loads(pickle.dumps(search)).predict(X[[0, 149]]).tolist() == ["setosa", "virginica"]


def test_features_and_targets_far_from_zero_keep_their_precision():
    y = 1e9 + np.column_stack([X[:, 0] - X[:, 1], 100 * X[:, 2]])
    assert Regressor(random_state=0).fit(X + 1e9, y).score(X + 1e9, y) > 0.99


def test_weights_decide_between_conflicting_rows():
    x, y = np.zeros((2, 1)), [0, 1]
    assert Classifier(random_state=0).fit(x, y, [1, 3]).predict_proba(x)[0] == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_few_heavy_rows_weigh_as_much_as_many_light_ones():
    x, y = np.zeros((200, 1)), np.arange(200) < 2
    settings = {"hidden": (16,), "batch_size": 16, "lr": 0.001, "epochs": 100, "random_state": 0}
    assert Regressor(**settings).fit(x, y, np.where(y, 99, 1)).predict(x[:1]) == pytest.approx([0.5], abs=0.05)


def test_patience_keeps_a_class_of_one_row_in_training():
    names = np.array(["odd", *NAMES[1:]])
    x = np.column_stack([X, names == "odd"])
    assert Classifier(epochs=1, patience=1).fit(x, names).scaler_.mean_[-1] > 0


def test_a_seed_repeats_a_fit_and_leaves_the_global_stream_alone():
    before = rushlight.get_rng_state().tolist()
    fits = [Classifier(epochs=2, dropout=0.2, random_state=seed).fit(X, NAMES) for seed in (1, 1, 2)]
    first, again, other = (each.predict_proba(X).tolist() for each in fits)
    assert first == again != other
    assert rushlight.get_rng_state().tolist() == before


def test_patience_stops_early():
    noise = np.random.default_rng(0).integers(3, size=len(X))
    history = Classifier(epochs=200, patience=3, random_state=0).fit(X, noise).history_
    assert len(history) == history.best["epoch"] + 3 < 200


@pytest.mark.parametrize("model", [nn.Linear, nn.Linear(4, 3), rushlight.from_torch(torch.nn.Linear(4, 3))])
def test_a_model_of_ones_own_is_copied(model):
    before = pickle.dumps(model)
    estimator = clone(Classifier(model, lr=0.1, random_state=0)).set_params(model=model)
    assert estimator.fit(X, NAMES).score(X, NAMES) > 0.9
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": 8}, "sequence of widths"),
        ({"epochs": 0}, "epochs == 0"),
        ({"lr": -1}, "lr == -1"),
        ({"model": nn.Linear, "dropout": 0.5}, "no use beside"),
        ({"model": nn.Linear(4, 5)}, r"must give \(2, 3\)"),
        ({"model": torch.nn.Linear(4, 3)}, "from_torch"),
        ({"model": "mlp"}, "but gave str"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_old_fit(settings, message):
    estimator = Classifier(epochs=1).fit(X, NAMES).set_params(**settings)
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(X, NAMES)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
