"""Several backends on one problem, timed and scored on held-out evidence, in one table."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd
from scipy.stats import mode

from bayesdml._types import Features
from bayesdml.diagnostics.verdict import check_answers, check_room, judge
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.numbers import NEIGHBOURS
from bayesdml.features.incomplete import GaussianRows
from bayesdml.fitting import stages
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.base import Solver
from bayesdml.inference.convergence import mixing, mixing_problems
from bayesdml.inference.registry import BACKENDS
from bayesdml.numerics import neighbours, splits
from bayesdml.numerics.comparisons import Trials
from bayesdml.queries.answers import log_chances
from bayesdml.queries.distances import DistanceDistribution, Predictive
from bayesdml.queries.search import Search


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Yield a dict that afterwards holds "seconds", and its parts "compile_seconds" and "run_seconds"."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **details: str | int) -> None:
        if "/compile/" in event and not times:
            spans.append((start_time, end_time))

    times: dict[str, float] = {}
    jax.monitoring.register_event_time_span_listener(listen)
    began = time.time()
    try:
        yield times
    finally:
        times["seconds"] = time.time() - began
        # JAX 0.8 cannot drop a listener, so there it stays, idle.
        getattr(jax.monitoring, "unregister_event_time_span_listener", id)(listen)
    compiling, reached = 0.0, began
    for start, end in sorted(spans):  # tracing nests, so they overlap
        compiling += max(end - max(start, reached), 0)
        reached = max(reached, end)
    times.update(compile_seconds=compiling, run_seconds=times["seconds"] - compiling)


_VOTERS = 3  # as in the BLMNN paper
_SOFT_VOTERS, _VOTE_DRAWS = 10, 200  # three would give probabilities in steps of a third
_SUREST = 1e-3  # a few thousand draws cannot tell a smaller probability from 0


@dataclass(frozen=True, eq=False)
class Split:
    """What to fit on, the rows whose distances are compared, and a fit's figures on each held-out case."""

    X: Features
    evidence: Evidence
    queries: Features
    score: Callable[[Fit], dict[str, np.ndarray]]
    weights: np.ndarray
    groups: np.ndarray | None = None

    def pairs(
        self, embed: Callable[[Features], np.ndarray], n: int, rng: np.random.Generator
    ) -> tuple[Features, Features]:
        """Pair the queries with their nearest other and with random training rows in turn."""
        first = np.resize(rng.permutation(self.queries.shape[0]), n)
        second = rng.integers(self.X.shape[0], size=n)
        skipped = int(self.queries is self.X)
        found = neighbours.nearest_to(embed(self.queries[first[::2]]), embed(self.X), 1 + skipped)[1]
        second[::2] = found[:, skipped]
        return self.queries[first], self.X[second]


