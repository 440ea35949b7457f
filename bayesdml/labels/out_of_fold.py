"""Out-of-fold scores: each base learner predicts a training row without that row's group."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml.labels import stacking
from bayesdml.labels.ensemble import ClassPredictor
from bayesdml.labels.forest import ForestSmoother
from bayesdml.labels.learners import VOTERS, Beliefs, ClassGaussians, KernelSmoother, votes
from bayesdml.numerics import devices, neighbours
from bayesdml.numerics.blocks import blocks

# With more classes than this, each row keeps a short list of them, and only two base learners are used.
DENSE_CLASSES, _SHORT_LIST = 64, 8
_FOLDS = 10  # of groups; each prediction then has nine tenths of the rows to learn from


class Rows(NamedTuple):
    """Working rows (n, D); their groups, their own columns if trees should see them, and their neighbours."""

    working: np.ndarray
    groups: np.ndarray | None = None
    table: np.ndarray | None = None
    nearest: np.ndarray | None = None

    def at(self, part: np.ndarray) -> "Rows":
        if len(part) == len(self.working):
            return self
        groups, table = (None if each is None else each[part] for each in (self.groups, self.table))
        return Rows(self.working[part], groups, table)


class Scores(NamedTuple):
    """Each row's candidate classes (n, c), the learners' scores (e, n, c), and log multiplicities (c,)."""

    candidates: np.ndarray
    values: np.ndarray
    offset: np.ndarray


class OutOfFold:
    def __init__(self, rows: Rows, beliefs: sparse.csr_array, rng: np.random.Generator) -> None:
        self._rows, self.folds = rows.working, None
        groups = np.arange(len(self._rows))
        if rows.groups is not None:
            groups = np.unique(rows.groups, return_inverse=True)[1]
            fold = rng.permutation(groups.max() + 1)[groups] % _FOLDS
            self.folds = [np.flatnonzero(fold == each) for each in np.unique(fold)]
        is_searched = rows.nearest is not None and rows.groups is None
        self._voters = (
            rows.nearest if is_searched else neighbours.nearest_of_other_class(self._rows, groups, VOTERS)
        )
        self._kernel = self._forest = None
        if beliefs.shape[1] <= DENSE_CLASSES:
            self._kernel = KernelSmoother(self._rows, rng, self.folds)
            if rows.table is not None:
                self._forest = ForestSmoother(rows.table, beliefs.toarray(), groups, rng)

    def scores(self, beliefs: np.ndarray) -> np.ndarray:
        """Return every class's scores (e, n, C), where there are no more than `DENSE_CLASSES`."""
        assert self._kernel is not None and self._voters is not None
        gaussian = np.empty(beliefs.shape)
        self._pass_gaussians(beliefs, gaussian.__setitem__)
        forest = None if self._forest is None else self._forest.held_out(beliefs)
        outputs = votes(self._voters, beliefs), gaussian, self._kernel.held_out(beliefs), forest
        return stacking.learner_scores(beliefs.shape[1], beliefs.mean(axis=0), *outputs)

    def held_out(self, beliefs: sparse.csr_array, answered: sparse.csr_array) -> Scores:
        """`answered` (n, C) marks the classes that must be among a row's candidates."""
        (n_rows, n_classes), voters = beliefs.shape, self._voters
        assert voters is not None
        if self._kernel is not None:
            everything = np.broadcast_to(np.arange(n_classes), beliefs.shape)
            return Scores(everything, self.scores(beliefs.toarray()), np.zeros(n_classes))

        share = beliefs.sum(axis=0) / n_rows
        n_rest = n_classes - _SHORT_LIST
        candidates, listed = np.full((n_rows, _SHORT_LIST + 1), -1), np.empty((3, n_rows, _SHORT_LIST + 1))

        def shorten(part: np.ndarray, gaussian: np.ndarray) -> None:
            vote, marks = votes(voters[part], beliefs), answered[part].tocoo()
            merit = vote + gaussian
            merit[marks.coords] += 3 + marks.data
            candidates[part, :-1] = best = np.argpartition(merit, n_rest, axis=1)[:, n_rest:]
            listed[:, part, :-1] = (
                share[best],
                np.take_along_axis(vote, best, 1),
                np.take_along_axis(gaussian, best, 1),
            )

        self._pass_gaussians(beliefs, shorten)
        listed[:, :, -1] = np.maximum(1 - listed[:, :, :-1].sum(axis=2), 0) / n_rest
        offset = np.append(np.zeros(_SHORT_LIST), np.log(n_rest))
        return Scores(candidates, stacking.learner_scores(n_classes, listed[0], listed[1], listed[2]), offset)

    def _pass_gaussians(self, beliefs: Beliefs, use: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """Hand over the positions of a few rows at a time, and their held-out class probabilities."""
        rows, everyone = self._rows, np.arange(len(self._rows))

        def predict(fitted: ClassGaussians, part: np.ndarray) -> None:
            use(part, fitted.predict(rows[part], beliefs[part] if self.folds is None else None))

        for fold in self.folds or [everyone]:
            others = slice(None) if self.folds is None else np.delete(everyone, fold)
            parts = [fold[block] for block in blocks(len(fold), 2 * max(beliefs.shape[1], rows.shape[1]))]
            devices.in_parallel(partial(predict, ClassGaussians.fit(rows[others], beliefs[others])), parts)

    def predictor(self, beliefs: sparse.csr_array, weights: np.ndarray) -> ClassPredictor:
        kernel = None if self._kernel is None else self._kernel.fit(beliefs.toarray())
        forest = None if self._forest is None else self._forest.fit(beliefs)
        return ClassPredictor(beliefs, ClassGaussians.fit(self._rows, beliefs), kernel, weights, forest)
