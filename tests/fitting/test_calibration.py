import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.neighbors import NearestNeighbors
from toys import blobs

import bayesdml
from bayesdml import BLMNN
from bayesdml.diagnostics import check_coverage, plot_coverage
from bayesdml.evaluation import flip_labels
from bayesdml.inference import MAP, Laplace
from bayesdml.posterior.gaussian import StructuredGaussian

QUERIES = blobs(200, 6, separation=1.5, seed=99)[0]


@pytest.mark.slow
def test_intervals_cover_where_the_raw_posterior_does_not():
    X, y = blobs(4000, 8, separation=1.5)
    y = flip_labels(y, 0.1, random_state=0)
    calibrated = check_coverage(BLMNN(), X, y, n_sets=16, levels=(0.5, 0.9))
    assert (abs(calibrated.observed - calibrated.nominal) < 0.03 + 3 * calibrated.standard_error).all()
    raw = check_coverage(BLMNN(calibrate=False), X, y, n_sets=16, levels=(0.5, 0.9))
    assert (raw.observed < raw.nominal - 0.1)[raw.pairs == "random"].all()
    ax = plot_coverage(calibrated, Figure().subplots())
    assert ax.get_legend_handles_labels()[1] == ["neighbouring pairs", "random pairs"]
    assert list(ax.containers[1][0].get_ydata()) == list(calibrated.observed[2:])


def test_a_truncated_metric_has_a_spread_of_its_own_size():
    models = [BLMNN(n_components=2).fit(*blobs(200, 6, separation=2, seed=seed)) for seed in range(12)]
    distances = [model.predict_distance(QUERIES[:100], QUERIES[100:]) for model in models]
    between_fits = np.std([distance.mean for distance in distances], axis=0, ddof=1)
    stated = np.sqrt(np.mean([distance.std**2 for distance in distances], axis=0))
    # Twelve fits fix a standard deviation to within about 20%. Far pairs are widened for near ones.
    assert 0.6 < np.median(stated / between_fits) < 1.4 * 3**0.5


def test_error_bars_shrink_with_more_rows():
    def relative_width(n_rows):
        distances = (
            BLMNN().fit(*blobs(n_rows, 6, separation=1.5)).predict_distance(QUERIES[:100], QUERIES[100:])
        )
        return np.median(distances.std / distances.mean)

    assert relative_width(1000) < 0.7 * relative_width(100)


def test_calibration_changes_the_spread_alone():
    X, y = blobs(separation=1.5)
    calibrated, raw = BLMNN().fit(X, y), BLMNN(calibrate=False).fit(X, y)
    assert calibrated.calibrated_ and not raw.calibrated_
    assert_has_the_backends_spread(raw)
    np.testing.assert_allclose(calibrated.components_, raw.components_)
    np.testing.assert_allclose(calibrated.backend_posterior_.factor, raw.backend_posterior_.factor)


def test_the_choice_of_subspace_widens_the_error_bars_of_near_pairs():
    fit = BLMNN(max_dims=3).fit(*blobs(200, 6, separation=1.5))._fit_.settled()
    rows = fit.rows[:, :3]
    near = rows - rows[NearestNeighbors(n_neighbors=1).fit(rows @ fit.factor.T).kneighbors()[1][:, 0]]
    assert (
        np.median(fit.reported.variance(near) / fit.calibrated.variance(np.pad(near, ((0, 0), (0, 3))))) > 1.5
    )


@pytest.mark.parametrize("n_rows", [6, 29])
def test_too_few_rows_are_reported_and_leave_the_backends_spread(n_rows):
    with pytest.warns(UserWarning, match="Too few rows to calibrate") as caught:
        model = BLMNN().fit(*blobs(n_rows))
    assert caught[0].filename == __file__
    assert not model.calibrated_
    assert_has_the_backends_spread(model)


def test_the_coverage_check_names_what_it_lacks():
    with pytest.raises(ValueError, match="Lower n_sets"):
        check_coverage(BLMNN(), *blobs(100))
    with pytest.raises(ValueError, match="no posterior"):
        check_coverage(BLMNN("map"), *blobs(200), n_sets=3)


