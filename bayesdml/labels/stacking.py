"""Stacking: p(class | row) is a softmax of a weighted sum of the base learners' scores."""

import numpy as np
from scipy.special import softmax

# In the order of `learner_scores`, by their number: typical fitted values on held-out training labels.
_USUAL_WEIGHTS = {
    3: np.array([-0.7, 0.6, 0.8]),
    5: np.array([-1.0, 0.15, 0.3, 1.1, 0.35]),
    6: np.array([-0.7, 0.1, 0.2, 0.5, 0.15, 0.9]),
}
# Of each weight's prior. It is weaker among trees, since on a skewed table the others may be of no use.
_PRECISION, _PRECISION_WITH_TREES = 40.0, 5.0
# Of their common factor, which may well be 0.3 or 1.7, and of the class shares' weight, which follows it.
_SCALE_PRECISION = 4.0
# Shares of an even guess, so that no base learner can rule a class out.
_VOTE_FLOOR, _GAUSSIAN_FLOOR, _TREE_FLOOR = 0.2, 0.1, 0.05
_FITTED_ROWS = 10_000  # plenty for six weights
_MOST_STEPS, _SETTLED = 12, 0.02  # Newton steps, and the gain in nats that ends them


def learner_scores(
    n_classes: int,
    share: np.ndarray,
    vote: np.ndarray,
    gaussian: np.ndarray,
    kernel: np.ndarray | None = None,
    trees: np.ndarray | None = None,
) -> np.ndarray:
    """Turn the base learners' outputs, each (n, c), into scores (n_scores, n, c)."""
    scores = [
        np.broadcast_to(np.log(share + 0.5 / n_classes), vote.shape),
        np.log(vote + _VOTE_FLOOR / n_classes),
        np.log(gaussian + _GAUSSIAN_FLOOR / n_classes),
    ]
    if kernel is not None:
        scores += [5 * kernel, np.log(np.maximum(kernel, 0) + min(0.05, 0.5 / n_classes))]
    if trees is not None:
        scores.append(np.log(trees + _TREE_FLOOR / n_classes))
    return np.stack(scores)


def usual_weights(scores: np.ndarray) -> np.ndarray:
    return _USUAL_WEIGHTS[len(scores)]


def pool(weights: np.ndarray, scores: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    return softmax(np.tensordot(weights, scores, 1) + offset, axis=1)


def fit_weights(
    start: np.ndarray, scores: np.ndarray, offset: np.ndarray, likelihood: np.ndarray, any_scale: bool = False
) -> tuple[np.ndarray, float]:
    """Return the likeliest weights and their log posterior, given the answers' likelihood (n, c).

    With `any_scale` they may shrink or grow together. In EM that would pass wrong labels off as overlap.
    """
    usual = usual_weights(scores)
    covariance = np.eye(len(usual)) / (_PRECISION_WITH_TREES if len(usual) == 6 else _PRECISION)
    if any_scale:
        covariance += (np.outer(usual, usual) + np.diag(np.arange(len(usual)) == 0)) / _SCALE_PRECISION
    precision, some = np.linalg.inv(covariance), slice(None, None, -(-len(likelihood) // _FITTED_ROWS))

    def evaluate(weights: np.ndarray, rows: slice) -> tuple[float, np.ndarray, np.ndarray]:
        prior = pool(weights, scores[:, rows], offset[rows])
        joint = prior * likelihood[rows]
        evidence = joint.sum(axis=1, keepdims=True) + 1e-300
        value = np.log(evidence).sum() - (weights - usual) @ precision @ (weights - usual) / 2
        return float(value), prior, joint / evidence

    weights, (value, prior, posterior) = start, evaluate(start, some)
    for _ in range(_MOST_STEPS):
        slopes = np.einsum("enc,nc->en", scores[:, some], posterior - prior)
        gradient = slopes.sum(axis=1) - precision @ (weights - usual)
        # The rows' slopes estimate the curvature. Only the class shares may have a negative weight.
        free, step = (weights > 0) | (gradient > 0) | (np.arange(len(usual)) == 0), np.zeros(len(usual))
        step[free] = np.linalg.solve((slopes @ slopes.T + precision)[np.ix_(free, free)], gradient[free])
        if step @ gradient < _SETTLED:
            break
        for size in (1, 0.3, 0.1):
            trial = weights + size * step
            trial[1:] = np.maximum(trial[1:], 0)
            if (found := evaluate(trial, some))[0] > value:
                weights, (value, prior, posterior) = trial, found
                break
        else:
            break
    return weights, value if some.step == 1 else evaluate(weights, slice(None))[0]


def normalised(weights: np.ndarray) -> np.ndarray:
    weights = weights + 1e-300
    return weights / weights.sum(axis=1, keepdims=True)
