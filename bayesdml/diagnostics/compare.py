"""Several backends on one problem, in one table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdml._types import Features
from bayesdml.diagnostics.answers import check_answers
from bayesdml.diagnostics.splits import Split
from bayesdml.diagnostics.stopwatch import stopwatch
from bayesdml.diagnostics.verdict import judge
from bayesdml.fitting import stages
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.base import Solver
from bayesdml.inference.chains import mixing, mixing_problems
from bayesdml.inference.registry import backend_class
from bayesdml.queries.distances import DistanceDistribution, Predictive

Record = dict[str, float | str | bool]

_FIGURES = ["r_hat", "ess", "divergences", "pareto_k"]
_COLUMNS = [
    *("seconds", "accuracy", "mean_error", "width_ratio", *_FIGURES, "problems"),
    *("compile_seconds", "run_seconds", "ess_per_second", "log_loss", "model", "other_model"),
]
_BEST_REFERENCES = ("nuts", "gibbs", "svi", "laplace")
_PLOTTED_PAIRS = 20  # more do not fit in a figure


def compare_backends(
    settings: Settings,
    split: Split,
    named: dict[str, Solver],
    reference: str | None,
    n_pairs: int,
    seeds: range,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, dict[tuple[str, int], Fit]]:
    """Return the table that `compare_inference` documents, and the fits, both by backend and run."""
    shared = stages.prepare(settings, split.X, split.evidence, seeds[0], split.groups)
    pairs = split.pairs(shared.mapped.space.embed, n_pairs, rng)
    records: dict[tuple[str, int], Record] = {}
    results: dict[tuple[str, int], Fit] = {}
    for name, backend in named.items():
        for run, seed in enumerate(seeds):
            try:
                with stopwatch() as times:
                    fit = stages.finish(replace(settings, inference=backend), replace(shared, seed=seed))
                records[name, run] = _record(fit, times, pairs) | split.score(fit)
                results[name, run] = fit
            except (ValueError, FloatingPointError, MemoryError) as error:
                records[name, run] = {"problems": str(error)}
    return _tabulate(records, results, pairs, reference or _best_reference(named, results)), results


def _record(fit: Fit, times: dict[str, float], pairs: tuple[Features, Features]) -> Record:
    verdict = judge(fit.problem, fit.posterior, False, fit.seed)
    figures = {name: value for name, value in verdict.diagnostics.items() if name in _FIGURES}
    problems = [*verdict.problems, *(each.message for each in check_answers(fit) if each.is_problem)]
    if (chains := fit.posterior.chains()) is not None and chains.shape[1] >= 4:
        a = Predictive(fit).uncertain_part(_differences(fit, pairs))
        if len(a := a[a.any(axis=1)]):  # a repeated row is always at distance 0
            (r_hat, ess), own = mixing(chains.distances(a)), (figures["r_hat"], figures["ess"])
            figures["r_hat"], figures["ess"] = max(r_hat, own[0]), min(ess, own[1])
            if not mixing_problems(*own, ""):  # these are more distances than the backend watched
                problems += mixing_problems(figures["r_hat"], figures["ess"], "Run them for longer.")
    figures["ess_per_second"] = figures.get("ess", np.nan) / times["run_seconds"]
    return {**figures, **times, "model": str(fit.problem.model), "problems": " ".join(problems)}


def _differences(fit: Fit, pairs: tuple[Features, Features]) -> np.ndarray:
    return np.concatenate([block for _, block in fit.space.differences(*pairs)])


def _best_reference(named: dict[str, Solver], results: dict[tuple[str, int], Fit]) -> str | None:
    uncertain = [name for (name, run), fit in results.items() if run == 0 and fit.posterior.has_spread]
    # A backend that "auto" gave the hinge is no yardstick for those that ran the user's model.
    general = [name for name in uncertain if not results[name, 0].problem.model.is_conjugate] or uncertain
    best = [name for kind in _BEST_REFERENCES for name in general if type(named[name]) is backend_class(kind)]
    return next(iter(best + general), None)


def _tabulate(
    records: dict[tuple[str, int], Record],
    results: dict[tuple[str, int], Fit],
    pairs: tuple[Features, Features],
    reference: str | None,
) -> pd.DataFrame:
    yardstick, truth = results.get((reference or "", 0)), None
    if yardstick is not None and yardstick.posterior.has_spread:
        truth = DistanceDistribution(Predictive(yardstick), *pairs)
    if reference is not None and (truth is None or not truth.std.any()):
        advice = "As the reference it gave no spread, so mean_error and width_ratio are empty; name another."
        truth, records[reference, 0]["problems"] = (
            None,
            f"{records[reference, 0]['problems']} {advice}".strip(),
        )
    plotted: dict[str, list[list[float]]] = {}
    for (name, run), fit in results.items():
        record, predictive = records[name, run], Predictive(fit)
        mean = lower = upper = predictive.centre(_differences(fit, pairs))
        std: np.ndarray = np.full(len(mean), np.nan)
        if fit.posterior.has_spread:
            distances = DistanceDistribution(predictive, *pairs)
            std, (lower, upper) = distances.std, distances.interval(0.9)
        # Lists, because pandas compares and serialises attrs.
        plotted.setdefault(name, np.array([mean, lower, upper])[:, :_PLOTTED_PAIRS].tolist())
        if yardstick is not None:
            same_mean = np.array_equal(fit.problem.prior_mean, yardstick.problem.prior_mean)
            record["other_model"] = not same_mean or record["model"] != str(yardstick.problem.model)
        if truth is not None:
            spread = truth.std > 0
            record["mean_error"] = np.median(np.abs(mean - truth.mean)[spread] / truth.std[spread])
            record["width_ratio"] = np.median(std[spread] / truth.std[spread])
    index = pd.MultiIndex.from_tuples(list(records), names=["backend", "seed"])
    table = pd.DataFrame(list(records.values()), index, _COLUMNS)
    table.attrs.update(reference=reference, distances=plotted)
    return table
