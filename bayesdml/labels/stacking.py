"""Stacking: p(class | row) is a softmax of a weighted sum of the base learners' out-of-fold scores.

Once the base learners are trained on inferred classes, leaving a row out is not enough: its label has shaped
its neighbours' inferred classes, and leaks back through them. Stacking weights that are fitted to that leak
make wrong labels look right. So each fold is scored from classes that were inferred without its labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, log_ndtr, logsumexp, softmax

from bayesdml._types import Features
from bayesdml.features.scaling import dense
from bayesdml.labels.forest import Forest, ForestSmoother, suits_trees
from bayesdml.labels.learners import (
    VOTERS,
    Beliefs,
    ClassGaussians,
    Inputs,
    KernelRidge,
    KernelSmoother,
    likely_gamma,
    votes,
)
from bayesdml.numerics import devices, neighbours, splits
from bayesdml.numerics.blocks import blocks

# In the order of `learner_scores`, by their number: typical fitted values on held-out training labels.
USUAL_WEIGHTS = {
    3: np.array([-0.7, 0.6, 0.8]),
    5: np.array([-1.0, 0.15, 0.3, 1.1, 0.35]),
    6: np.array([-0.7, 0.1, 0.2, 0.5, 0.15, 0.9]),
}
# Shares of an even guess, so that no base learner can rule a class out.
_VOTE_FLOOR, _GAUSSIAN_FLOOR, _TREE_FLOOR = 0.2, 0.1, 0.05
# Among few classes those floors would mimic wrong labels and hide them, so each rival earns this share.
_FLOOR_PER_RIVAL = 0.1


def coarseness(n_rows: int) -> float:
    """Return a factor for a floor between two classes, since more rows resolve smaller probabilities."""
    return float(np.clip(1200 / n_rows, 0.2, 1))


def learner_scores(
    n_classes: int,
    floor: float,
    share: np.ndarray,
    vote: np.ndarray,
    gaussian: np.ndarray,
    kernel: np.ndarray | None = None,
    trees: np.ndarray | None = None,
) -> np.ndarray:
    """Turn the base learners' outputs, each (n, c), into scores (e, n, c). `floor` scales their floors."""
    scores = [
        np.broadcast_to(np.log(share + 0.5 / n_classes), vote.shape),
        np.log(vote + floor * _VOTE_FLOOR / n_classes),
        np.log(gaussian + floor * _GAUSSIAN_FLOOR / n_classes),
    ]
    if kernel is not None:
        scores += [5 * kernel, np.log(np.maximum(kernel, 0) + floor * min(0.05, 0.5 / n_classes))]
    if trees is not None:
        scores.append(np.log(trees + floor * _TREE_FLOOR / n_classes))
    return np.stack(scores)


def normalised(weights: np.ndarray) -> np.ndarray:
    weights = weights + 1e-300
    return weights / (weights @ np.ones((weights.shape[1], 1)))  # far quicker than a sum over few columns


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """The base learners fitted to the final beliefs (n, C), their weights, and a fixed logit (C,)."""

    beliefs: sparse.csr_array
    gaussians: ClassGaussians
    kernel: KernelRidge | None
    weights: np.ndarray
    forest: Forest | None = None
    offset: np.ndarray | None = None
    floor: float = 1.0

    def predict(self, X: Features | None, rows: np.ndarray, neighbourhoods: list[np.ndarray]) -> np.ndarray:
        """Return probabilities (q, C) for rows given both as features and in the working space.

        They are averaged over several lists (q, k) of each row's neighbours.
        """
        counts, rows = self.gaussians.counts, rows[:, : len(self.gaussians.whitening)]
        share, gaussian = counts / counts.sum(), self.gaussians.predict(rows)
        kernel = None if self.kernel is None else self.kernel.predict(rows, X)
        trees = None if self.forest is None or X is None else self.forest.predict(dense(X))
        vote = votes(np.concatenate(neighbourhoods), self.beliefs)
        repeats = len(neighbourhoods), 1
        others = (None if each is None else np.tile(each, repeats) for each in (kernel, trees))
        scores = learner_scores(len(counts), self.floor, share, vote, np.tile(gaussian, repeats), *others)
        logits = np.tensordot(self.weights, scores, 1) + (0.0 if self.offset is None else self.offset)
        return softmax(logits, axis=1).reshape(-1, *gaussian.shape).mean(axis=0)