def _some_rows(codes: np.ndarray, units: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    is_held = splits.held_out(units, share, rng, codes)
    for code in range(codes.max() + 1):
        while np.count_nonzero(~is_held & (codes == code)) < 2 and (rows := is_held & (codes == code)).any():
            is_held &= units != units[rows.argmax()]
    return is_held & np.isin(units, units[codes >= 0])


def split_evidence(
    X: Features, evidence: Evidence, groups: np.ndarray | None, share: float, rng: np.random.Generator
) -> Split:
    """Hold out trials, which share their rows, or else rows.

    Every class keeps two rows to form triplets with. Unlabelled rows train, unless their group is out.
    """
    if (parts := evidence.split_trials(share, rng)) is not None:
        rest, trials = parts
        return Split(X, rest, X, lambda fit: _scores(fit, fit.space.embed(X), trials), trials.weights, groups)
    if (codes := evidence.classes_of_rows()) is None:
        raise ValueError(f"compare_inference cannot score {evidence.noun} alone. Give dissimilar pairs too.")
    held_out = _some_rows(codes, np.arange(len(codes)) if groups is None else groups, share, rng)
    if not held_out.any() and groups is not None:
        raise ValueError("No group can be held out without emptying a class. Use smaller groups, or none.")
    if not held_out.any():
        raise ValueError(f"test_size={share} holds out no row of these small classes. Raise it, or add rows.")
    scored = held_out & (codes >= 0)
    tests, truth = X[scored], codes[scored]

    def score(fit: Fit) -> dict[str, np.ndarray]:
        assert fit.labels is not None and fit.labels.verdicts is not None
        inferred, n_classes = fit.labels.verdicts.inferred, len(fit.labels.classes)
        k = min(_SOFT_VOTERS, len(inferred))
        chances, candidates = _voters(fit, tests, slice(None), k)
        # One more vote is shared among the classes, so that none is ruled out.
        proba = ((chances * (inferred[candidates] == truth[:, None])).sum(axis=1) + 1 / n_classes) / (k + 1)
        votes = mode(inferred[candidates[:, :_VOTERS]], axis=1).mode
        return {"accuracy": votes == truth, "log_loss": -np.log(proba)}

    def score_of_numbers(fit: Fit) -> dict[str, np.ndarray]:
        """The neighbours' mean is the centre of a normal forecast, as wide as its errors are."""
        assert scores is not None
        known = np.flatnonzero(codes[~held_out] >= 0)
        chances, candidates = _voters(fit, tests, known, min(NEIGHBOURS, len(known)))
        errors = (np.average(scores[~held_out][known][candidates], 1, chances) - scores[scored]) ** 2
        variance = max(errors.mean(), _SUREST)
        return {"accuracy": 1 - errors, "log_loss": (np.log(2 * np.pi * variance) + errors / variance) / 2}

    scorer = score if (scores := evidence.scores_of_rows()) is None else score_of_numbers
    kept = None if groups is None else np.unique(groups[~held_out], return_inverse=True)[1]
    training = evidence.subset(np.flatnonzero(~held_out))
    return Split(X[~held_out], training, tests, scorer, np.ones(len(truth)), kept)


def _voters(fit: Fit, tests: Features, among: np.ndarray | slice, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the chances that these rows are among each test's k nearest, and the rows, nearest first."""
    search = Search(Predictive(fit), GaussianRows(fit.training_rows("A vote")[among]), fit.seed)
    queries = GaussianRows(fit.space.embed(tests))
    if fit.posterior.has_spread:
        return search.membership(queries, k, min(3 * k, len(search.rows)), _VOTE_DRAWS)
    return np.ones((len(queries), k)), search.nearest(queries, k)[1]


def _scores(fit: Fit, rows: np.ndarray, trials: Trials) -> dict[str, np.ndarray]:
    """An answer is predicted if it is the likeliest, or for a ranking, if its first pick is."""
    likelihood = fit.problem.model.likelihood
    if not likelihood.is_generative(trials):
        found = _chances_of_order(fit, rows, trials)
        return {"accuracy": np.heaviside(found - 0.5, 0.5), "log_loss": -np.log(found)}
    possible = np.repeat(likelihood.possible_answers(trials)[:, None], len(trials.pairs), axis=1)
    each = np.array([log_chances(fit, rows, trials._replace(answers=a), likelihood) for a in possible])
    is_best = np.isclose(each, each.max(axis=0), rtol=0, atol=1e-12)
    right = (is_best & (possible[..., 0] == trials.answers[:, 0])).sum(axis=0) / is_best.sum(axis=0)
    return {"accuracy": right, "log_loss": -log_chances(fit, rows, trials, likelihood)}


def _chances_of_order(fit: Fit, rows: np.ndarray, trials: Trials) -> np.ndarray:
    """Return the probability (t,) that the distances are in the order of each answer."""
    if trials.are_lone_pairs:  # the hinge learns no threshold to call a pair by
        return np.full(len(trials.weights), np.nan)
    predictive, everyone, chosen = Predictive(fit), np.arange(len(trials.weights)), trials.answers[:, 0]
    sides = (rows[trials.pairs[everyone, at].T] for at in (chosen, 1 - chosen))
    near, far = (predictive.pairs(first - second, second.view) for first, second in sides)
    return np.clip(predictive.prob_below(near, far), _SUREST, 1 - _SUREST)


Record = dict[str, float | str | bool]

_FIGURES = ["r_hat", "ess", "divergences", "pareto_k"]
_COLUMNS = [
    *("seconds", "accuracy", "mean_error", "width_ratio", *_FIGURES, "problems"),
    *("compile_seconds", "run_seconds", "ess_per_second", "log_loss", "log_loss_se", "model", "other_model"),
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
    # They share their working space, so it is angular only if each of them would have it so.
    X, evidence = split.X, split.evidence
    kernels = {replace(settings, inference=each).settled_kernel(X, evidence) for each in named.values()}
    settings = replace(settings, kernel=kernels.pop() if len(kernels) == 1 else None)
    shared = stages.prepare(settings.resolved(X, evidence), X, evidence, seeds[0], split.groups)
    pairs = split.pairs(shared.mapped.space.embed, n_pairs, rng)
    records: dict[tuple[str, int], Record] = {}
    results: dict[tuple[str, int], Fit] = {}
    losses: dict[tuple[str, int], np.ndarray] = {}
    for name, backend in named.items():
        for run, seed in enumerate(seeds):
            try:
                with stopwatch() as times:
                    plan = replace(settings, inference=backend).resolved(X, evidence)
                    fit = stages.finish(plan, replace(shared, seed=seed))
                scores = split.score(fit)
                means = {key: float(np.average(each, weights=split.weights)) for key, each in scores.items()}
                records[name, run] = _record(fit, times, pairs) | means
                results[name, run], losses[name, run] = fit, scores["log_loss"]
            except (ValueError, FloatingPointError, MemoryError) as error:
                records[name, run] = {"problems": str(error)}
    best = min(losses, key=lambda key: np.nan_to_num(split.weights @ losses[key], nan=np.inf), default=None)
    for key, own in losses.items():
        gaps = own if key == best or best is None else own - losses[best]
        variance = np.average((gaps - np.average(gaps, weights=split.weights)) ** 2, weights=split.weights)
        records[key]["log_loss_se"] = float(np.sqrt(variance / max(split.weights.sum() - 1, 1)))
    return _tabulate(records, results, pairs, reference or _best_reference(named, results)), results


def _record(fit: Fit, times: dict[str, float], pairs: tuple[Features, Features]) -> Record:
    verdict = judge(fit.problem, fit.posterior, False, fit.seed)
    figures = {name: value for name, value in verdict.diagnostics.items() if name in _FIGURES}
    findings = check_answers(fit) + check_room(fit)
    problems = [*verdict.problems, *(each.message for each in findings if each.is_problem)]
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
    best = [name for kind in _BEST_REFERENCES for name in general if type(named[name]) is BACKENDS[kind]]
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
        records[reference, 0]["problems"] = f"{records[reference, 0]['problems']} {advice}".strip()
        truth = None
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
