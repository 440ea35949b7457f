"""The backend behind `LMNN`: the mode under the true hinge, approached through ever finer roundings."""

from dataclasses import replace

import numpy as np

from bayesdml._checks import check_flag, check_integer, check_number
from bayesdml._types import Key
from bayesdml.inference.base import Solver, path_of, require_conjugate
from bayesdml.inference.mode import ModeOptions
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.comparisons import euclidean_gaps
from bayesdml.posterior.base import PointEstimate, Report

# A wide corner finds the neighbourhood of the optimum in few steps, and narrower ones home in on it.
_SMOOTHINGS = (0.3, 0.03, 0.003)
# Eq. 23's weight is infinite where a target and an impostor are equally far.
_SMALLEST_GAP = 0.1
# Heavy tails violate a few triplets by far. Where Euclidean distance has this many times the loss of no
# distance at all, L-BFGS stalls on the way down from it. At the second figure it may from any start.
_POOR_START, _OUT_OF_REACH = 5.0, 1000.0


class SharpMode(Solver):
    """`LMNN` documents the options."""

    has_spread = False

    def __init__(self, *, weighted: bool, max_iter: int, tol: float) -> None:
        self.weighted = weighted
        self.max_iter = max_iter
        self.tol = tol

    def check_settings(self) -> None:
        check_flag("weighted", self.weighted)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def check_model(self, model: Model, n_dims: int) -> None:
        require_conjugate("LMNN", model)

    def is_random(self, model: Model) -> bool:
        return False

    def reweighted(self, problem: Problem) -> Problem:
        if not self.weighted:
            return problem
        gaps = np.maximum(np.abs(euclidean_gaps(problem.rows, problem.triplets)), _SMALLEST_GAP)
        return replace(problem, triplets=problem.triplets._replace(weights=problem.triplets.weights / gaps))

    def __call__(self, problem: Problem, key: Key) -> PointEstimate:
        problem, path, n_iter = self.reweighted(problem), path_of(problem.model), 0
        hinges = np.maximum(1 + euclidean_gaps(problem.rows, problem.triplets), 0)
        loss = np.average(hinges, weights=problem.triplets.weights)
        matrix, has_failed = np.eye(problem.n_dims) * (loss < _POOR_START), loss > _OUT_OF_REACH
        for smoothing in _SMOOTHINGS:
            found = path.mode(replace(problem, start=matrix), ModeOptions(smoothing, self.max_iter, self.tol))
            matrix, n_iter = found.mean, n_iter + found.report.n_iter
            has_failed |= bool(found.report.problems)  # a finer rounding stalls at once, and cannot tell
        remedy = "Raise max_iter or regularization" if n_iter >= self.max_iter else "Raise tol"
        message = f"LMNN did not converge in {n_iter} steps. {remedy}."
        if loss >= _POOR_START:
            message = "LMNN may be far from its optimum, as X has heavy tails. Take logs, or pass a frame."
        return PointEstimate(matrix, Report(n_iter, problems=(message,) if has_failed else ()))
