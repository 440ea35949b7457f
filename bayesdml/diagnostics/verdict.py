"""A short verdict on a fit, from the diagnostics that mean something for its posterior and evidence."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from scipy.stats import skew
from sklearn.preprocessing import KernelCenterer

from bayesdml._findings import Finding, UnavailableError
from bayesdml.features.scaling import is_clear_gain
from bayesdml.fitting.held_out import held_out_scores
from bayesdml.fitting.plan import are_equidistant
from bayesdml.fitting.result import Fit
from bayesdml.inference.convergence import MOST_PARETO_K, mixing, mixing_problems, pareto_k, watched_values
from bayesdml.inference.problem import Problem
from bayesdml.numerics.comparisons import Trials, some_differences
from bayesdml.numerics.devices import serial_blas
from bayesdml.numerics.symmetric import quadratic_form, tapered_factor
from bayesdml.posterior.base import Posterior
from bayesdml.posterior.metrics import is_cramped
from bayesdml.queries.answers import has_answers, thinned, under_draws

_DRAWS = 4000  # Pareto k is then good to about 0.1
# Beyond this the weights are degenerate however good the fit, so k would cost much and tell nothing.
_MOST_PARETO_DIMS = 32
_TAPER_TRIPLETS, _TAPER_DRAWS = 250, 200  # each figure is then good to a few percent
# In standard deviations. A 90% interval that is moved this far covers 87%.
_MOST_TAPER_SHIFT = 0.5
_NEGLIGIBLE_LOSS = 0.01  # the refit has three quarters of the evidence, and so is a little worse than the fit


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `BLMNN.diagnose` found. Print it, or read its parts.

    Attributes
    ----------
    diagnostics : named figures, such as "r_hat", "ess", "divergences" and "pareto_k". "taper_shift" is
        how many standard deviations tapering moves a distance by, at the upper decile, and "indefinite" is
        the share of the backend's own draws with a negative eigenvalue. "held_out_learned" and
        "held_out_plain" score held-out retrieval from 0 to 1, under a refit and under the plain distance.
        "held_out_gain" is the nats by which a wide metric predicts held-out choices better than guessing,
        and "spread_error" and "scale_error" are the standard errors of the logs of what those chose.
    problems : reasons not to trust the fit, each with its remedy
    notes : what else to know when reading its error bars
    """

    diagnostics: dict[str, float]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        figures = ", ".join(
            f"{name} {value:.{0 if abs(value) >= 100 or value % 1 == 0 else 3}f}"
            for name, value in self.diagnostics.items()
        )
        lines = ["No problem found." if self.ok else "Do not rely on this fit.", figures]
        lines += [f"Problem: {text}" for text in self.problems] + [f"Note: {text}" for text in self.notes]
        return "\n".join(filter(None, lines))


def diagnose(fit: Fit) -> Verdict:
    """Judge the backend's run, and add what the other stages found."""
    run = judge(fit.problem, fit.posterior, fit.calibrated is not None, fit.seed)
    with serial_blas(fit.problem.rows):
        parts = run, _tapering(fit), _benefit(fit)
    problems = [each.message for each in (*fit.findings, *check_room(fit)) if each.is_problem]
    notes = [each.message for each in fit.findings if not each.is_problem]
    return Verdict(
        {name: value for part in parts for name, value in part.diagnostics.items()},
        tuple(dict.fromkeys(problems + [text for part in parts for text in part.problems])),
        (*notes, *(text for part in parts for text in part.notes)),
    )


def _benefit(fit: Fit) -> Verdict:
    """A refit that is known to be cheap and free of side effects says whether learning helped."""
    if fit.settings.runs_jax(fit.problem.model) or (scores := held_out_scores(fit)) is None:
        return Verdict({}, (), ())
    (learned, plain), losses = scores.mean(axis=1), scores[1] - 1.0 * scores[0]
    figures = {"held_out_learned": float(learned), "held_out_plain": float(plain)}
    if not is_clear_gain(losses - _NEGLIGIBLE_LOSS):
        return Verdict(figures, (), ())
    message = (
        f"The learned metric retrieves held-out rows worse than the plain distance does: {learned:.1%} "
        f"against {plain:.1%}. Keep the plain distance, or check the evidence, and leave the prior and "
        "n_components unset."
    )
    return Verdict(figures, (message,), ())