# With more classes than this there are no trees. If there are also many rows, each keeps a short list of
# classes, and there is no kernel.
FEW_CLASSES, _SHORT_LIST = 64, 8
_MOST_DENSE_SCORES = 500_000  # rows times classes, which take a few seconds
_FOLDS = 10  # of groups; each prediction then has nine tenths of the rows to learn from
# Only a few weights are fitted to nested scores, so those can spare a quarter of the labels. A small set
# cannot, and its folds are cheap: it gets as many as keep folds times rows times classes within a budget.
_FEWEST_NESTED, _MOST_NESTED, _BUDGET = 4, 10, 20_000
_LARGEST_LOGIT = 500.0  # its exponential is still finite


class Scores(NamedTuple):
    """Each row's candidate classes (n, c), and their scores (e, n, c). The last stands for `n_last`."""

    candidates: np.ndarray
    values: np.ndarray
    n_last: int = 1

    def pooled(self, parameters: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """`parameters` are the scores' weights, followed by the classes' intercepts if they have any."""
        weights, intercepts = np.split(parameters, [len(self.values)])
        logits = np.tensordot(weights, self.values[:, rows], 1)
        logits[:, : len(intercepts)] += intercepts
        logits[:, -1] += np.log(self.n_last)
        return normalised(np.exp(np.minimum(logits, _LARGEST_LOGIT)))


class OutOfFold:
    def __init__(self, inputs: Inputs, beliefs: sparse.csr_array, rng: np.random.Generator) -> None:
        self._rows, self._folds, fold = inputs.rows, None, None
        (n_rows, n_classes), groups = beliefs.shape, np.arange(len(self._rows))
        if inputs.groups is not None:
            groups = np.unique(inputs.groups, return_inverse=True)[1]
            fold = splits.folds(groups, _FOLDS, rng)
            self._folds = [np.flatnonzero(fold == each) for each in np.unique(fold)]
        voters = inputs.nearest
        if voters is None or inputs.groups is not None:
            voters = neighbours.nearest_of_other_class(self._rows, groups, VOTERS)
        self._voters, self._groups = voters, groups
        self.is_dense = n_classes <= FEW_CLASSES or n_rows * n_classes <= _MOST_DENSE_SCORES
        self._floor = min(_FLOOR_PER_RIVAL * (max(n_classes - 2, 0) + coarseness(n_rows)), 1)
        self._kernel = self._forest = None
        if self.is_dense:
            gamma = likely_gamma(inputs, beliefs, fold, rng)
            self._kernel = KernelSmoother(inputs, gamma, rng, fold)
        if n_classes <= FEW_CLASSES and inputs.X is not None and suits_trees(inputs.X):
            self._forest = ForestSmoother(dense(inputs.X), beliefs.toarray(), groups, rng)

    def dense_scores(self, beliefs: np.ndarray) -> Scores:
        """Score every class, if `is_dense`."""
        assert self._kernel is not None
        gaussian, n_classes = self._gaussians(beliefs, lambda _, proba: proba), beliefs.shape[1]
        forest = None if self._forest is None else self._forest.held_out(beliefs)
        outputs = votes(self._voters, beliefs), gaussian, self._kernel.held_out(beliefs), forest
        values = learner_scores(n_classes, self._floor, beliefs.mean(axis=0), *outputs)
        return Scores(np.broadcast_to(np.arange(n_classes), beliefs.shape), values)

    def scores(self, beliefs: sparse.csr_array, answered: sparse.csr_array) -> Scores:
        """`answered` (n, C) marks the classes that must be among a row's candidates."""
        if self.is_dense:
            return self.dense_scores(beliefs.toarray())
        n_classes, share = beliefs.shape[1], beliefs.mean(axis=0)
        n_rest = n_classes - _SHORT_LIST

        def shorten(part: np.ndarray, gaussian: np.ndarray) -> np.ndarray:
            vote, marks = votes(self._voters[part], beliefs), answered[part].tocoo()
            merit = vote + gaussian
            merit[marks.coords] += 3 + marks.data
            best = np.argpartition(merit, n_rest, axis=1)[:, n_rest:]
            outputs = (np.take_along_axis(each, best, 1) for each in (vote, gaussian))
            return np.stack([best, share[best], *outputs], axis=1, dtype=np.float32)

        listed = np.pad(self._gaussians(beliefs, shorten), [(0, 0), (0, 0), (0, 1)], constant_values=-1)
        candidates, outputs = listed[:, 0].astype(int), listed[:, 1:].swapaxes(0, 1).astype(float, order="C")
        outputs[:, :, -1] = np.maximum(1 - outputs[:, :, :-1].sum(axis=2), 0) / n_rest
        return Scores(candidates, learner_scores(n_classes, self._floor, *outputs), n_rest)

    def nested_scores(
        self, labels: np.ndarray, parameters: np.ndarray, likelihood: np.ndarray, rng: np.random.Generator
    ) -> Scores:
        """Each row has `labels`, as shares, and their `likelihood` (n, C). `parameters` pool the scores."""
        n_folds = int(np.clip(_BUDGET // likelihood.size, _FEWEST_NESTED, _MOST_NESTED))
        folds, values = splits.folds(self._groups, n_folds, rng, likelihood.argmax(axis=1)), np.zeros(1)
        for fold in (folds == np.unique(folds)[:, None])[..., None]:
            prior = self.dense_scores(np.where(fold, labels.mean(axis=0), labels)).pooled(parameters)
            scores = self.dense_scores(np.where(fold, prior, normalised(prior * likelihood)))
            values = np.where(fold, scores.values, values)
        return scores._replace(values=values)

    def _gaussians(self, beliefs: Beliefs, use: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return what `use` makes of the positions and held-out classes of a few rows at a time."""
        rows, everyone = self._rows, np.arange(len(self._rows))

        def predict(fitted: ClassGaussians, part: np.ndarray) -> np.ndarray:
            return use(part, fitted.predict(rows[part], beliefs[part] if self._folds is None else None))

        # A dense pass is one of dozens, each quicker than the processes could exchange it.
        run = devices.in_parallel if self.is_dense else devices.shared_out
        folds, found = self._folds or [everyone], []
        for fold in folds:
            others = slice(None) if self._folds is None else np.delete(everyone, fold)
            parts = [fold[block] for block in blocks(len(fold), 2 * max(beliefs.shape[1], rows.shape[1]))]
            fitted = ClassGaussians.fit(rows[others], beliefs[others])
            found.extend(run(partial(predict, fitted), parts))
        return np.concatenate(found)[np.argsort(np.concatenate(folds))]

    def predictor(self, beliefs: sparse.csr_array, weights: np.ndarray, offset: np.ndarray) -> ClassPredictor:
        kernel = None if self._kernel is None else self._kernel.fit(beliefs.toarray())
        forest = None if self._forest is None else self._forest.fit(beliefs)
        gaussians = ClassGaussians.fit(self._rows, beliefs)
        return ClassPredictor(beliefs, gaussians, kernel, weights, forest, offset, self._floor)


def earned_sharpness(weights: np.ndarray, nested: np.ndarray, final: np.ndarray) -> float:
    """Return a factor for the `final` scores (e, n, C), which are sharper than those that set the weights.

    On held-out training rows about a third of that sharpening was earned, and the rest was overconfidence.
    """
    before, after = (np.tensordot(weights, each, 1).std(axis=1).mean() + 1e-9 for each in (nested, final))
    return float((before / after) ** (2 / 3))


_USUAL_Z = 3.0  # the scale of a half-normal prior on the z-score that a real signal would have
_CONVINCING_Z = 3.0  # for the best of several base learners; below it the user is warned
_FEWEST_TESTED = 40  # rows; fewer may not reach that however well they are told apart


def signal_of(scores: np.ndarray, candidates: np.ndarray, given: np.ndarray) -> tuple[float, bool]:
    """Judge out-of-fold scores (e, n, c) by how far beyond chance they favour the `given` labels (n,).

    Return the posterior probability of a signal, from even odds, and whether to warn of its absence.
    """
    choices, is_given = softmax(scores, axis=2), candidates == given[:, None]
    if scores.shape[2] > given.max():
        shares = np.bincount(given, minlength=scores.shape[2]) / len(given)
        gains = ((choices - choices.mean(axis=1, keepdims=True)) * (is_given - shares)).sum(axis=2)
    else:  # on a short list, where the given label has a place whatever its merit
        gains = (choices * is_given).sum(axis=2) - 1 / scores.shape[2]
    z = gains.sum(axis=1) / np.sqrt((gains**2).sum(axis=1) + 1e-30)
    is_doubtful = len(given) >= _FEWEST_TESTED and z.max() <= _CONVINCING_Z
    return float(expit(logsumexp(log_bayes_factor(z), b=1 / len(z)))), bool(is_doubtful)


def log_bayes_factor(z: np.ndarray) -> np.ndarray:
    """For a z-score whose mean is half-normal, against one whose mean is 0."""
    shrinkage = _USUAL_Z**2 / (1 + _USUAL_Z**2)
    return np.log(2 * np.sqrt(1 - shrinkage)) + shrinkage * z**2 / 2 + log_ndtr(np.sqrt(shrinkage) * z)
