"""The backend behind `DDML`: its model's mode, with the penalty and threshold chosen on held-out rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin, roc_auc_score, roc_curve

from bayesdml._findings import progress_bar
from bayesdml.inference.base import Solver
from bayesdml.inference.ddml_solvers import (
    Minimiser,
    PairProblem,
    Penalty,
    lbfgs_minimiser,
    objective,
    paper_minimiser,
)
from bayesdml.inference.problem import Problem
from bayesdml.models.priors import Projection
from bayesdml.numerics import splits
from bayesdml.numerics.comparisons import squared_distances
from bayesdml.posterior.base import PointProjection, Report

GRIDS: dict[str, Sequence[float]] = {
    "diversity": (0.0, 0.01, 0.03, 0.1, 0.3, 1.0),
    "prior_precision": (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
}
FIRST_DIVERSITY = 0.1

_PARTS = 4  # a fit on three of them is close to the fit on all
_ROWS_WORTH_SCORING = 500  # parts are held out in turn until this many rows have been
_ENOUGH_PAIRS = 30  # of each kind, to set a threshold
_MAX_QUERIES = 2000  # they fix an accuracy to a point
_MIN_GAIN = 5e-4  # less is noise, and not worth another fit


class Fold(NamedTuple):
    """Row positions in the whole problem, but for `training`, which numbers the kept rows from 0."""

    training: PairProblem
    kept: np.ndarray
    queries: np.ndarray
    similar: np.ndarray
    dissimilar: np.ndarray


class Attempt(NamedTuple):
    score: float
    threshold: float
    projections: Sequence[np.ndarray] = ()  # one per fold


def first_precision(n_rows: int, n_features: int) -> float:
    """Where the search starts: the fewer rows per feature, the stronger the prior."""
    guess = min((n_features / n_rows) ** 2, 1.0)
    return min(GRIDS["prior_precision"], key=lambda precision: abs(np.log(precision / guess)))


def make_folds(
    problem: PairProblem, codes: np.ndarray | None, rng: np.random.Generator, groups: np.ndarray | None = None
) -> list[Fold]:
    """Hold out a quarter of the rows, or groups, at a time. The list is empty if pairs are too few."""
    n_rows = problem.X.shape[0]
    parts = splits.folds(np.arange(n_rows) if groups is None else groups, _PARTS, rng, codes)

    folds: list[Fold] = []
    for part in range(_PARTS):
        held = parts == part
        kinds = [(pairs, held[pairs].sum(axis=1)) for pairs in (problem.similar, problem.dissimilar)]
        # Pairs of two unseen rows are the honest test. Where they are scarce, one unseen row has to do.
        unseen = 2 if all(np.sum(count == 2) >= _ENOUGH_PAIRS for _, count in kinds) else 1
        training = [(np.cumsum(~held) - 1)[pairs[count == 0]] for pairs, count in kinds]
        testing = [pairs[count >= unseen] for pairs, count in kinds]
        if all(len(pairs) for pairs in training + testing):
            kept, queries = np.flatnonzero(~held), rng.permutation(np.flatnonzero(held))[:_MAX_QUERIES]
            folds.append(Fold(PairProblem(problem.X[kept], *training), kept, queries, *testing))
        if len(folds) * n_rows >= _PARTS * _ROWS_WORTH_SCORING:
            break
    return folds


def attempt(
    penalty: Penalty,
    problem: PairProblem,
    codes: np.ndarray | None,
    folds: list[tuple[Fold, Minimiser]],
    neighbour: Attempt | None,
) -> Attempt:
    """Score by held-out pair AUC, averaged with nearest-neighbour accuracy where there are labels.

    Pairs alone are content with a metric that collapses each class, at the cost of the neighbours.
    Each fold's fit may start from where it ended in the `neighbour` attempt.
    """
    scores, near, far = [], [], []
    projections: list[np.ndarray] = []
    for index, (fold, solve) in enumerate(folds):
        projections.append(solve(penalty, neighbour.projections[index] if neighbour else None).projection)
        projected = problem.project(projections[-1])
        near.append(np.sqrt(squared_distances(projected, fold.similar)))
        far.append(np.sqrt(squared_distances(projected, fold.dissimilar)))
        # Unlike average precision, this ignores how many pairs are of each kind.
        scores.append(roc_auc_score(*_ranked(near[-1], far[-1])))
        if codes is not None:
            nearest = pairwise_distances_argmin(projected[fold.queries], projected[fold.kept])
            scores.append(np.mean(codes[fold.kept[nearest]] == codes[fold.queries]))
    threshold = best_threshold(np.concatenate(near), np.concatenate(far))
    return Attempt(float(np.mean(scores)), threshold, projections)


def climb(
    start: Penalty, grids: dict[str, Sequence[float]], evaluate: Callable[[Penalty, Attempt | None], Attempt]
) -> tuple[Penalty, dict[Penalty, Attempt]]:
    """Walk along one grid at a time while the score rises. Return where that ends, and every attempt.

    `evaluate` also gets the best attempt so far to start from, unless that is plain DML, whose rows collapse.
    """
    best, attempts = start, {start: evaluate(start, None)}
    while True:
        before = best
        for name, grid in grids.items():
            for direction in (-1, 1):
                position = grid.index(getattr(best, name)) + direction
                while 0 <= position < len(grid):
                    candidate = Penalty(**{**best._asdict(), name: grid[position]})
                    if candidate not in attempts:
                        attempts[candidate] = evaluate(candidate, attempts[best] if best.diversity else None)
                    if attempts[candidate].score <= attempts[best].score + _MIN_GAIN:
                        break
                    best, position = candidate, position + direction
        if best == before:
            return best, attempts


def best_threshold(near: np.ndarray, far: np.ndarray) -> float:
    """Return the cut with the best balanced accuracy between similar and dissimilar pairs' distances."""
    wrong, right, cuts = (each[1:] for each in roc_curve(*_ranked(near, far), drop_intermediate=False))
    best = np.argmax(np.round(right - wrong, 12))
    return float(-cuts[best : best + 2].mean())


