"""ArviZ data, verdicts and plots."""

from functools import cache

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from exact_posterior import NUTS_WARMUP, SMALL, two_classes
from scipy import signal, sparse
from sklearn.exceptions import NotFittedError

from bayesdml import BLMNN, BLMNNClassifier, compare_inference
from bayesdml.diagnostics import check_coverage, plot_distances, plot_learning_curve, plot_metric
from bayesdml.diagnostics.arviz_data import from_groups
from bayesdml.inference import NUTS, DenseGaussian, Draws, Gibbs
from bayesdml.inference.convergence import mixing
from bayesdml.models import pack

matplotlib.use("Agg")
X, y = two_classes()
A, B = X[:6:2], X[1:6:2]
GIBBS = Gibbs(num_chains=2, num_warmup=50, num_samples=400)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def fitted(inference="laplace", **settings):
    return BLMNN(inference, **SMALL | settings).fit(X, y)


@pytest.mark.parametrize("inference", ["laplace", NUTS(num_warmup=NUTS_WARMUP, num_samples=150)], ids=repr)
@pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")  # from ArviZ 1.x's own plots
@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning:arviz")  # and from 0.23's
def test_arviz_summarises_plots_and_stores_the_data(inference, tmp_path):
    data = fitted(inference).to_arviz(A, B)
    summary = az.summary(data, round_to=6)
    assert list(summary.index) == ["distance[0]", "distance[1]", "distance[2]"]
    gaps = summary["mean"] - fitted(inference).predict_distance(A, B).mean
    assert (gaps.abs() < 4.5 * summary["sd"] / np.sqrt(summary["ess_bulk"])).all()
    if inference == "laplace":
        assert summary["r_hat"].isna().all()
        assert "sample_stats" not in data
    else:
        assert (summary["r_hat"] < 1.05).all()
        assert data["sample_stats"]["diverging"].shape == data["sample_stats"]["energy"].shape == (4, 150)
    az.plot_trace(data)
    az.plot_forest(data)
    assert len(plt.get_fignums()) == 2
    data.to_netcdf(tmp_path / "fit.nc")
    stored = az.from_netcdf(tmp_path / "fit.nc")
    np.testing.assert_array_equal(stored["posterior"]["distance"], data["posterior"]["distance"])
    assert stored["posterior"].attrs["draws"] == data["posterior"].attrs["draws"]


@pytest.mark.parametrize("n_components", [None, 1])
def test_calibrated_chains_keep_their_shape_and_the_backends_can_be_had(n_components):
    model = fitted(GIBBS, n_components=n_components)
    reported, own = (model.to_arviz(A, B, spread=spread) for spread in ("reported", "backend"))
    assert reported["posterior"]["distance"].shape == own["posterior"]["distance"].shape
    assert "prior" in own and "prior" not in reported and "update" in reported["posterior"].attrs["prior"]
    assert [each["posterior"].attrs["calibrated"] for each in (reported, own)] == [1, 0]
    np.testing.assert_array_equal(reported["sample_stats"]["lp"], own["sample_stats"]["lp"])
    np.testing.assert_allclose(
        reported["posterior"]["distance"].std(axis=(0, 1)), model.predict_distance(A, B).std, 0.15
    )
    with pytest.raises(ValueError, match="spread must be one of"):
        model.to_arviz(A, B, spread="raw")


def test_uncalibrated_chains_are_the_samplers_own_draws_in_order():
    model = fitted(GIBBS, calibrate=False)
    a = (A - B) @ model.posterior_.projection.T
    expected = model.backend_posterior_.packed @ pack(a[:, :, None] * a[:, None, :]).T
    np.testing.assert_allclose(model.to_arviz(A, B, spread="backend")["posterior"]["distance"], expected)


def test_the_prior_group_holds_the_priors_distances():
    model = fitted(calibrate=False, prior_mean=2.0)
    lengths = (((A - B) @ model.posterior_.projection.T) ** 2).sum(axis=1)
    prior = model.to_arviz(A, B, spread="backend")["prior"]["distance"].values[0] / lengths
    mean, sd = model.problem_.prior_mean[0, 0], model.problem_.prior_variance**0.5
    assert np.abs(prior.mean(axis=0) - mean).max() < 4 * sd / np.sqrt(len(prior))
    assert np.abs(prior.std(axis=0) - sd).max() < 4 * sd / np.sqrt(2 * len(prior))


def test_arviz_data_of_sparse_identical_and_mismatched_rows():
    model = fitted(GIBBS, n_components=None)
    assert not model.to_arviz(A, A)["posterior"]["distance"].values.any()
    from_sparse = model.to_arviz(sparse.csr_array(A), sparse.csr_array(B))
    np.testing.assert_allclose(
        from_sparse["posterior"]["distance"], model.to_arviz(A, B)["posterior"]["distance"]
    )
    with pytest.raises(ValueError, match="must match"):
        model.to_arviz(A, B[:2])
    with pytest.raises(ValueError, match="fewer pairs"):
        model.to_arviz(*np.zeros((2, 200_000, 4)))
    with pytest.raises(NotFittedError):
        BLMNN().to_arviz(A, B)


