"""What every backend owes: changing `inference` is the only change that a user makes."""

import pickle
import warnings
from functools import cache

import jax
import numpy as np
import pytest
from exact_posterior import NUTS_WARMUP, SMALL, two_classes
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from bayesdml import BLMNN, BLMNNClassifier, load
from bayesdml.inference import CAVI, MAP, NUTS, SVI, DenseGaussian, Gibbs, Importance, Laplace, Paper, Report
from bayesdml.inference.registry import BACKENDS, resolve_backend


def mode_with_prior_spread(problem, key):
    """A user's backend."""
    size = problem.n_dims * (problem.n_dims + 1) // 2
    return DenseGaussian(
        problem.mode.mean, problem.prior_variance**0.5 * np.eye(size), report=Report(n_iter=1)
    )


OPTIONS = {
    "map": MAP(),
    "laplace": Laplace(),
    "paper": Paper(),
    "cavi": CAVI(),
    "svi": SVI(n_steps=1000),
    "nuts": NUTS(num_chains=2, num_warmup=NUTS_WARMUP, num_samples=300),
    "gibbs": Gibbs(num_chains=2, num_warmup=50, num_samples=400),
    "importance": Importance(num_samples=2000),
    "own": mode_with_prior_spread,
}
UNCERTAIN = [name for name in OPTIONS if name != "map"]
X, y = two_classes()
Q, A, B = two_classes(24, seed=1)[0].reshape(3, 8, 4)
both_spreads = pytest.mark.parametrize("calibrate", [False, True], ids=["own spread", "calibrated"])


@cache
def fitted(name, calibrate):
    return BLMNN(OPTIONS[name], calibrate=calibrate, **SMALL).fit(X, y)


def answers(model):
    result = [model.transform(Q), *model.kneighbors(Q)]
    if hasattr(model, "posterior_"):
        d = model.predict_distance(A, B)
        result += [d.mean, d.std, *d.interval(), d.sample(5, 0), model.prob_closer(Q, A, B)]
        result += [*model.neighbor_proba(Q, n_draws=20), model.posterior_.mean, model.posterior_.sample(2, 0)]
    return result


def assert_same_answers(first, second):
    for left, right in zip(answers(first), answers(second), strict=True):
        np.testing.assert_array_equal(left, right)


def test_every_name_selects_its_options_class():
    assert set(BACKENDS) == set(OPTIONS) - {"own"}
    assert all(type(resolve_backend(name)) is type(OPTIONS[name]) for name in BACKENDS)


@both_spreads
@pytest.mark.parametrize("name", OPTIONS)
def test_answers_are_finite_numpy_arrays_and_survive_files(name, calibrate, tmp_path):
    model = fitted(name, calibrate)
    assert all(type(answer) is np.ndarray and np.isfinite(answer).all() for answer in answers(model))
    assert model.calibrated_ == (calibrate and name != "map")
    assert model.n_iter_ >= 1
    assert not jax.config.jax_enable_x64
    model.save(tmp_path / "model.npz", rows=True)
    for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_same_answers(model, copy)
        assert copy.backend_posterior_.report.diagnostics == model.backend_posterior_.report.diagnostics
        assert name == "own" or repr(copy.inference) == repr(model.inference)


@both_spreads
@pytest.mark.parametrize("name", UNCERTAIN)
def test_the_queries_agree_with_one_another(name, calibrate):
    model, n = fitted(name, calibrate), 4000
    d = model.predict_distance(A, B)
    np.testing.assert_allclose(d.mean, ((model.transform(A) - model.transform(B)) ** 2).sum(axis=1))
    lower, upper = d.interval(0.8)
    assert (d.std > 0).all() and (lower >= 0).all() and (lower < upper).all()
    assert np.abs((d.sample(n, 0) <= upper).mean(axis=0) - 0.9).max() < 0.04
    to_a, to_b = np.split(
        model.predict_distance(np.vstack([Q, Q]), np.vstack([A, B])).sample(n, 0), 2, axis=1
    )
    np.testing.assert_allclose(
        model.prob_closer(Q, A, B), np.heaviside(to_b - to_a, 0.5).mean(axis=0), atol=0.04
    )
    proba, indices = model.neighbor_proba(Q, 3, n_candidates=len(X))
    np.testing.assert_allclose(proba.sum(axis=1), 3)
    np.testing.assert_array_equal(indices[:, :3], model.kneighbors(Q, 3)[1])


@both_spreads
@pytest.mark.parametrize("name", UNCERTAIN)
def test_arviz_data_agrees_with_predict_distance(name, calibrate):
    model = fitted(name, calibrate)
    d, data = model.predict_distance(A, B), model.to_arviz(A, B)
    draws = data["posterior"]["distance"]
    assert draws.dims == ("chain", "draw", "pair")
    # A user's backend may have replaced the prior.
    own = model.to_arviz(A, B, spread="backend")
    assert "prior" not in own if name == "own" else own["prior"]["distance"].dims == draws.dims
    assert draws.sizes["chain"] == (2 if name in ("nuts", "gibbs") else 1)
    assert draws.min() >= 0
    # Monte Carlo error, for some 600 effective draws with a long tail.
    assert (np.abs(draws.values.mean(axis=(0, 1)) - d.mean) < 0.12 * d.std).all()
    np.testing.assert_allclose(draws.values.std(axis=(0, 1)), d.std, rtol=0.2)
    assert ("r_hat" in model.diagnose().diagnostics) == (name in ("nuts", "gibbs"))