def _ranked(near: np.ndarray, far: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(near) + len(far)) < len(near), -np.concatenate([near, far])


MINIMISERS = {"lbfgs": lbfgs_minimiser, "paper": paper_minimiser}


class PairMode(Solver):
    """A fast path to the mode of `Projection` times `Hinge` on pairs. `DDML` documents the first options.

    It chooses those of the prior's options that are named in `searched`, starting from the prior's own. Folds
    respect the rows' `classes` and `groups`, and with classes the nearest neighbour is scored too.
    """

    has_spread = False

    def __init__(
        self,
        solver: str,
        max_iter: int,
        tol: float,
        searched: Sequence[str] = (),
        classes: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.searched = searched
        self.classes = classes
        self.groups = groups

    def run(self, problem: Problem, seed: int, *, is_refit: bool = False) -> PointProjection:
        prior, trials, rng = problem.model.prior, problem.trials, np.random.default_rng([seed, 6])
        assert isinstance(prior, Projection)
        pairs = PairProblem(problem.rows, *(trials.pairs[trials.answers[:, 0] == each, 0] for each in (1, 0)))
        penalty = Penalty(prior.diversity, prior.precision, prior.measure)

        def minimiser(pairs: PairProblem) -> Minimiser:
            return MINIMISERS[self.solver](pairs, prior.rank, self.max_iter, self.tol, rng)

        with progress_bar("DDML fits", None, problem.progress) as bar:
            # Even with nothing to choose, one penalty is tried: its held-out pairs give the threshold.
            held_out = [] if is_refit else make_folds(pairs, self.classes, rng, self.groups)
            folds = [(fold, minimiser(fold.training)) for fold in held_out]

            def evaluate(penalty: Penalty, neighbour: Attempt | None) -> Attempt:
                bar.update()
                return attempt(penalty, pairs, self.classes, folds, neighbour)

            grids = {name: GRIDS[name] for name in self.searched}
            penalty, tried = climb(penalty, grids, evaluate) if folds else (penalty, {})
            guess = tried[penalty].projections[0] if tried else None
            projection, n_iter, converged = minimiser(pairs)(penalty, guess)

        if tried:
            threshold = tried[penalty].threshold
        else:
            projected = pairs.project(projection)
            near, far = (
                np.sqrt(squared_distances(projected, each)) for each in (pairs.similar, pairs.dissimilar)
            )
            threshold = best_threshold(near, far)
        chosen = {
            "diversity": penalty.diversity,
            "prior_precision": penalty.prior_precision,
            "search_results": np.reshape(
                [(*each[:2], found.score) for each, found in tried.items()], (-1, 3)
            ),
            "threshold": threshold,
            "objective": objective(projection, pairs, penalty)[0],
            "converged": converged,
        }
        message = f"DDML did not converge in max_iter={self.max_iter} iterations. Raise max_iter or tol."
        return PointProjection(projection, Report(n_iter, problems=() if converged else (message,)), chosen)
