"""BLMNN and its classifier as scikit-learn estimators."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier
from bayesdml.inference import Laplace

# Some checks use a few rows with random labels.
pytestmark = pytest.mark.filterwarnings("ignore:Too few rows to calibrate", "ignore:The features do not tell")


@estimator_checks.parametrize_with_checks([BLMNN(), BLMNNClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_feature_names_and_set_output(check):
    check("BLMNN", BLMNN())


def test_the_classifier_checks_column_names():
    estimator_checks.check_dataframe_column_names_consistency("BLMNNClassifier", BLMNNClassifier())


def test_a_grid_search_reaches_the_backends_options_in_a_pipeline():
    pipeline = Pipeline([("metric", BLMNN(Laplace(), calibrate=False)), ("vote", KNeighborsClassifier(3))])
    grid = {"metric__inference__smoothing": [0.1, 1.0], "metric__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*blobs(n_features=8))
    assert search.best_params_["metric__n_components"] == 2 and search.best_score_ > 0.95
    assert search.best_estimator_["metric"].inference.smoothing in (0.1, 1.0)


@pytest.mark.parametrize("metric", [BLMNN("map"), LMNN(), DDML(2, diversity=0.1, prior_precision=0.01)])
def test_a_pipeline_is_scored_with_metadata_routing_on(metric):
    X, y = blobs(60)
    with config_context(enable_metadata_routing=True):
        pipeline = Pipeline(
            [("scale", StandardScaler()), ("metric", clone(metric).set_fit_request(groups=True))]
        )
        search = GridSearchCV(pipeline, {"metric__n_components": [2]}, cv=GroupKFold(2), error_score="raise")
        assert search.fit(X, y, groups=np.arange(60) // 6).best_score_ > 0.5


@pytest.mark.slow
def test_worker_processes_give_the_same_answers():
    X, y = blobs(separation=1.5)
    steps = [BLMNN(), BLMNN().fit(X, y), DDML(2), LMNN()]
    pipeline = Pipeline([("metric", None), ("vote", KNeighborsClassifier(3))])
    grid = [{"metric": steps}, {"vote": [BLMNNClassifier()]}]
    here, there = (GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs, refit=False).fit(X, y) for jobs in (1, 2))
    np.testing.assert_array_equal(here.cv_results_["mean_test_score"], there.cv_results_["mean_test_score"])
    assert here.cv_results_["mean_test_score"].min() > 0.6


def test_pickle_and_clone():
    X, y = blobs()
    model = BLMNN().fit(X, y)
    copy, metric = pickle.loads(pickle.dumps((model, model.get_metric())))
    np.testing.assert_array_equal(
        copy.predict_distance(X[:5], X[5:10]).std, model.predict_distance(X[:5], X[5:10]).std
    )
    assert metric(X[0], X[1]) == model.get_metric()(X[0], X[1])
    assert not hasattr(clone(model), "components_")
    again = pickle.loads(pickle.dumps(clone(model))).fit(X, y)
    np.testing.assert_array_equal(again.neighbor_proba(X), model.neighbor_proba(X))
