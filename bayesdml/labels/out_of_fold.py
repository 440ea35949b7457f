"""Out-of-fold scores: each base learner predicts a training row without that row's group."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from bayesdml.features.scaling import dense
from bayesdml.labels import stacking
from bayesdml.labels.ensemble import ClassPredictor
from bayesdml.labels.forest import ForestSmoother, suits_trees
from bayesdml.labels.learners import VOTERS, Beliefs, ClassGaussians, votes
from bayesdml.labels.ridge import Inputs, KernelSmoother, likely_gamma
from bayesdml.numerics import devices, neighbours, peers
from bayesdml.numerics.blocks import blocks

# With more classes than this there are no trees. If there are also many rows, each keeps a short list of
# classes, and there is no kernel.
FEW_CLASSES, _SHORT_LIST = 64, 8
_MOST_DENSE_SCORES = 500_000  # rows times classes, which take a few seconds
_FOLDS = 10  # of groups; each prediction then has nine tenths of the rows to learn from

_Result = TypeVar("_Result")


class Rows(NamedTuple):
    """What the base learners see of each row, its group, and its neighbours if they are known."""

    inputs: Inputs
    groups: np.ndarray | None = None
    nearest: np.ndarray | None = None

    def at(self, part: np.ndarray) -> "Rows":
        if len(part) == len(self.inputs.rows):
            return self
        return Rows(self.inputs.at(part), None if self.groups is None else self.groups[part])


class Scores(NamedTuple):
    """Each row's candidate classes (n, c), the learners' scores (e, n, c), and a fixed logit (n, c)."""

    candidates: np.ndarray
    values: np.ndarray
    offset: np.ndarray

    def pooled(self, weights: np.ndarray) -> np.ndarray:
        return stacking.pool(weights, self.values, self.offset)

    def shrunk(self, kept: float, shares: np.ndarray) -> "Scores":
        """Keep this much of every logit, and take the rest from the classes' `shares` (C,)."""
        logs = np.log(np.append(shares, shares.mean()))[self.candidates]
        return Scores(self.candidates, kept * self.values, self.offset + (1 - kept) * logs)


class OutOfFold:
    def __init__(self, rows: Rows, beliefs: sparse.csr_array, rng: np.random.Generator) -> None:
        self._rows, self.folds, fold = rows.inputs.rows, None, None
        (n_rows, n_classes), groups = beliefs.shape, np.arange(len(self._rows))
        if rows.groups is not None:
            groups = np.unique(rows.groups, return_inverse=True)[1]
            fold = rng.permutation(groups.max() + 1)[groups] % _FOLDS
            self.folds = [np.flatnonzero(fold == each) for each in np.unique(fold)]
        voters = rows.nearest if rows.groups is None else None
        self._voters = (
            neighbours.nearest_of_other_class(self._rows, groups, VOTERS) if voters is None else voters
        )
        self.is_dense = n_classes <= FEW_CLASSES or n_rows * n_classes <= _MOST_DENSE_SCORES
        self._kernel = self._forest = None
        if self.is_dense:
            self._kernel = KernelSmoother(
                rows.inputs, likely_gamma(rows.inputs, beliefs, fold, rng), rng, fold
            )
        if n_classes <= FEW_CLASSES and rows.inputs.X is not None and suits_trees(rows.inputs.X):
            self._forest = ForestSmoother(dense(rows.inputs.X), beliefs.toarray(), groups, rng)

    def dense_scores(self, beliefs: np.ndarray) -> Scores:
        """Score every class, if `is_dense`."""
        assert self._kernel is not None
        gaussian, n_classes = np.empty(beliefs.shape), beliefs.shape[1]
        for part, found in self._pass_gaussians(beliefs, lambda _, probabilities: probabilities):
            gaussian[part] = found
        forest = None if self._forest is None else self._forest.held_out(beliefs)
        outputs = votes(self._voters, beliefs), gaussian, self._kernel.held_out(beliefs), forest
        values = stacking.learner_scores(n_classes, beliefs.mean(axis=0), *outputs)
        return Scores(np.broadcast_to(np.arange(n_classes), beliefs.shape), values, np.zeros(beliefs.shape))

    def scores(self, beliefs: sparse.csr_array, answered: sparse.csr_array) -> Scores:
        """`answered` (n, C) marks the classes that must be among a row's candidates."""
        if self.is_dense:
            return self.dense_scores(beliefs.toarray())
        (n_rows, n_classes), share = beliefs.shape, beliefs.mean(axis=0)
        candidates, n_rest = np.full((n_rows, _SHORT_LIST + 1), -1), n_classes - _SHORT_LIST
        listed, offset = np.empty((3, *candidates.shape)), np.zeros(candidates.shape)

        def shorten(part: np.ndarray, gaussian: np.ndarray) -> tuple[np.ndarray, ...]:
            vote, marks = votes(self._voters[part], beliefs), answered[part].tocoo()
            merit = vote + gaussian
            merit[marks.coords] += 3 + marks.data
            best = np.argpartition(merit, n_rest, axis=1)[:, n_rest:].astype(np.int32)
            return best, *(np.take_along_axis(each, best, 1) for each in (vote, gaussian))

        for part, (best, *outputs) in self._pass_gaussians(beliefs, shorten):
            candidates[part, :-1], listed[:, part, :-1] = best, (share[best], *outputs)
        listed[:, :, -1] = np.maximum(1 - listed[:, :, :-1].sum(axis=2), 0) / n_rest
        offset[:, -1] = np.log(n_rest)
        return Scores(candidates, stacking.learner_scores(n_classes, *listed), offset)

    def _pass_gaussians(
        self, beliefs: Beliefs, use: Callable[[np.ndarray, np.ndarray], _Result]
    ) -> Iterator[tuple[np.ndarray, _Result]]:
        """Yield the positions of a few rows at a time, and what `use` makes of their held-out classes."""
        rows, everyone = self._rows, np.arange(len(self._rows))

        def predict(fitted: ClassGaussians, part: np.ndarray) -> _Result:
            return use(part, fitted.predict(rows[part], beliefs[part] if self.folds is None else None))

        # A dense pass is one of dozens, each quicker than the processes could exchange it.
        run = devices.in_parallel if self.is_dense else peers.shared_out
        for fold in self.folds or [everyone]:
            others = slice(None) if self.folds is None else np.delete(everyone, fold)
            parts = [fold[block] for block in blocks(len(fold), 2 * max(beliefs.shape[1], rows.shape[1]))]
            fitted = ClassGaussians.fit(rows[others], beliefs[others])
            yield from zip(parts, run(partial(predict, fitted), parts), strict=True)

    def predictor(self, beliefs: sparse.csr_array, weights: np.ndarray, offset: np.ndarray) -> ClassPredictor:
        kernel = None if self._kernel is None else self._kernel.fit(beliefs.toarray())
        forest = None if self._forest is None else self._forest.fit(beliefs)
        return ClassPredictor(
            beliefs, ClassGaussians.fit(self._rows, beliefs), kernel, weights, forest, offset
        )
