"""Small versions of the comparators. Each maps rows (n, d), labels (n,) and a generator to a `Learned`.

docs/results/paper.md says where each definition comes from.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from bayesdml.features.principal import neighbour_unit
from bayesdml.numerics.neighbours import nearest_of_other_class, nearest_of_same_class
from bayesdml.numerics.symmetric import tapered_factor

_FOLDS, _MOST_QUERIES = 3, 1000
_GEODESIC_STEPS = (0.001, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999)
_NCM_STEPS = (1, 2, 4, 8, 16, 32)
_EIG_SMOOTHING, _EIG_STEPS = 0.1, 100  # the best on held-out MNIST training rows
_RIDGE = 1e-6
_PAIRS = 5000  # of each kind, drawn at random
_BML_PRECISIONS, _BML_SWEEPS = (1.0, 30.0, 1e3, 3e4), 20
_RNCA_ROUNDS, _RNCA_STEPS, _RNCA_ANCHORS = 4, 4, 1500
_L1_RANKS, _L1_STEPS = (0.2, 0.5, 1.0), 40  # shares of d; at full rank it is a rotation
_LSSL_BALANCES = (1.0, 1.5, 3.0)


class Similarity(NamedTuple):
    """For unit rows, a query x is like y by y' reward y - |components (x - y)|^2, which is no distance."""

    components: np.ndarray
    reward: np.ndarray


Learned = np.ndarray | Similarity  # the array is a linear map L (k, d)


