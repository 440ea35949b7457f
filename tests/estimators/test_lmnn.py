import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import estimator_checks

from bayesdml import LMNN, load
from bayesdml.evaluation import knn_accuracy

PLAIN = {"column_scaling": "none", "n_targets": 2, "n_impostors": 2}


def four_classes(spread=(0.4, 0.4, 0.0)):
    """Rows already in working units: their five nearest neighbours are at a mean squared distance of 1."""
    y, corners = np.arange(32) % 4, np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    X = np.random.default_rng(1).uniform(size=(32, 3)) + corners[y] * spread
    return X / np.sqrt(np.sort(cdist(X, X, "sqeuclidean"))[:, 1:6].mean()), y


def neighbourhood_triplets(X, y):
    order = np.argsort(cdist(X, X))[:, 1:]
    return np.array(
        [
            (i, j, k)
            for i, near in enumerate(order)
            for j in near[y[near] == y[i]][:2]
            for k in near[y[near] != y[i]][:2]
        ]
    )


def convex_optimum(X, triplets, weighted, regularization):
    """Solve Eq. 2 or 23 through its dual, a quadratic programme in a box; a zero gap certifies the result."""
    a, b = X[triplets[:, 0]] - X[triplets[:, 1]], X[triplets[:, 0]] - X[triplets[:, 2]]
    x = np.einsum("ti,tj->tij", a, a) - np.einsum("ti,tj->tij", b, b)
    weights = 1 / np.maximum(np.abs(np.trace(x, axis1=1, axis2=2)), 0.1) if weighted else np.ones(len(x))

    def matrix(alpha):
        return -np.tensordot(alpha, x, 1) / (2 * regularization)

    def dual(alpha):
        A = matrix(alpha)
        return regularization * (A**2).sum() - alpha.sum(), -1 - np.tensordot(x, A)

    options = {"ftol": 0, "gtol": 1e-10}
    solved = minimize(dual, weights / 2, jac=True, bounds=[(0, w) for w in weights], options=options)
    A = matrix(solved.x)
    primal = weights @ np.maximum(1 + np.tensordot(x, A), 0) + regularization * (A**2).sum()
    assert primal == pytest.approx(-solved.fun, rel=1e-5)
    return A


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("regularization", [1.0, 10.0])
@pytest.mark.parametrize(("spread", "is_psd"), [((0.45, 0.45, 0.45), True), ((0.4, 0.4, 0.0), False)])
def test_the_metric_is_the_convex_optimum_tapered(weighted, regularization, spread, is_psd):
    X, y = four_classes(spread)
    values, vectors = np.linalg.eigh(
        convex_optimum(X, neighbourhood_triplets(X, y), weighted, regularization)
    )
    assert (values[0] > 0) == is_psd
    expected = (vectors * np.maximum(values, 0)) @ vectors.T
    model = LMNN(weighted, regularization=regularization, **PLAIN)
    for tol, error in ((model.tol, 0.05), (1e-6, 0.015)):
        found = model.set_params(tol=tol).fit(X, y).get_mahalanobis_matrix()
        assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_given_triplets_give_the_same_metric_as_the_labels_that_imply_them():
    X, y = four_classes()
    from_labels = LMNN(**PLAIN).fit(X, y)
    from_triplets = LMNN(**PLAIN).fit(X, triplets=neighbourhood_triplets(X, y))
    np.testing.assert_allclose(*(m.get_mahalanobis_matrix() for m in (from_labels, from_triplets)), atol=5e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_defaults_learn_from_columns_in_mixed_units(weighted):
    X, y = load_wine(return_X_y=True)
    model = LMNN(weighted).fit(X[::2], y[::2])
    assert knn_accuracy(X[::2], y[::2], X[1::2], y[1::2]) < 0.8
    assert knn_accuracy(model.transform(X[::2]), y[::2], model.transform(X[1::2]), y[1::2]) > 0.92


def test_units_offsets_and_sparsity_do_not_change_distances():
    X, y = four_classes()
    expected = pdist(LMNN().fit_transform(X, y))
    for same in (1e6 * X + 3e7, sparse.csr_array(X)):
        np.testing.assert_allclose(pdist(LMNN().fit_transform(same, y)), expected, atol=0.02)


def test_a_reduced_model_survives_saving(tmp_path):
    X, y = load_digits(return_X_y=True)
    model = LMNN(True, n_components=5, max_dims=16).fit(X[:200], y[:200])
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.get_params() == model.get_params()
    assert loaded.transform(X).shape == (len(X), 5)
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))