@pytest.mark.parametrize(
    ("memory", "shift", "stretch"), [(0.8, 0, 1), (0.3, 1, 1), (0.3, 0, 3), (-0.95, 0, 1)]
)
def test_r_hat_and_ess_at_fit_time_are_those_of_arviz(memory, shift, stretch):
    values = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 1000, 1)), axis=1)
    values[0] = stretch * values[0] + shift
    data = from_groups({"posterior": {"distance": values}})
    r_hat, ess = mixing(values)
    assert r_hat == pytest.approx(az.rhat(data)["distance"].item(), abs=1e-3)
    assert ess == pytest.approx(az.ess(data)["distance"].item(), rel=0.05)


@pytest.mark.parametrize("step", [0.0, 0.01], ids=["stuck", "wandering"])
def test_the_verdict_checks_a_users_chains(step):
    def random_walk(problem, key):
        return Draws(
            pack(problem.mode.mean) + step * np.random.default_rng(0).normal(size=(4, 200, 3)).cumsum(1)
        )

    verdict = fitted(random_walk, calibrate=False).diagnose()
    assert not verdict.ok
    assert verdict.diagnostics["r_hat"] > 1.5


def test_pareto_k_tells_a_good_approximation_from_a_narrow_one():
    def too_narrow(problem, key):
        return DenseGaussian(problem.mode.mean + 0.5, 0.2 * fitted().backend_posterior_.factor)

    good, bad, calibrated = (
        fit.diagnose()
        for fit in (fitted(calibrate=False), fitted(too_narrow, calibrate=False), fitted(too_narrow))
    )
    assert good.ok and good.diagnostics["pareto_k"] < 0.7 < bad.diagnostics["pareto_k"]
    assert not bad.ok and "inference='nuts'" in str(bad)
    assert calibrated.ok and "Pareto k is above" in calibrated.notes[0]


def test_plot_distances_draws_the_intervals():
    _, ax = plt.subplots()
    assert plot_distances(fitted(), A, B, probability=0.5, labels=list("abc"), ax=ax) is ax
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends.T, fitted().predict_distance(A, B).interval(0.5))
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abc")
    with pytest.raises(ValueError, match="3 pairs but 2 labels"):
        plot_distances(fitted(), A, B, labels="ab")


def test_plot_metric_shows_each_entrys_mean_and_spread_without_units():
    table = pd.DataFrame(X * [1, 1000, 1, 0.01], columns=list("abcd"))
    model = BLMNN(**SMALL | {"max_dims": None, "column_scaling": "standard"}).fit(table, y)
    ax, units = plot_metric(model), np.outer(*[model.encode(table).std(axis=0)] * 2)
    np.testing.assert_allclose(ax.images[0].get_array(), model.posterior_.mean * units, rtol=1e-4)
    printed = [float(text.get_text().split("±")[1]) for text in ax.texts]
    np.testing.assert_allclose(
        printed, (model.posterior_.sample(5000, 0).std(axis=0) * units).ravel(), rtol=0.1
    )
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abcd")


def test_plot_metric_keeps_the_weightiest_of_many_features():
    wide = np.column_stack([np.zeros(60), np.random.default_rng(0).normal(size=(60, 11)), 10 * X[:, 0]])
    ax = plot_metric(BLMNN(label_noise=None, column_scaling="none").fit(wide, y), max_features=10)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert len(names) == 10 and "12" in names and "0" not in names
    assert len(ax.lines[0].get_xdata()) > 0


def test_plot_learning_curve_draws_the_trace_of_a_classifier_too():
    classifier = BLMNNClassifier("cavi", calibrate=False, **SMALL).fit(X, y)
    ax = plot_learning_curve(classifier)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), classifier.metric_.backend_posterior_.report.trace)
    assert ax.get_ylabel() == "ELBO"
    with pytest.raises(ValueError, match="no learning curve"):
        plot_learning_curve(fitted(lambda problem, key: DenseGaussian(np.eye(2), np.eye(3)), calibrate=False))


def test_the_diagnostics_take_a_kernel():
    model = BLMNN(kernel="rbf", warm_start=True, max_dims=10).fit(X, y)
    distance, data = model.predict_distance(A, B), model.to_arviz(A, B, matrix=True)
    np.testing.assert_allclose(
        data["posterior"]["distance"].mean(("chain", "draw")), distance.mean, rtol=0.05
    )
    assert data["posterior"]["matrix"].shape[2:] == (model.encode(A).shape[1],) * 2
    np.testing.assert_allclose(plot_distances(model, A, B).lines[0].get_xdata(), distance.mean)
    with pytest.raises(ValueError, match="kernel"):
        plot_metric(model)
    table = compare_inference(X, y, ["laplace", "cavi"], estimator=model)
    assert table["accuracy"].min() > 0.8 and 0 < table.loc["cavi", "mean_error"] < 1
    assert check_coverage(model, *two_classes(200), n_sets=3, levels=[0.9])["observed"].min() > 0.6
    with pytest.warns(UserWarning, match="warm_start has no effect"):
        np.testing.assert_array_equal(model.fit(X, y).predict_distance(A, B).mean, distance.mean)


def test_names_with_dollar_signs_are_not_read_as_maths():
    names = [f"$\\from{at}$" for at in range(X.shape[1])]
    table = pd.DataFrame(X, columns=names)
    model = BLMNN(calibrate=False).fit(table, y)
    for ax in (plot_metric(model), plot_distances(model, table[:1], table[1:2], labels=names[:1])):
        ax.figure.canvas.draw()
        assert ax.get_yticklabels()[0].get_text() == names[0]
