"""A short verdict on a fit, from the diagnostics that mean something for its kind of posterior."""

from dataclasses import dataclass

import numpy as np

from bayesdml.features.scaling import is_clear_gain
from bayesdml.fitting.benefit import held_out_scores
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.chains import mixing, mixing_problems, watched_values
from bayesdml.inference.pareto import MOST_PARETO_K, pareto_k
from bayesdml.inference.problem import Problem
from bayesdml.numerics.symmetric import quadratic_form, tapered_factor
from bayesdml.numerics.trials import some_differences
from bayesdml.posterior.base import Posterior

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
        the share of draws with a negative eigenvalue. "held_out_learned" and "held_out_plain" score held-out
        retrieval from 0 to 1, under a refit and under the plain distance on the scaled columns.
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
    parts = run, _tapering(fit), _benefit(fit)
    problems = [each.message for each in fit.findings if each.is_problem]
    notes = [each.message for each in fit.findings if not each.is_problem]
    return Verdict(
        {name: value for part in parts for name, value in part.diagnostics.items()},
        tuple(dict.fromkeys(problems + [text for part in parts for text in part.problems])),
        (*notes, *(text for part in parts for text in part.notes)),
    )


def _benefit(fit: Fit) -> Verdict:
    """A refit that is known to be cheap and free of side effects says whether learning helped."""
    is_cheap = isinstance(fit.settings, Settings) and not fit.settings.backend.is_random(fit.problem.model)
    if not is_cheap or (scores := held_out_scores(fit)) is None:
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
    can_score = problem.path.is_matrix and problem.n_dims <= _MOST_PARETO_DIMS and len(problem.rows)
    if not can_score or (scored := q.scored_draws(_DRAWS, rng)) is None:
        return {}
    from bayesdml.inference.latent import log_density  # it loads NumPyro

    return {"pareto_k": pareto_k(log_density(problem, scored[0]) - scored[1])}


def _tapering(fit: Fit) -> Verdict:
    """Queries centre on the mean with its negative eigenvalues zeroed. Say how far that moves a distance."""
    problem, own, spread = fit.problem, fit.posterior, fit.calibrated or fit.posterior
    if not own.has_spread or problem.model.fast_path == "choices":  # whose mean is a square
        return Verdict({}, (), ())
    if not len(edges := some_differences(problem.rows, problem.triplets, _TAPER_TRIPLETS)):
        return Verdict({}, (), ())
    root = tapered_factor(own.mean)
    moved = quadratic_form(edges, root.T @ root - own.mean)
    variance = spread.variance(np.pad(edges, ((0, 0), (0, len(spread.mean) - problem.n_dims))))
    shift = float(np.quantile(np.abs(moved) / np.sqrt(np.maximum(variance, 1e-200)), 0.9).round(6))
    n_draws = max(1, min(_TAPER_DRAWS, 2**22 // own.mean.size))
    values = np.linalg.eigvalsh(own.sample(n_draws, np.random.default_rng(fit.seed)))
    # Rounding leaves a matrix of low rank with tiny eigenvalues of either sign.
    indefinite = float(np.mean(values[:, 0] < -1e-5 * np.abs(values).max(axis=1)))
    figures = {"taper_shift": shift, "indefinite": indefinite}
    if shift <= _MOST_TAPER_SHIFT:
        return Verdict(figures, (), ())
    finding = (
        f"Tapering matters here: {indefinite:.0%} of the posterior is indefinite, and zeroing the mean's "
        f"negative eigenvalues moves one distance in ten by {shift:.1f} standard deviations or more"
    )
    remedy = "prior='low_rank' is positive semi-definite by construction."
    if fit.calibrated is not None:
        return Verdict(figures, (), (f"{finding}. The calibrated error bars allow for it. {remedy}",))
    return Verdict(figures, (f"{finding}, so the intervals are not the posterior's. {remedy}",), ())