def assert_has_the_backends_spread(model):
    """Making its draws metrics takes a little from it."""
    a = np.random.default_rng(0).normal(size=(20, len(model.backend_posterior_.mean)))
    assert np.median(
        model.posterior_.working.variance(a) / model.backend_posterior_.variance(a)
    ) == pytest.approx(1, abs=0.15)


def widths(model):
    return model.fit(*blobs(200, 6, separation=1.5)).predict_distance(QUERIES[:100], QUERIES[100:]).std


class Firm(Laplace):
    def __call__(self, problem, key):
        return super().__call__(replace(problem, prior_variance=1e-4), key)


@pytest.mark.parametrize("backend", [lambda p, k: Laplace()(replace(p, prior_variance=1e-4), k), Firm()])
def test_calibration_refits_the_users_own_model(backend):
    np.testing.assert_allclose(widths(BLMNN(backend)), widths(BLMNN(prior_variance=1e-4)), rtol=1e-6)


def test_a_subclass_of_map_that_returns_a_gaussian_is_calibrated():
    class Widened(MAP):
        def __call__(self, problem, key):
            return Laplace()(problem, key)

    np.testing.assert_allclose(widths(BLMNN(Widened())), widths(BLMNN(lambda p, k: Laplace()(p, k))))


def test_a_backend_that_cannot_refit_a_half_says_so():
    def whole_only(problem, key):
        if len(problem.rows) < 120:
            raise ValueError("This needs every row.")
        return Laplace()(problem, key)

    with pytest.warns(UserWarning, match="refit on half of the rows failed.*needs every row"):
        model = BLMNN(whole_only).fit(*blobs(120))
    assert not model.calibrated_ and "needs every row" in model.diagnose().problems[0]


def test_a_fit_refits_once_and_only_when_an_error_bar_is_asked_for(monkeypatch):
    (X, y), calls, refit = blobs(450, 6, separation=1.5), [], Laplace.refit
    monkeypatch.setattr(Laplace, "refit", lambda *arguments: calls.append(1) or refit(*arguments))
    model = BLMNN().fit(X, y)
    model.transform(X), model.kneighbors(X), model.suggest_review(3)
    assert not calls
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: model.predict_distance(X[:5], X[5:10]).std, range(2))
    assert model.calibrated_ and len(calls) == 16 and (first == second).all()
    assert model.diagnose().ok and len(calls) == 17  # one more says whether the fit helped


def test_error_bars_do_not_depend_on_when_they_are_calibrated(tmp_path):
    X, y = blobs(450, 6, separation=1.5)
    X *= [1, 1, 1, 1, 100, 1000]
    pairs, models = (X[:5].copy(), X[5:10].copy()), [BLMNN().fit(X, y) for _ in range(4)]
    expected = models[0].predict_distance(*pairs).std
    X[:] = 0
    models[1].save(tmp_path / "model.npz", rows=False)
    for model in bayesdml.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(models[2])), models[3]:
        np.testing.assert_allclose(model.predict_distance(*pairs).std, expected, rtol=1e-6)


def test_a_late_failure_is_told_and_kept(monkeypatch):
    def refuse(*arguments):
        raise ValueError("No refits here.")

    monkeypatch.setattr(Laplace, "refit", refuse)
    model = BLMNN().fit(*blobs(450, 6))
    with pytest.warns(UserWarning, match="No refits here"):
        assert (model.predict_distance(QUERIES[:5], QUERIES[5:10]).std > 0).all()
    assert not model.calibrated_ and "No refits here" in model.diagnose().problems[0]


def test_a_spread_in_another_basis_has_the_moments_of_its_draws():
    rng = np.random.default_rng(0)
    entries, factor, basis, a = rng.normal(size=(4, 3, 3))
    spread = StructuredGaussian(np.eye(3), (entries + entries.T) ** 2 * (1 - np.eye(3)), factor, basis=basis)
    expected = np.cov(np.einsum("md,sde,me->ms", a, spread.sample(40_000, rng), a))
    # 40,000 draws fix each entry to 0.7% of the product of two standard deviations.
    error = 0.03 * np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert (abs(spread._joint_covariance(a[None])[0] - expected) < error).all()
    np.testing.assert_allclose(spread.variance(a), np.diag(expected), rtol=0.03)
    assert abs(spread.covariance(a[:1], a[1:2])[0] - expected[0, 1]) < error[0, 1]
