"""Holding out some evidence, to score fits on the rest: rows with their labels, or single judgements."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesdml._types import Features
from bayesdml.evaluation import knn_accuracy
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.judgements import Judgements
from bayesdml.fitting.result import Fit
from bayesdml.numerics import neighbours
from bayesdml.numerics.trials import Trials
from bayesdml.queries.answers import log_chances
from bayesdml.queries.distances import Predictive

_VOTERS = 3  # as in the BLMNN paper
_SUREST = 1e-3  # a few thousand draws cannot tell a smaller probability from 0


@dataclass(frozen=True, eq=False)
class Split:
    """What to fit on, the rows whose distances are compared, and the held-out figures of a fit."""

    X: Features
    evidence: Evidence
    queries: Features
    score: Callable[[Fit], dict[str, float]]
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


def _some_rows(codes: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    held_out = np.zeros(len(codes), dtype=bool)
    for code in range(codes.max() + 1):
        members = rng.permutation(np.flatnonzero(codes == code))
        held_out[members[2:][: round(share * len(members))]] = True
    return held_out


def _some_groups(codes: np.ndarray, groups: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    by_group = np.split(codes[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    left, taken, wanted = np.bincount(codes[codes >= 0]), [], share * np.sum(codes >= 0)
    for group in rng.permutation(len(by_group)):
        classes, counts = np.unique(by_group[group][by_group[group] >= 0], return_counts=True)
        if len(classes) and (left[classes] - counts >= 2).all():
            left[classes] -= counts
            taken.append(group)
            if (wanted := wanted - counts.sum()) <= 0:
                break
    return np.isin(groups, taken)


def split_labels(
    X: Features, evidence: Evidence, groups: np.ndarray | None, share: float, rng: np.random.Generator
) -> Split:
    """Every class keeps two rows to form triplets with. Unlabelled rows train, unless their group is out."""
    codes = evidence.classes_of_rows()
    assert codes is not None
    held_out = _some_rows(codes, share, rng) if groups is None else _some_groups(codes, groups, share, rng)
    if not held_out.any() and groups is not None:
        raise ValueError("No group can be held out without emptying a class. Use smaller groups, or none.")
    if not held_out.any():
        raise ValueError(f"test_size={share} holds out no row of these small classes. Raise it, or add rows.")
    scored = held_out & (codes >= 0)
    training, tests, truth = X[~held_out], X[scored], codes[scored]

    def score(fit: Fit) -> dict[str, float]:
        assert fit.labels is not None and fit.labels.verdicts is not None and fit.rows is not None
        predictive, queries = Predictive(fit), fit.space.embed(tests)
        votes = predictive.mapped(fit.rows), fit.labels.verdicts.inferred, predictive.mapped(queries)
        return {"accuracy": knn_accuracy(*votes, truth, _VOTERS)}

    kept = None if groups is None else np.unique(groups[~held_out], return_inverse=True)[1]
    return Split(training, evidence.subset(np.flatnonzero(~held_out)), tests, score, kept)


def split_judgements(X: Features, evidence: Judgements, share: float, rng: np.random.Generator) -> Split:
    order = rng.permutation(np.flatnonzero(evidence.trials.weights))
    count = round(share * len(order))
    if not 0 < count < len(order):
        raise ValueError(
            f"test_size={share} leaves none of the {len(order)} judgements on one side; change it."
        )
    tests = evidence.trials.take(order[:count])

    def score(fit: Fit) -> dict[str, float]:
        figures = _scores(fit, fit.space.embed(X), tests)
        return {name: float(np.average(values, weights=tests.weights)) for name, values in figures.items()}

    return Split(X, evidence.take(np.sort(order[count:])), X, score)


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
    predictive = Predictive(fit)
    if trials.pairs.shape[1] == 1:  # the hinge learns no threshold to call a pair by
        return np.full(len(trials.weights), np.nan)
    everyone, chosen = np.arange(len(trials.weights)), trials.answers[:, 0]
    a, b = (np.subtract(*rows[trials.pairs[everyone, at].T]) for at in (chosen, 1 - chosen))
    lead = predictive.centre(b) - predictive.centre(a)
    if not fit.posterior.has_spread:
        return np.clip(np.heaviside(lead, 0.5), _SUREST, 1 - _SUREST)
    closer = fit.posterior.prob_below(predictive.uncertain_part(a), predictive.uncertain_part(b), lead)
    return np.clip(closer, _SUREST, 1 - _SUREST)