def test_map_names_a_backend_that_has_a_posterior():
    model = fitted("map", False)
    for query in (model.predict_distance, model.to_arviz):
        with pytest.raises(ValueError, match="inference='laplace'"):
            query(A, B)
    assert model.diagnose().ok


@pytest.mark.parametrize("name", OPTIONS)
def test_a_clone_gives_the_same_answers(name):
    assert_same_answers(fitted(name, False), clone(fitted(name, False)).fit(X, y))


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "laplace"])
def test_the_problem_does_not_depend_on_the_backend(name):
    problem, usual = fitted(name, False).problem_, fitted("laplace", False).problem_
    for part, expected in zip((problem.rows, *problem.triplets), (usual.rows, *usual.triplets), strict=True):
        np.testing.assert_array_equal(part, expected)
    assert np.array_equal(problem.prior_mean, usual.prior_mean) == (name != "paper")


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [
        ("map", "smoothing", [0.2, 0.4]),
        ("laplace", "max_dense_dims", [0, 2]),
        ("paper", "batch_size", [1, 2]),
        ("cavi", "scale_update", ["exact", "paper"]),
        ("svi", "learning_rate", [0.01, 0.03]),
        ("nuts", "num_samples", [20, 30]),
        ("gibbs", "num_samples", [20, 30]),
        ("importance", "proposal", ["prior", "laplace"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The chains have not mixed", "ignore:Importance sampling rests")
def test_grid_search_reaches_the_options_of_a_classifier(name, option, values):
    classifier = BLMNNClassifier(OPTIONS[name], calibrate=False, **SMALL)
    split = [(np.arange(40), np.arange(40, 60))]
    search = GridSearchCV(classifier, {f"inference__{option}": values}, cv=split, error_score="raise").fit(
        X, y
    )
    assert (
        getattr(search.best_estimator_.metric_.inference, option)
        == search.best_params_[f"inference__{option}"]
    )
    assert search.cv_results_["mean_test_score"].min() > 0.75


@pytest.mark.parametrize(
    "backend", [CAVI(), Gibbs(num_samples=200), Importance(proposal="laplace")], ids=repr
)
def test_given_triplets_and_a_single_feature_work(backend):
    triplets = np.arange(50)[:, None] + [0, 2, 1]
    model = BLMNN(backend, likelihood="hinge").fit(X[:, :1], triplets=triplets)
    laplace = BLMNN(likelihood="hinge").fit(X[:, :1], triplets=triplets).predict_distance(A[:, :1], B[:, :1])
    assert (np.abs(model.predict_distance(A[:, :1], B[:, :1]).mean - laplace.mean) < 2 * laplace.std).all()


@pytest.mark.parametrize(
    "backend",
    [
        NUTS(num_samples=10**5),
        "gibbs",
        "cavi",
        SVI(guide="full_rank"),
        Importance(proposal="laplace"),
        Importance(num_samples=10**6),
    ],
    ids=repr,
)
def test_a_size_that_cannot_be_handled_is_refused_before_the_slow_stages(backend, monkeypatch):
    monkeypatch.setattr("bayesdml.fitting.stages.infer_classes", None)
    wide = np.random.default_rng(0).normal(size=(60, 55))
    with pytest.raises(ValueError, match=r"max_dims.*or use"):
        BLMNN(backend).fit(wide, y)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("map", "max_iter", 0),
        ("laplace", "correct", 1),
        ("paper", "forgetting_rate", 0.5),
        ("cavi", "scale_update", "eq37"),
        ("cavi", "tol", 0),
        ("svi", "guide", "flow"),
        ("svi", "subsample_size", 0.5),
        ("svi", "n_steps", 0),
        ("nuts", "model", "other"),
        ("nuts", "target_accept_prob", 1),
        ("gibbs", "num_chains", 0),
        ("gibbs", "num_samples", 3),
        ("importance", "proposal", "uniform"),
    ],
)
def test_a_bad_option_is_named_before_any_work(name, option, value, monkeypatch):
    monkeypatch.setattr("bayesdml.fitting.stages.prepare", None)
    with pytest.raises(ValueError, match=f"^{option}"):
        BLMNN(clone(OPTIONS[name]).set_params(**{option: value}), **SMALL).fit(X, y)


@pytest.mark.parametrize("name", ["nuts", "gibbs"])
def test_bad_chains_warn_at_fit_time_and_fail_the_verdict(name):
    model = BLMNN(clone(OPTIONS[name]).set_params(num_samples=8), **SMALL)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        verdict = model.fit(X, y).diagnose()
    assert [(w.category, str(w.message)) for w in caught] == [
        (ConvergenceWarning, p) for p in verdict.problems
    ]
    assert not verdict.ok
    assert "not mixed" in str(verdict) and "num_samples" in str(verdict)
