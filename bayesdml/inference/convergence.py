"""Whether draws can be trusted: the mixing of chains, and Pareto k for importance weights."""

import numpy as np
from scipy.special import softmax

from bayesdml.inference.problem import Problem
from bayesdml.numerics.comparisons import some_differences
from bayesdml.posterior.base import Draws, Report
from bayesdml.posterior.metrics import normal_scores

# Below these a mean is off by over a tenth of a standard deviation, or the chains visibly disagree.
MOST_R_HAT, LEAST_ESS = 1.05, 100
# Chains start this many approximate standard deviations apart, so that R-hat can see a failure to mix.
DISPERSION = 2.0
_WATCHED = 25  # distances, and entries of a site: the worst of many more would fail by chance alone
# The matrix then has 1,275 entries: too many to whiten densely, or to judge a run by the worst of.
_MOST_NARROW_DIMS = 50


def is_wide(problem: Problem) -> bool:
    return problem.n_dims > _MOST_NARROW_DIMS


def watched_values(problem: Problem, draws: Draws) -> np.ndarray:
    """Return what must have mixed, (chain, draw, n): the matrix's entries, or some compared distances,
    and every hyperparameter.

    A factor or a horseshoe gives entries that the evidence says nothing about, and that no query reads.
    """
    differences = some_differences(problem.rows, problem.triplets, _WATCHED)
    has_few_entries = problem.model.is_conjugate and not is_wide(problem)
    metric = draws.packed if has_few_entries or not len(differences) else draws.distances(differences)
    sites = [site.reshape(*draws.shape, -1) for site in (draws.hyperparameters or {}).values()]
    others = (site[..., np.ptp(site, axis=(0, 1)) > 0][..., :_WATCHED] for site in sites)
    return np.concatenate([metric, *others], axis=2)


def mixing(values: np.ndarray) -> tuple[float, float]:
    """Return the largest R-hat and the smallest bulk ESS of values (chain, draw, n).

    Both are on split, rank-normalised chains, and R-hat is also on folded ones (Vehtari et al. 2021).
    """
    # NumPyro is slow to load, and a verdict on another kind of posterior does not need it.
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    if not np.ptp(values, axis=1).all():
        return np.inf, 0.0  # a chain never moved
    scores, half = normal_scores(values), values.shape[1] // 2
    folded = normal_scores(np.abs(values - np.median(values, axis=(0, 1))))
    r_hat = np.fmax(split_gelman_rubin(scores), split_gelman_rubin(folded))
    ess = effective_sample_size(np.concatenate([scores[:, :half], scores[:, -half:]]))
    # Antithetic chains can push the estimate through infinity, so it is capped, as Stan's is.
    count = values.shape[0] * values.shape[1]
    return float(r_hat.max()), float(1 / max((1 / ess).max(), 1 / (count * np.log10(count))))


def chain_report(
    values: np.ndarray, stats: dict[str, np.ndarray], remedy: str, divergence_remedy: str = ""
) -> Report:
    """Judge chains by the worst of their values (chain, draw, n). `stats` holds at least "lp"."""
    r_hat, ess = mixing(values)
    diagnostics, problems = {"r_hat": r_hat, "ess": ess}, mixing_problems(r_hat, ess, remedy)
    if "diverging" in stats:
        diagnostics["divergences"] = float(stats["diverging"].sum())
    if count := diagnostics.get("divergences"):
        problems += (
            f"{count:.0f} of {stats['diverging'].size} draws diverged, so the chains may miss part of the "
            f"posterior. {divergence_remedy}",
        )
    return Report(
        n_iter=values.shape[1],
        trace=stats["lp"].mean(axis=0),
        trace_name="log posterior, mean over chains",
        diagnostics=diagnostics,
        sample_stats=stats,
        problems=problems,
    )


def mixing_problems(r_hat: float, ess: float, remedy: str) -> tuple[str, ...]:
    if r_hat <= MOST_R_HAT and ess >= LEAST_ESS:
        return ()
    return (
        f"The chains have not mixed: R-hat is {r_hat:.3f} (at most {MOST_R_HAT} is needed) and the effective "
        f"sample size is {ess:.0f} (at least {LEAST_ESS}). {remedy}",
    )


# Above this, importance weights have so heavy a tail that no practical number of draws is enough.
MOST_PARETO_K = 0.7


def pareto_k(log_weights: np.ndarray) -> float:
    """Return the shape of a generalised Pareto fit to the largest of the weights (n,), given as logarithms.

    The tail's length and the shrinkage towards 0.5 are those of Pareto smoothed importance sampling, and the
    estimator is Zhang and Stephens's. Infinity means that a handful of draws dwarf all the others.
    """
    if not np.isfinite(log_weights.max()):
        return np.inf
    n_tail = int(np.ceil(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights)))))
    top = np.sort(log_weights)[-n_tail - 1 :] - log_weights.max()
    if top[0] > -1e-6:
        return 0.0  # the largest weights are all equal
    excess = np.exp(top[1:]) - np.exp(top[0])
    excess = excess[excess > 1e-200]
    if len(excess) < max(5, n_tail // 2):
        return np.inf
    n, n_grid = len(excess), 30 + int(np.sqrt(len(excess)))
    quartile = excess[int(n / 4 + 0.5) - 1]
    grid = 1 / excess[-1] + (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    best = softmax(n * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float((np.log1p(-best * excess).sum() + 5) / (n + 10))