def sides(learned: Learned, queries: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map both so that Euclidean distance from a query ranks the gallery as the method does."""
    if not isinstance(learned, Similarity):
        return queries @ learned.T, gallery @ learned.T
    queries, gallery = normalize(queries), normalize(gallery)
    rewards = ((gallery @ learned.reward) * gallery).sum(axis=1)
    return (
        np.column_stack([queries @ learned.components.T, np.zeros(len(queries))]),
        np.column_stack([gallery @ learned.components.T, np.sqrt(rewards.max() - rewards)]),
    )


def gmml(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Geometric mean metric learning: a point on the geodesic from S^-1 to D, chosen by cross-validation."""
    return _cross_validated(_geodesic, X, y, rng)


def ncm(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Nearest class mean: the likelihood of a softmax over distances to class means, stopped early."""
    return _cross_validated(_ncm_path, X, y, rng)


def dml_eig(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Maximise the (soft) smallest dissimilar distance at a fixed sum of similar ones, by Frank-Wolfe."""
    similar, dissimilar = (
        (X[:, None] - X[near])[near >= 0]
        for near in (nearest_of_same_class(X, y, 3), nearest_of_other_class(X, y, 3))
    )
    whiten = _power(_ridged(similar.T @ similar / len(similar)), -0.5)
    pairs, n_dims = (dissimilar @ whiten).astype(np.float32), X.shape[1]
    # At this start the trace is 1, and so is the mean squared similar distance.
    matrix, distances = np.eye(n_dims) / n_dims, (pairs**2).mean(axis=1)
    for step in range(_EIG_STEPS):
        pulled = pairs * np.sqrt(softmax(-distances / _EIG_SMOOTHING))[:, None]
        top = eigh(pulled.T @ pulled, subset_by_index=[n_dims - 1, n_dims - 1])[1][:, 0]
        # The start counts as n_dims steps of rank one, which keeps the matrix at full rank.
        size = 1 / (step + n_dims + 1)
        matrix += size * (np.outer(top, top) - matrix)
        distances += size * ((pairs @ top) ** 2 - distances)
    return tapered_factor(matrix) @ whiten


def bml(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Bayesian metric learning: a weight for each principal axis, under a logistic likelihood of pairs."""
    return _cross_validated(partial(_bml_path, rng=rng), X, y, rng)


def rnca(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Robust NCA: neighbours vote on a latent true label, and a learned channel gives the observed one."""
    return _cross_validated(partial(_rnca_path, rng=rng), X, y, rng)


def l1_dml(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """The orthonormal map with the least ratio of similar to dissimilar pairs' summed L1 lengths."""

    def candidates(X: np.ndarray, y: np.ndarray) -> list[Learned]:
        pairs = [each.astype(np.float32) for each in _random_differences(X, y, rng)]
        return [_least_l1_ratio(*pairs, max(1, round(share * X.shape[1]))) for share in _L1_RANKS]

    return _cross_validated(candidates, X, y, rng)


def lssl(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Learned:
    """Gaussian log likelihood ratios of a pair's sum and of its difference, from the similar pairs alone."""
    return _cross_validated(_lssl_path, X, y, rng)


def _random_differences(
    X: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return those of similar pairs and of dissimilar ones."""
    order, counts = np.argsort(y, kind="stable"), np.bincount(y)
    first, other = rng.integers(len(y), size=(2, _PAIRS))
    mate = order[(np.cumsum(counts) - counts)[y[first]] + rng.integers(counts[y[first]])]
    return (X[first] - X[mate])[first != mate], (X[first] - X[other])[y[first] != y[other]]


def _bml_path(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[Learned]:
    axes = np.linalg.eigh(np.cov(X.T))[1].T
    similar, dissimilar = _random_differences(X @ axes.T, y, rng)
    unit = (similar**2).sum(axis=1).mean()
    # A pair's log odds of the answer that it got are these times (threshold, weights).
    features = np.vstack(
        [np.insert(-(similar**2) / unit, 0, 1, axis=1), np.insert(dissimilar**2 / unit, 0, -1, axis=1)]
    )
    means = (_variational_logistic(features, precision) for precision in _BML_PRECISIONS)
    return [np.sqrt(np.maximum(mean[1:, None], 0)) * axes for mean in means]


def _variational_logistic(features: np.ndarray, precision: float) -> np.ndarray:
    """Return the mean of w under the prior N(1, 1 / precision) and the Jaakkola-Jordan bound on sigmoids."""
    touch = np.ones(len(features))
    for _ in range(_BML_SWEEPS):
        curvature = np.tanh(touch / 2) / (2 * touch)
        covariance = np.linalg.inv(
            precision * np.eye(features.shape[1]) + (features.T * curvature) @ features
        )
        mean = covariance @ (precision + features.sum(axis=0) / 2)
        touch = np.sqrt(((features @ (covariance + np.outer(mean, mean))) * features).sum(axis=1))
    return mean


def _rnca_path(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[Learned]:
    """Return the map after each round of EM. Stopping early is what regularises it."""
    y = np.unique(y, return_inverse=True)[1]
    # The nearest rows start at a squared distance of about 4, where a few of them share each vote.
    X = (2 * (X - X.mean(axis=0)) / neighbour_unit(X, rng)).astype(np.float32)
    anchors, one_hot = rng.permutation(len(y))[:_RNCA_ANCHORS], np.eye(y.max() + 1, dtype=np.float32)[y]
    L, path = np.eye(X.shape[1]), []
    channel = 0.8 * np.eye(y.max() + 1) + 0.2 / (y.max() + 1)  # from true to given
    for _ in range(_RNCA_ROUNDS):
        truth = (_choices(L, X, anchors) @ one_hot + 1e-30) * channel[:, y[anchors]].T
        truth /= truth.sum(axis=1, keepdims=True)
        channel = normalize(truth.T @ one_hot[anchors] + 1e-6, "l1")
        arguments, options = (X, anchors, one_hot, truth.astype(np.float32)), {"maxiter": _RNCA_STEPS}
        L = minimize(_rnca_loss, L.ravel(), arguments, "L-BFGS-B", True, options=options).x.reshape(L.shape)
        path.append(L)
    return path


def _choices(L: np.ndarray, X: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return NCA's probabilities (anchors, n) of picking each other row."""
    mapped = X @ L.T.astype(X.dtype)
    scores = 2 * mapped[anchors] @ mapped.T - (mapped**2).sum(axis=1)
    scores -= scores[np.arange(len(anchors)), anchors, None]
    scores[np.arange(len(anchors)), anchors] = -np.inf
    # Smaller ones would be denormal numbers, which make the products that follow very slow.
    return softmax(np.maximum(scores, scores.max(axis=1, keepdims=True) - 40), axis=1)


def _rnca_loss(
    flat: np.ndarray, X: np.ndarray, anchors: np.ndarray, one_hot: np.ndarray, truth: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the expected negative log probability of the anchors' true labels, and its gradient."""
    L = flat.reshape(X.shape[1], -1)
    choices = _choices(L, X, anchors)
    votes = choices @ one_hot
    pulls = choices * ((truth / votes) @ one_hot.T - 1)  # each row sums to 0
    cross = X[anchors].T @ (pulls @ X)
    gradient = 2 * L @ (X.T @ (pulls.sum(axis=0)[:, None] * X) - cross - cross.T)
    return -float((truth * np.log(votes)).sum()) / len(anchors), gradient.ravel() / len(anchors)


def _least_l1_ratio(similar: np.ndarray, dissimilar: np.ndarray, rank: int) -> np.ndarray:
    """Start from the least ratio of squared lengths, and descend among the orthonormal maps."""
    if rank == similar.shape[1]:
        return np.eye(rank)
    S, D, ratio = similar.T @ similar, dissimilar.T @ dissimilar, 1.0
    for _ in range(5):
        W = np.linalg.eigh(S - ratio * D)[1][:, :rank]
        ratio = np.trace(W.T @ S @ W) / np.trace(W.T @ D @ W)

    def log_ratio(W: np.ndarray) -> tuple[float, np.ndarray]:
        a, b = similar @ W, dissimilar @ W
        top, bottom = np.abs(a).sum(), np.abs(b).sum()
        return np.log(top / bottom), similar.T @ np.sign(a) / top - dissimilar.T @ np.sign(b) / bottom

    (value, slope), step = log_ratio(W), 1.0
    for _ in range(_L1_STEPS):
        u, _, v = np.linalg.svd(W - step * (slope - W @ slope.T @ W), full_matrices=False)
        if (found := log_ratio(u @ v))[0] < value:
            W, (value, slope), step = u @ v, found, 1.5 * step
        else:
            step /= 3
    return W.T.astype(float)


def _lssl_path(X: np.ndarray, y: np.ndarray) -> list[Learned]:
    """The score is m' A m - balance e' B e, for the sum m and the difference e of two unit rows."""
    X, counts = normalize(X), np.bincount(y)
    sums = _class_means(X, y) * counts[:, None]
    # Over all ordered pairs of classmates, the sums of x x' and of x y'.
    own, cross = X.T @ ((counts[y, None] - 1) * X), sums.T @ sums - X.T @ X
    of_sums, of_differences, of_unlike = (
        np.linalg.inv(_ridged(2 * scatter / (counts @ (counts - 1))))
        for scatter in (own + cross, own - cross, own)
    )
    A, B = of_unlike - of_sums, of_differences - of_unlike
    # Where wrong labels make classmates anticorrelated, both are negative; those directions are dropped.
    A, B = (root.T @ root for root in (tapered_factor(A), tapered_factor(B)))
    return [Similarity(tapered_factor(A + balance * B), 2 * A) for balance in _LSSL_BALANCES]


def _geodesic(X: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """S and D are the scatters of all similar and all dissimilar pairs, which have a closed form."""
    counts, centred = np.bincount(y), X - X.mean(axis=0)
    within = X - _class_means(X, y)[y]
    similar = within.T @ (counts[y, None] * within)
    dissimilar = len(X) * centred.T @ centred - similar
    root, inverse_root = _power(_ridged(similar), 0.5), _power(_ridged(similar), -0.5)
    return [_power(root @ _ridged(dissimilar) @ root, t / 2) @ inverse_root for t in _GEODESIC_STEPS]


def _ncm_path(X: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    y = np.unique(y, return_inverse=True)[1]
    X = (X - X.mean(axis=0)) / X.std(axis=0).max()
    means, n_dims = _class_means(X, y), X.shape[1]
    path: list[np.ndarray] = []

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        L = flat.reshape(n_dims, n_dims)
        pulled = means @ L.T @ L
        log_proba = log_softmax(X @ pulled.T - (pulled * means).sum(axis=1) / 2, axis=1)
        slopes = np.exp(log_proba)
        slopes[np.arange(len(y)), y] -= 1
        cross = X.T @ slopes @ means
        gradient = L @ (cross + cross.T - means.T @ (slopes.sum(axis=0)[:, None] * means))
        return -log_proba[np.arange(len(y)), y].mean(), gradient.ravel() / len(y)

    options = {"maxiter": _NCM_STEPS[-1]}
    minimize(loss, np.eye(n_dims).ravel(), jac=True, method="L-BFGS-B", callback=path.append, options=options)
    return [path[min(steps, len(path)) - 1].reshape(n_dims, n_dims) for steps in _NCM_STEPS]


def _cross_validated(
    candidates: Callable[[np.ndarray, np.ndarray], list[Learned]],
    X: np.ndarray,
    y: np.ndarray,
    rng: np.random.Generator,
) -> Learned:
    """Pick the candidate whose 3-NN vote best predicts the given labels of held-out training rows."""
    folds, scores = np.empty(len(y), dtype=int), []
    folds[np.lexsort((rng.random(len(y)), y))] = np.arange(len(y)) % _FOLDS
    for fold in range(_FOLDS):
        kept, held = folds != fold, rng.permutation(np.flatnonzero(folds == fold))[:_MOST_QUERIES]
        mapped = (sides(each, X[held], X[kept]) for each in candidates(X[kept], y[kept]))
        scores.append([KNeighborsClassifier(3).fit(G, y[kept]).score(Q, y[held]) for Q, G in mapped])
    return candidates(X, y)[np.mean(scores, axis=0).argmax()]


def _class_means(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    sums = np.zeros((y.max() + 1, X.shape[1]))
    np.add.at(sums, y, X)
    return sums / np.maximum(np.bincount(y), 1)[:, None]


def _ridged(scatter: np.ndarray) -> np.ndarray:
    return scatter + _RIDGE * np.trace(scatter) / len(scatter) * np.eye(len(scatter))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent) @ vectors.T
