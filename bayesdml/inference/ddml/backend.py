"""The backend behind `DDML`: the mode of its model, with the penalty chosen on held-out rows."""

from collections.abc import Sequence

import numpy as np

from bayesdml._progress import progress_bar
from bayesdml.inference.base import Solver
from bayesdml.inference.ddml import selection
from bayesdml.inference.ddml.lbfgs import lbfgs_minimiser
from bayesdml.inference.ddml.objective import Minimiser, PairProblem, Penalty, objective
from bayesdml.inference.ddml.paper import paper_minimiser
from bayesdml.inference.problem import Problem
from bayesdml.models.priors import Projection
from bayesdml.numerics.pairs import squared_distances
from bayesdml.posterior.base import Report
from bayesdml.posterior.projection import PointProjection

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
            held_out = [] if is_refit else selection.make_folds(pairs, self.classes, rng, self.groups)
            folds = [(fold, minimiser(fold.training)) for fold in held_out]

            def evaluate(penalty: Penalty, neighbour: selection.Attempt | None) -> selection.Attempt:
                bar.update()
                return selection.attempt(penalty, pairs, self.classes, folds, neighbour)

            grids = {name: selection.GRIDS[name] for name in self.searched}
            penalty, tried = selection.climb(penalty, grids, evaluate) if folds else (penalty, {})
            guess = tried[penalty].projections[0] if tried else None
            projection, n_iter, converged = minimiser(pairs)(penalty, guess)

        if tried:
            threshold = tried[penalty].threshold
        else:
            projected = pairs.project(projection)
            near, far = (
                np.sqrt(squared_distances(projected, each)) for each in (pairs.similar, pairs.dissimilar)
            )
            threshold = selection.best_threshold(near, far)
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