def judge(problem: Problem, posterior: Posterior, calibrated: bool, seed: int) -> Verdict:
    figures, problems, notes = dict(posterior.report.diagnostics), list(posterior.report.problems), []
    if posterior.caveat:
        notes.append(posterior.caveat)
    elif (chains := posterior.chains()) is not None:
        if "r_hat" not in figures and chains.shape[1] >= 4:
            figures["r_hat"], figures["ess"] = mixing(watched_values(problem, chains))
            problems += mixing_problems(figures["r_hat"], figures["ess"], "Run them for longer.")
        if chains.shape[0] == 1:
            notes.append("With one chain, R-hat compares only its two halves. Run several for a real check.")
    else:
        figures |= _pareto_k(problem, posterior, np.random.default_rng(seed))
        if "pareto_k" not in figures:
            notes.append("Pareto k is not available for this posterior, so its spread is unchecked.")
        # A backend that reports an ESS has reweighted its draws, and judged the weights itself.
        elif figures["pareto_k"] > MOST_PARETO_K and "ess" not in figures:
            finding = f"Pareto k is above {MOST_PARETO_K}, so the approximation is not the exact posterior"
            if calibrated:
                notes.append(f"{finding}. The calibrated error bars do not depend on its spread.")
            else:
                problems.append(f"{finding}. Use inference='nuts', or with labels set calibrate=True.")
    if calibrated:
        notes.append("Error bars are calibrated by refits; the figures describe the backend's own run.")
    elif posterior.has_spread:
        notes.append("Error bars are the backend's own, and not calibrated against other training sets.")
    return Verdict(figures, tuple(problems), tuple(notes))


def _pareto_k(problem: Problem, q: Posterior, rng: np.random.Generator) -> dict[str, float]:
    """Use the approximation as an importance proposal for the exact posterior (Yao et al. 2018)."""
    can_score = problem.model.is_conjugate and problem.n_dims <= _MOST_PARETO_DIMS and len(problem.rows)
    if not can_score or (scored := q.scored_draws(_DRAWS, rng)) is None:
        return {}
    from bayesdml.inference.latent import log_density

    return {"pareto_k": pareto_k(log_density(problem, scored[0]) - scored[1])}


