"""The likelihood of a continuous target and its fast pass, against a literal transcription."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats
from scipy.special import softmax

from bayesdml.inference.choice_pass import Scalars
from bayesdml.inference.hinge import curvature_blocks
from bayesdml.inference.regression_pass import RegressionPass
from bayesdml.models.likelihoods import KernelRegression
from bayesdml.models.model import Model
from bayesdml.models.registry import resolve_prior
from bayesdml.numerics.comparisons import Outcomes
from bayesdml.numerics.symmetric import quadratic_form

_RNG = np.random.default_rng(0)
ROWS, SCALARS = _RNG.normal(size=(24, 4)), Scalars(1.7, 0.0, 2.5)
MATRIX = np.cov(_RNG.normal(size=(4, 9))) / 2
_WEIGHTS = _RNG.uniform(0.5, 2, (2, 12)) * (np.arange(24).reshape(2, 12) < 23)  # the last is padding
OUTCOMES = Outcomes(
    _RNG.permutation(24).reshape(2, 12), _RNG.integers(7, size=(2, 12)), _RNG.normal(size=(2, 12)), _WEIGHTS
)


def literal_loss(matrix, scalars, is_angular):
    rows, total = ROWS / np.sqrt(quadratic_form(ROWS, matrix))[:, None] if is_angular else ROWS, 0.0
    for anchors, units, values, weights in zip(*OUTCOMES, strict=True):
        for anchor, unit, value, weight in zip(anchors, units, values, weights, strict=True):
            others = (units != unit) & (weights > 0)
            shares = softmax(-scalars.scale * quadratic_form(rows[anchors[others]] - rows[anchor], matrix))
            total += weight * stats.t.logpdf(value, 4, shares @ values[others], scalars.threshold**-0.5)
    return -total


@pytest.mark.parametrize("is_angular", [False, True])
def test_the_fast_pass_has_the_literal_loss_and_its_gradients(is_angular):
    loss, of_matrix, of_scalars = RegressionPass(ROWS, OUTCOMES, is_angular).loss(MATRIX, SCALARS)
    turn, step = np.cov(ROWS.T) - np.eye(4), 1e-6

    def slope(along_matrix, along_scalars):
        up, down = (
            literal_loss(MATRIX + move * along_matrix, Scalars(*SCALARS + move * along_scalars), is_angular)
            for move in (step, -step)
        )
        return (up - down) / (2 * step)

    constant = _WEIGHTS.sum() * stats.t.logpdf(0, 4)
    assert loss - constant == pytest.approx(literal_loss(MATRIX, SCALARS, is_angular), rel=1e-5)
    assert np.sum(of_matrix * turn) == pytest.approx(slope(turn, np.zeros(3)), rel=2e-3)
    assert of_scalars == pytest.approx([slope(0, each) for each in np.eye(3)], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("is_angular", [False, True])
def test_the_numpyro_model_has_the_literal_likelihood(is_angular):
    model = Model(resolve_prior(lambda n_dims: MATRIX), KernelRegression(), is_angular=is_angular)
    with jax.enable_x64(True), handlers.trace() as trace, handlers.substitute(data={"precision": 2.5}):
        model(ROWS, jax.tree.map(jax.numpy.asarray, OUTCOMES), MATRIX, 1.0)
        found = -float(trace["target"]["fn"].log_factor.sum())
    scalars = SCALARS._replace(scale=quadratic_form(ROWS, MATRIX).mean() if is_angular else 1.0)
    assert found == pytest.approx(literal_loss(MATRIX, scalars, is_angular), rel=1e-6)


def test_the_sampled_curvature_has_the_size_of_the_fisher_information():
    rng, everyone = np.random.default_rng(1), np.arange(400)[None]
    rows = rng.normal(size=(400, 6))
    values = rows[:, 0] + rng.normal(size=400) / 2
    outcomes = Outcomes(everyone, everyone, values[None], np.ones((1, 400)))
    contrasts = RegressionPass(rows, outcomes, False).contrasts(
        np.eye(6), Scalars(1.0, 0.0, 4.0), 400, np.eye(6)
    )

    offsets = rows[:, None] - rows
    shares = softmax(-(offsets**2).sum(axis=2) - 1e9 * np.eye(400), axis=1)
    gradients = np.einsum("ij,ijk,ijl->ikl", shares * ((shares @ values)[:, None] - values), offsets, offsets)
    exact, is_off = 2 * 4.0 * 5 / 7 * (gradients**2).sum(axis=0), ~np.eye(6, dtype=bool)
    assert 0.7 < curvature_blocks(contrasts, 6)[0][is_off].sum() / exact[is_off].sum() < 1.4
