"""Every query, draw and export of a fit describes one distribution, whose every draw is a metric."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from toys import blobs

from bayesdml import BLMNN, load
from bayesdml.inference import Draws, Gibbs, Paper
from bayesdml.models import Gaussian
from bayesdml.numerics.symmetric import pack, tapered_factor
from bayesdml.posterior.gaussian import DenseGaussian
from bayesdml.posterior.metrics import as_metrics

N_DRAWS = 4000
# A closed form has the draws' moments, but only nearly their shape. This is its allowance, in probability.
SHAPE = 0.035
slow = pytest.mark.slow


def labels(width=5):
    X, y = blobs(150, width, separation=1.5)
    return X, {"y": y}


def embeddings(width):
    rng, y = np.random.default_rng(0), np.arange(300) % 20
    return rng.normal(size=(20, width))[y] + rng.normal(size=(300, width)), {"y": y}


def matches(width=5):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(100, width)), (2, 1)) + 0.7 * rng.normal(size=(200, width))
    return X, {"similar": np.c_[0:100, 100:200]}


def triplets(width=5):
    rng = np.random.default_rng(0)
    X, asked = rng.normal(size=(40, width)), rng.random((250, 40)).argsort()[:, :3]
    Q, A, B = X[asked.T][..., :2]
    chose_a = ((Q - B) ** 2 - (Q - A) ** 2).sum(axis=1) > rng.logistic(size=250)
    return X, {"triplets": np.where(chose_a[:, None], asked, asked[:, [0, 2, 1]])}


CASES = {
    "default": ({}, labels()),
    "uncalibrated": ({"calibrate": False}, labels()),
    "spare axes": ({"max_dims": 3}, labels()),
    "components": ({"n_components": 2}, labels()),
    "uncalibrated components": ({"n_components": 2, "calibrate": False}, labels()),
    "wide": ({}, labels(36)),
    "angular": ({"kernel": "angular"}, embeddings(36)),
    "narrow angular": ({"kernel": "angular"}, embeddings(12)),
    "matches": ({}, matches()),
    "chains": ({"inference": Gibbs(num_chains=2, num_samples=700), "max_dims": 3}, labels()),
}
SLOW_CASES = {
    "wide and uncalibrated": ({"calibrate": False}, labels(36)),
    "rbf": ({"kernel": "rbf", "max_dims": 8}, labels()),
    "paper": ({"inference": Paper(n_steps=20_000), "calibrate": False}, labels()),
    "judgements": ({}, triplets()),
    "angular judgements": ({"kernel": "angular", "prior": "low_rank"}, triplets(12)),
    "indefinite judgements": ({"prior": Gaussian(learn_scale=True)}, triplets()),
}


@pytest.fixture(scope="module", params=[*CASES, *(pytest.param(name, marks=slow) for name in SLOW_CASES)])
def fitted(request):
    """The model, its rows, and draws (n, q, rows) of the distances to them from a few new ones."""
    settings, (X, evidence) = (CASES | SLOW_CASES)[request.param]
    with pytest.warns(match="too narrow") if request.param == "indefinite judgements" else nullcontext():
        model = BLMNN(**settings).fit(X, **evidence)
    Q = X[:4] + np.random.default_rng(1).normal(size=X[:4].shape)
    return model, X, Q, model.predict_distance(Q, X, all_pairs=True).sample(N_DRAWS, random_state=0)


def slack(model):
    """In standard deviations. Angles are not linear in the metric, so their moments hold to first order."""
    if model.kernel != "angular":
        return 0.0
    return 0.5 if model.prior == "low_rank" else 0.2  # a few hundred answers leave the metric much freer


def assert_alike(draws, others, n_effective=None):
    """Two samples (n, ...) of the same quantities have the same deciles, within Monte Carlo error."""
    error = 4.5 * np.sqrt(0.25 / len(draws) + 0.25 / (n_effective or len(others)))
    for level in (0.1, 0.5, 0.9):
        np.testing.assert_allclose(
            (others < np.quantile(draws, level, axis=0)).mean(axis=0), level, atol=error
        )


def test_joint_draws_give_valid_kernels(fitted):
    model, X, _, _ = fitted
    for each in model.predict_distance(X[:20], X[:20], all_pairs=True).sample(50, random_state=0):
        assert np.linalg.eigvalsh(np.exp(-each / np.median(each)))[0] > -1e-8
    values = np.linalg.eigvalsh(model.posterior_.sample(20, random_state=0))
    assert (values[:, 0] > -1e-8 * values[:, -1]).all()


def test_means_errors_and_intervals_are_the_draws(fitted):
    model, X, Q, draws = fitted
    stated, draws = model.predict_distance(Q, X[:10], all_pairs=True), draws[..., :10]
    np.testing.assert_allclose(
        stated.mean, cdist(model.transform(Q), model.transform(X[:10]), "sqeuclidean"), 1e-5
    )
    assert np.abs((draws.mean(axis=0) - stated.mean) / stated.std).max() < 4.5 / np.sqrt(N_DRAWS) + slack(
        model
    )
    squares = ((draws - draws.mean(axis=0)) / stated.std) ** 2
    assert (
        np.abs(squares.mean(axis=0) - 1) < 4.5 * squares.std(axis=0) / np.sqrt(N_DRAWS) + slack(model)
    ).all()
    lower, upper = stated.interval(0.9)
    error = 4.5 * np.sqrt(0.05 / N_DRAWS) + SHAPE
    np.testing.assert_allclose([(draws < lower).mean(axis=0), (draws > upper).mean(axis=0)], 0.05, atol=error)


def test_prob_closer_is_the_share_of_draws(fitted):
    model, X, Q, draws = fitted
    first, second = model.kneighbors(Q, 4, return_distance=False)[:, [0, 3]].T
    stated, everyone = model.prob_closer(Q, X[first], X[second]), np.arange(len(Q))
    shares = (draws[:, everyone, first] < draws[:, everyone, second]).mean(axis=0)
    np.testing.assert_allclose(stated, shares, atol=4.5 * np.sqrt(0.25 / N_DRAWS) + SHAPE)
    np.testing.assert_allclose(model.prob_closer(Q, X[second], X[first]), 1 - stated, atol=1e-9)
    np.testing.assert_array_equal(model.prob_closer(Q, X[first], X[first]), 0.5)
    np.testing.assert_array_equal(model.prob_closer(Q, Q, X[first]), 1)


def test_neighbor_proba_is_the_share_of_draws(fitted):
    model, _, Q, draws = fitted
    stated, listed = model.neighbor_proba(Q, 3, n_candidates=30, n_draws=2000)
    among = np.take_along_axis(draws, listed[None], axis=2)
    shares = (among <= np.sort(among, axis=2)[..., 2:3]).mean(axis=0)
    np.testing.assert_allclose(stated, shares, atol=4.5 * np.sqrt(0.25 / 2000 + 0.25 / N_DRAWS) + SHAPE)


def test_maps_and_matrices_give_the_same_distances(fitted):
    model, X, Q, draws = fitted
    maps = model.sample_embedding(np.vstack([Q, X[:4]]), 1000)
    assert_alike(draws[:, range(4), range(4)], ((maps[:, :4] - maps[:, 4:]) ** 2).sum(axis=2))
    if model.kernel != "rbf":  # whose features are too many
        found = distances_under(model.posterior_.sample(1000, random_state=1), model, Q, X[:4])
        assert_alike(draws[:, range(4), range(4)], found)


@pytest.fixture(
    scope="module", params=["default", "components", "chains", pytest.param("judgements", marks=slow)]
)
def with_blanks(request):
    """As `fitted`, where the new rows have one to five blanks and some of the others have a few."""
    settings, (X, evidence) = (CASES | SLOW_CASES)[request.param]
    rng = np.random.default_rng(1)
    Q = pd.DataFrame(X[:4] + rng.normal(size=(4, 5))).mask(np.arange(5) < np.c_[[1, 2, 3, 5]])
    X = pd.DataFrame(X).mask(rng.random(X.shape) < 0.05)
    model = BLMNN(**settings).fit(X, **evidence)
    return model, X, Q, model.predict_distance(Q, X, all_pairs=True).sample(N_DRAWS, random_state=0)


def test_with_blanks_means_errors_and_intervals_are_the_draws(with_blanks):
    model, X, Q, draws = with_blanks
    stated = model.predict_distance(Q, X, all_pairs=True)
    assert np.abs((draws.mean(axis=0) - stated.mean) / stated.std).max() < 4.5 / np.sqrt(N_DRAWS)
    # The metric's doubt about the unknown part is approximate, and a gamma is only near the draws' shape.
    np.testing.assert_allclose(np.quantile(draws.std(axis=0) / stated.std, [0.05, 0.95]), 1, atol=0.25)
    lower, upper = stated.interval(0.9)
    np.testing.assert_allclose(((lower < draws) & (draws < upper)).mean(axis=(0, 2)), 0.9, atol=0.05)
    np.testing.assert_allclose(model.predict_distance(Q[1:2], X).std, stated.std[1])
    distances, found = model.kneighbors(Q, 3)
    np.testing.assert_allclose(distances**2, np.sort(stated.mean)[:, :3], 1e-5)
    np.testing.assert_array_equal(found, stated.mean.argsort()[:, :3])


def test_with_blanks_choices_are_the_shares_of_draws(with_blanks):
    model, X, Q, draws = with_blanks
    asked, first, second = np.random.default_rng(0).integers([4, 20, 20], size=(60, 3)).T + np.c_[[0, 0, 20]]
    stated = model.prob_closer(Q.iloc[asked], X.iloc[first], X.iloc[second])
    shares = (draws[:, asked, first] < draws[:, asked, second]).mean(axis=0)
    assert np.abs(stated - shares).mean() < 0.04 and np.abs(stated - shares).max() < 0.15
    np.testing.assert_allclose(
        model.prob_closer(Q.iloc[asked], X.iloc[second], X.iloc[first]), 1 - stated, atol=1e-9
    )

    stated, listed = model.neighbor_proba(Q, 3, n_candidates=10, n_draws=1000)
    shares = (np.take_along_axis(draws, listed[None], axis=2) <= np.sort(draws)[..., 2:3]).mean(axis=0)
    np.testing.assert_allclose(stated, shares, atol=4.5 * np.sqrt(0.25 / 1000 + 0.25 / N_DRAWS))
    np.testing.assert_array_equal(
        model.neighbor_proba(Q[2:3], 3, n_candidates=10, n_draws=1000)[0], stated[2:3]
    )


def test_with_blanks_maps_exports_and_files_give_the_same_draws(with_blanks, tmp_path):
    model, X, Q, draws = with_blanks
    maps, own = model.sample_embedding(pd.concat([Q, X[:4]]), 500), draws[:, range(4), range(4)]
    assert_alike(own, ((maps[:, :4] - maps[:, 4:]) ** 2).sum(axis=2))
    assert_alike(
        own, model.to_arviz(Q, X[:4], pointwise=False)["posterior"]["distance"].values.reshape(-1, 4)
    )
    model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(
        load(tmp_path / "model.npz").predict_distance(Q, X[:4]).std, model.predict_distance(Q, X[:4]).std
    )


@slow
def test_with_blanks_prob_chosen_is_the_mean_over_complete_rows():
    X, evidence = triplets()
    model, rng = BLMNN().fit(pd.DataFrame(X), **evidence), np.random.default_rng(0)
    A, B = pd.DataFrame(np.eye(5)[:2] * 2), pd.DataFrame(-np.eye(5)[:2])
    whole = pd.DataFrame(rng.multivariate_normal(X.mean(axis=0), np.cov(X.T), 1000))
    expected = [model.prob_chosen(whole, A[at : at + 1], B[at : at + 1]).mean() for at in range(2)]
    np.testing.assert_allclose(model.prob_chosen(whole[:1] * np.nan, A, B), expected, atol=0.1)


def distances_under(matrices, model, A, B):
    a, b = (model.encode(each) for each in (A, B))
    aa, ab, bb = (np.einsum("ni,sij,nj->sn", u, matrices, v) for u, v in ((a, a), (a, b), (b, b)))
    return 2 - 2 * ab / np.sqrt(aa * bb) if model.kernel == "angular" else aa - 2 * ab + bb


def test_arviz_gets_the_same_draws(fitted):
    model, X, Q, draws = fitted
    data = model.to_arviz(Q, X[:4], matrix=model.kernel != "rbf", pointwise=False)["posterior"]
    exported = data["distance"].values.reshape(-1, 4)
    assert_alike(draws[:, range(4), range(4)], exported, n_effective=len(exported) / 3)
    if model.kernel != "rbf":
        matrices = data["matrix"].values.reshape(len(exported), *data["matrix"].shape[2:])
        np.testing.assert_allclose(distances_under(matrices, model, Q, X[:4]), exported, rtol=1e-4, atol=1e-9)


def test_a_loaded_model_has_the_same_distribution(fitted, tmp_path):
    model, X, Q, draws = fitted
    model.save(tmp_path / "model.npz", rows=model.kernel == "rbf" or isinstance(model.inference, Paper))
    loaded = load(tmp_path / "model.npz")
    again = loaded.predict_distance(Q, X, all_pairs=True).sample(N_DRAWS, random_state=0)
    np.testing.assert_allclose(again, draws, rtol=1e-6)
    np.testing.assert_allclose(loaded.sample_embedding(Q, 3), model.sample_embedding(Q, 3), atol=1e-6)
    np.testing.assert_allclose(loaded.feature_relevance_, model.feature_relevance_, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.parametrize(("gap", "is_mixed"), [(0.0, True), (3.0, False)])
def test_calibrated_chains_mix_as_the_samplers_did(gap, is_mixed):
    import arviz as az

    def backend(problem, key):
        noise = np.random.default_rng(0).normal(size=(4, 500, 3)) + gap * np.arange(4)[:, None, None] * [
            1,
            -1,
            1,
        ]
        return Draws(np.array([1.0, 0, 1]) * (1 + problem.rows[0, 0] ** 2) + 0.01 * noise)

    X, y = blobs(150, 2, separation=1.5)
    data = BLMNN(backend).fit(X, y).to_arviz(X[:5], X[5:10])
    assert data["posterior"].attrs["calibrated"]
    assert (float(az.rhat(data)["distance"].max()) < 1.02) == is_mixed


@pytest.mark.parametrize("sd", [0.2, 0.3])
def test_indefinite_draws_keep_their_spread_when_they_are_made_metrics(sd):
    own, a = (
        DenseGaussian(np.eye(20), np.zeros((210, 0)), np.full(210, sd)),
        np.random.default_rng(0).normal(size=(200, 20)),
    )
    made = as_metrics(own, np.eye(20), None, np.ones(20), 0)
    assert made.are_metrics() and not own.as_draws(50, np.random.default_rng(0)).are_metrics()
    assert made.variance(a).mean() == pytest.approx(own.variance(a).mean(), rel=0.06)


def test_a_direction_without_room_leaves_the_others_about_as_sure_as_they_were():
    mean, sd = np.diag([1.0, 0.01, -0.1]), pack(np.diag([0.05, 0.3, 0.3])) + 0.01
    own = DenseGaussian(mean, np.zeros((6, 0)), sd)
    made = as_metrics(own, tapered_factor(mean), None, np.ones(3), 0)
    assert 0.9 < (made.variance(np.eye(3)[:1]) / own.variance(np.eye(3)[:1]))[0] ** 0.5 < 1.4


@pytest.mark.parametrize(("weakest", "warns"), [(-0.01, True), (0.02, True), (0.2, False)])
def test_a_fit_says_when_metrics_cannot_vary_as_its_posterior_does(weakest, warns):
    own = DenseGaussian(np.diag([1.0, weakest]), np.zeros((3, 0)), np.full(3, 0.1))
    X, evidence = triplets(2)
    with pytest.warns(UserWarning, match="too narrow") if warns else nullcontext():
        model = BLMNN(lambda problem, key: own).fit(X, **evidence)
    assert any("too narrow" in text for text in model.diagnose().problems) == warns
    axis = np.eye(2)[1:]
    assert (model._result().reported.variance(axis)[0] < own.variance(axis)[0] / 4) == warns