def _tapering(fit: Fit) -> Verdict:
    """Queries centre on the mean with its negative eigenvalues zeroed. Say how far that moves a distance."""
    problem, own, spread = fit.problem, fit.posterior, fit.calibrated or fit.posterior
    may_taper = own.has_spread and problem.model.may_be_indefinite
    if not may_taper or not len(edges := some_differences(problem.rows, problem.triplets, _TAPER_TRIPLETS)):
        return Verdict({}, (), ())
    root = tapered_factor(own.mean)
    moved = quadratic_form(edges, root.T @ root - own.mean)
    variance = spread.variance(np.pad(edges, ((0, 0), (0, len(spread.mean) - problem.n_dims))))
    shift = float(np.quantile(np.abs(moved) / np.sqrt(np.maximum(variance, 1e-200)), 0.9).round(6))
    n_draws = max(1, min(_TAPER_DRAWS, 2**20 // own.mean.size))
    values = np.linalg.eigvalsh(own.sample(n_draws, np.random.default_rng(fit.seed)))
    # Rounding leaves a matrix of low rank with tiny eigenvalues of either sign.
    indefinite = float(np.mean(values[:, 0] < -1e-5 * np.abs(values).max(axis=1)))
    figures = {"taper_shift": shift, "indefinite": indefinite}
    if shift <= _MOST_TAPER_SHIFT:
        return Verdict(figures, (), ())
    finding = (
        f"Tapering matters here: {indefinite:.0%} of the backend's draws are indefinite, and zeroing the "
        f"mean's negative eigenvalues moves one distance in ten by {shift:.1f} standard deviations or more"
    )
    remedy = "prior='low_rank' is positive semi-definite by construction."
    if fit.calibrated is not None:
        return Verdict(figures, (), (f"{finding}. The calibrated error bars allow for it. {remedy}",))
    return Verdict(figures, (f"{finding}, so the intervals are not the posterior's. {remedy}",), ())


def check_room(fit: Fit) -> tuple[Finding, ...]:
    """A direction that tapering zeroes is zero in every draw, however unsure the posterior is of it."""
    is_own = fit.calibrated is None and fit.pending is None and fit.problem.model.may_be_indefinite
    if not (is_own and is_cramped(fit.posterior, fit.factor, fit.kept, fit.axis_variances)):
        return ()
    message = (
        "Error bars are too narrow for some pairs: the posterior leaves it open whether some directions "
        "count negatively, and metrics around its tapered mean cannot vary as much. Use prior='low_rank' "
        "with inference='laplace', or with labels set calibrate=True."
    )
    return (Finding("problem", message),)


_TRIALS, _ANSWER_DRAWS = 4000, 100  # a gain of 0.005 nats an answer then shows
_LEAST_ERRORS = 2.0  # standard errors, by which the metric must beat having none
_ENOUGH_ANSWERS = 100  # fewer may well be sound and show nothing yet
# A few items, such as the corners of a square, may truly spread evenly over most of their directions.
_FEWEST_ITEMS, _LEAST_SKEW = 8, -0.3
_ORDER = (
    "Check their order: (anchor, closer, farther), the odd item last, the most alike option first, and "
    "higher ratings for more alike."
)


def check_answers(fit: Fit) -> tuple[Finding, ...]:
    if (gain := fit.posterior.report.diagnostics.get("held_out_gain")) is not None:
        error = 1.0  # it is a log Bayes factor
    elif not has_answers(fit) or fit.problem.model.fast_path == "choices":
        return ()
    else:
        try:
            gain, error = _gain_over_no_metric(fit)
        except UnavailableError:  # the user's backend left out some of the likelihood's sites
            return ()
    if not gain > _LEAST_ERRORS * error:
        message = (
            "The metric predicts the judgements no better than equal distances do, so it is little more than "
            f"its prior. They may be too few, random, reversed, or about what X does not hold. {_ORDER}"
        )
        is_enough = fit.problem.triplets.weights.sum() >= _ENOUGH_ANSWERS
        return (Finding("problem" if is_enough else "note", message),)
    rows = fit.problem.rows
    # Without features, reversed answers fit a metric too: a simplex that is flattened along the true map.
    is_featureless = len(rows) >= _FEWEST_ITEMS and are_equidistant(rows)
    if is_featureless and _skew_of_likeness(fit.problem.trials, len(rows)) < _LEAST_SKEW:
        message = "The items spread evenly over all but a few directions, as reversed judgements make them."
        return (Finding("problem", f"{message} {_ORDER}"),)
    return ()


def _skew_of_likeness(trials: Trials, n_items: int) -> float:
    """Return the skew of the answers' own spectrum, as in classical scaling, which no prior has bent.

    A map of a few dimensions gives a few large eigenvalues, and reversing the answers negates them.
    """
    answers, n_pairs = trials.answers[:, :1], trials.pairs.shape[1]
    alike = answers - answers.mean() if n_pairs == 1 else (np.arange(n_pairs) == answers) - 1 / n_pairs
    likeness = np.zeros((n_items, n_items))
    np.add.at(likeness, (trials.pairs[..., 0], trials.pairs[..., 1]), alike * trials.weights[:, None])
    np.fill_diagonal(likeness, 0)
    return float(skew(np.linalg.eigvalsh(KernelCenterer().fit_transform(likeness + likeness.T))))


def _gain_over_no_metric(fit: Fit) -> tuple[float, float]:
    """Return the mean gain in leave-one-out log probability over equal distances, and its standard error."""
    trials, likelihood = fit.problem.trials, fit.problem.model.likelihood
    if likelihood.ignores_order:
        trials = trials.take(np.random.default_rng(fit.seed).permutation(len(trials.weights))[:_TRIALS])
    draws = thinned(fit.posterior.as_draws(_ANSWER_DRAWS, np.random.default_rng(fit.seed)), _ANSWER_DRAWS)
    values = np.empty((2, math.prod(draws.shape), len(trials.weights)))
    for block, (distances, seen, sites) in under_draws(draws, fit.problem.rows, trials):
        level = np.broadcast_to(distances.mean(axis=(1, 2), keepdims=True), distances.shape)
        values[:, block] = [likelihood.under_draws(each, seen, sites) for each in (distances, level)]
    if "r_hat" in fit.posterior.report.diagnostics:
        gains = -np.subtract(*logsumexp(-values, axis=1))
    else:  # those importance weights need exact draws, and WAIC does not
        gains = np.subtract(*(2 * values.mean(axis=1) - logsumexp(values, axis=1)))
    count = max(trials.weights.sum(dtype=float), 1e-30)
    gain = trials.weights @ gains / count
    return float(gain), float(np.sqrt(trials.weights @ (gains - gain) ** 2) / count)
