"""DDML's fit: from rows and pairs to a projection, with the penalty chosen on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._findings import Finding
from bayesdml._progress import progress_bar
from bayesdml._settings import check_choice, check_flag, check_integer, check_number, is_auto
from bayesdml._types import Features
from bayesdml.evidence.answers import Answers
from bayesdml.evidence.reading import read_groups, read_indices, read_labels
from bayesdml.features.extremes import clipped
from bayesdml.features.relations import Relations, rows_at
from bayesdml.features.scaling import canonical_order, snapped
from bayesdml.fitting import screening
from bayesdml.fitting.result import PointFit
from bayesdml.inference.ddml import selection
from bayesdml.inference.ddml.features import working_features
from bayesdml.inference.ddml.lbfgs import LBFGSSolver
from bayesdml.inference.ddml.objective import PairProblem, Penalty, Solver, objective
from bayesdml.inference.ddml.paper import PaperSolver
from bayesdml.models.measures import MEASURES
from bayesdml.numerics.pairs import sample_pairs, squared_distances

_SKETCHED = 48  # directions, which keep distances to about 10%
_SOLVERS: dict[str, Callable[..., Solver]] = {"lbfgs": LBFGSSolver, "paper": PaperSolver}


@dataclass(frozen=True)
class DDMLSettings:
    """`DDML` documents them."""

    n_components: int | None
    diversity: float | str
    measure: str
    prior_precision: float | str
    solver: str
    n_pairs: int
    scale_columns: bool
    max_iter: int
    tol: float
    progress: bool

    def check(self) -> None:
        for name, value in (("diversity", self.diversity), ("prior_precision", self.prior_precision)):
            if not is_auto(value):
                check_number(f"{name}, unless it is 'auto',", value, include_low=True)
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        check_choice("measure", self.measure, MEASURES)
        check_choice("solver", self.solver, _SOLVERS)
        check_integer("n_pairs", self.n_pairs)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol, include_low=True)
        check_flag("scale_columns", self.scale_columns)
        check_flag("progress", self.progress)
        if self.measure == "volume" and self.diversity != 0 and self.prior_precision == 0:
            raise ValueError(
                "With prior_precision=0 the volume can grow without bound. "
                "Use a positive prior_precision, diversity=0 or measure='omega'."
            )

    def count_components(self, n_features: int, codes: np.ndarray | None) -> int:
        if self.n_components is None:
            return min(max(0 if codes is None else int(codes.max()) + 1, 10), 100, n_features)
        if self.n_components > n_features:
            raise ValueError(
                f"n_components={self.n_components} is more than X has columns "
                f"(n_features={n_features}); ask for at most that many."
            )
        return int(self.n_components)


def fit_ddml(
    settings: DDMLSettings,
    X: Features,
    y: ArrayLike | None,
    similar: ArrayLike | None,
    dissimilar: ArrayLike | None,
    groups: ArrayLike | None,
    rng: np.random.Generator,
) -> tuple[PointFit, tuple[Finding, ...]]:
    n_rows, codes = X.shape[0], None
    if similar is None and dissimilar is None:
        # By first appearance, so that the classes' names decide nothing.
        codes = pd.factorize(read_labels(y, n_rows)[1])[0]
    elif y is not None or similar is None or dissimilar is None:
        raise ValueError("Give either labels y, or both similar= and dissimilar= pairs.")
    else:
        pairs = read_indices(similar, n_rows, 2, "similar"), read_indices(dissimilar, n_rows, 2, "dissimilar")
    relations = screening.screen(X, codes, read_groups(groups, n_rows))
    features, weights = _features(X, relations, settings)
    if codes is not None:
        relations = screening.with_near_copies(relations, _sketch(X, relations, weights), codes)
        if len(relations.ordinary) != features.shape[0]:
            features, weights = _features(X, relations, settings)
        votes = Answers.of_labels(codes, codes.max() + 1).merged(relations.among_distinct)
        codes = votes.majority[relations.among_distinct[relations.ordinary]]
    own_groups = None if relations.groups is None else relations.groups[relations.ordinary]
    near, far = (
        _among(relations.ordinary, pairs)
        if codes is None
        else _pairs_of(codes, own_groups, settings.n_pairs, rng)
    )
    result = _fit_on_pairs(settings, features, weights, (near, far), codes, own_groups, rng)
    message = f"DDML did not converge in max_iter={settings.max_iter} iterations. Raise max_iter or tol."
    failures = () if result.details["converged"] else (Finding("failure", message),)
    return result, (*screening.findings_of(relations), *failures)


def _features(X: Features, relations: Relations, settings: DDMLSettings) -> tuple[Features, np.ndarray]:
    return working_features(rows_at(X, relations.ordinary), settings.scale_columns)


def _sketch(X: Features, relations: Relations, weights: np.ndarray) -> np.ndarray:
    """Return the rows in a few random directions, where near copies are still near."""
    directions = np.random.default_rng(0).standard_normal((len(weights), _SKETCHED))
    if len(weights) <= _SKETCHED:
        directions = np.eye(len(weights))
    rows = clipped(X, relations.extreme) @ (weights[:, None] * directions)
    rows -= rows.mean(axis=0)
    return snapped(rows / np.sqrt(rows.var(axis=0).sum()))


def _among(kept: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    near, far = (np.searchsorted(kept, each[np.isin(each, kept).all(axis=1)]) for each in pairs)
    if not len(near) or not len(far):
        raise ValueError("Every pair of one kind holds a row with extreme values. Mend those, or add pairs.")
    return near, far


def _pairs_of(
    codes: np.ndarray, groups: np.ndarray | None, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    near, far = sample_pairs(codes, count, rng)
    if not len(near):
        raise ValueError("Every row of y has its own class; DDML needs two rows that share a label.")
    if groups is not None:  # a class keeps its pairs within a group only if it has no others
        crosses, of_class = groups[near[:, 0]] != groups[near[:, 1]], codes[near[:, 0]]
        near = near[crosses | (np.bincount(of_class, crosses)[of_class] == 0)]
    return near, far


def _fit_on_pairs(
    settings: DDMLSettings,
    features: Features,
    weights: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    codes: np.ndarray | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> PointFit:
    n_components, order = settings.count_components(len(weights), codes), np.arange(features.shape[1])
    if isinstance(features, np.ndarray):  # so that the random start is the same for any arrangement of them
        order = canonical_order(features)
        features = snapped(features.take(order, axis=1))
    problem, rank = PairProblem(features, *pairs), min(n_components, features.shape[1])

    def make_solver(pairs: PairProblem) -> Solver:
        return _SOLVERS[settings.solver](pairs, rank, settings.max_iter, settings.tol, rng)

    with progress_bar("DDML fits", None, settings.progress) as bar:
        folds = [
            (fold, make_solver(fold.training)) for fold in selection.make_folds(problem, codes, rng, groups)
        ]

        def evaluate(penalty: Penalty, neighbour: selection.Trial | None) -> selection.Trial:
            bar.update()
            return selection.run_trial(penalty, problem, codes, folds, neighbour)

        # Even with nothing to choose, one trial is run: its held-out pairs give the threshold.
        start, grids = _search_space(settings, problem)
        penalty, trials = selection.climb(start, grids, evaluate) if folds else (start, {})
        guess = trials[penalty].projections[0] if trials else None
        projection, n_iter, converged = make_solver(problem)(penalty, guess)

    projected = problem.project(projection)
    if trials:
        threshold = trials[penalty].threshold
    else:
        near, far = (np.sqrt(squared_distances(projected, each)) for each in pairs)
        threshold = selection.best_threshold(near, far)
    details: dict[str, np.ndarray | float | bool] = {
        "feature_weights": weights,
        "diversity": penalty.diversity,
        "prior_precision": penalty.prior_precision,
        "search_results": np.reshape([(*tried[:2], trial.score) for tried, trial in trials.items()], (-1, 3)),
        "threshold": threshold,
        "objective": objective(projection, problem, penalty)[0],
        "converged": converged,
    }
    by_variance = projection[np.argsort(-projected.var(axis=0))][:, np.argsort(order)]
    return PointFit(_components(by_variance, weights, n_components), n_iter, details)


def _search_space(settings: DDMLSettings, problem: PairProblem) -> tuple[Penalty, dict[str, Sequence[float]]]:
    grids: dict[str, Sequence[float]] = {}
    diversity, precision = settings.diversity, settings.prior_precision
    if precision == "auto":
        precision = selection.first_precision(*problem.X.shape)
        grids["prior_precision"] = selection.PRECISION_GRID
    if diversity == "auto":
        diversity = selection.FIRST_DIVERSITY
        # L-BFGS finds the same distances under every weight of an angle measure.
        if settings.measure == "volume" or settings.solver == "paper":
            grids["diversity"] = selection.DIVERSITY_GRID
    return Penalty(float(diversity), float(precision), settings.measure), grids


def _components(projection: np.ndarray, weights: np.ndarray, n_components: int) -> np.ndarray:
    """Fix each row's sign, and pad with zero rows if fewer columns vary than were asked for."""
    largest = projection[np.arange(len(projection)), np.abs(projection).argmax(axis=1)]
    components = np.zeros((n_components, len(weights)))
    components[: len(projection), weights > 0] = projection * np.sign(largest)[:, None]
    return components * weights