def test_an_early_stop_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = LMNN(max_iter=1).fit(*load_wine(return_X_y=True))
    assert model.n_iter_ == 3


def test_triplets_that_no_direction_satisfies_leave_the_euclidean_distance():
    X = np.array([[0.0], [1.0], [3.0]])
    with pytest.warns(UserWarning, match="Euclidean distance is used instead"):
        model = LMNN().fit(X, triplets=[[0, 2, 1]])
    assert model.components_[0, 0] != 0


@pytest.mark.parametrize(
    "setting",
    [{"weighted": "yes"}, {"regularization": 0}, {"n_targets": 0}, {"max_iter": 1.5}, {"n_components": 9}],
)
def test_a_bad_setting_is_named_and_leaves_the_last_fit(setting):
    X, y = four_classes()
    model, fresh = LMNN().fit(X, y), LMNN(**setting)
    before = model.transform(X)
    for estimator in (model.set_params(**setting), fresh):
        with pytest.raises(ValueError, match=next(iter(setting))):
            estimator.fit(X[:, :2], y)
    np.testing.assert_array_equal(model.transform(X), before)
    with pytest.raises(NotFittedError):
        fresh.transform(X)


@pytest.mark.parametrize(
    ("supervision", "message"),
    [
        ({"y": np.arange(6)}, "No triplet can be formed"),
        ({"y": np.zeros(6)}, "one class"),
        ({"y": np.arange(6) % 2, "triplets": [[0, 2, 1]]}, "pass one"),
        ({"triplets": [[0, 1, 6]]}, "out of range"),
    ],
)
def test_bad_supervision_is_refused(supervision, message):
    with pytest.raises(ValueError, match=message):
        LMNN().fit(np.eye(6), **supervision)


# The checks draw labels at random, so some of their sets hold nothing to learn.
@pytest.mark.filterwarnings("ignore:The features do not tell")
@estimator_checks.parametrize_with_checks([LMNN()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings(
    "ignore:The features do not tell", "ignore:X (has|does not have valid) feature names"
)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_feature_names_and_set_output(check):
    check("LMNN", LMNN())


@pytest.mark.filterwarnings("ignore:LMNN may be far from its optimum")
@pytest.mark.parametrize("seed", [3, 9])
def test_a_skewed_column_does_not_stall_the_search_far_from_the_optimum(seed):
    rng = np.random.default_rng(seed)
    kind = rng.integers(5, size=240)
    revenue = np.where(rng.random(240) < 0.02, 1, rng.lognormal(6 + 5 * (kind == 0), 0.7))
    rows = np.c_[revenue, np.arange(240) % 3]
    found, exact = (LMNN(tol=tol).fit(rows, kind).get_mahalanobis_matrix() for tol in (1e-3, 1e-7))
    np.testing.assert_allclose(found[0, 0], exact[0, 0], rtol=0.5)


def heavy_tailed(power, seed):
    rng, y = np.random.default_rng(seed), np.arange(300) % 3
    return np.exp(power * (rng.normal(size=(300, 6)) + rng.normal(size=(3, 6))[y])), y


@pytest.mark.filterwarnings("ignore:X has extreme values")
def test_heavy_tails_reach_the_optimum_or_warn():
    X, y = heavy_tailed(3, 6)
    found, exact = (LMNN(max_iter=5000, tol=tol).fit(X, y).transform(X) for tol in (1e-3, 1e-9))
    assert np.median(pdist(found) / pdist(exact)) == pytest.approx(1, abs=0.3)
    for power, seed in ((3, 7), (5, 0)):
        with pytest.warns(ConvergenceWarning, match="heavy tails"):
            LMNN().fit(*heavy_tailed(power, seed))
