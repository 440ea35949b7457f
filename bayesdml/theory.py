"""The analysis in section III of Wang and Tan (2018): label-noisy triplets, and bounds on what they do.

The paper leaves its constants open, so each is an argument; docstrings give the paper's symbol. The bounds
are about Algorithm 1 (`inference="paper"`) and LMNN, and they assume independent triplets, which triplets
that share rows are not. They show how errors scale, and are no guarantee for a fitted model.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_array

from bayesdml._checks import check_integer, check_number
from bayesdml._types import TableLike
from bayesdml.evidence.reading import read_labels

__all__ = [
    "generalization_bound",
    "influence_bound",
    "label_noisy_triplets",
    "lmnn_generalization_bound",
    "sample_complexity",
    "step_influence_bound",
]


def label_noisy_triplets(
    X: TableLike, y: ArrayLike, *, threshold: float, n_neighbors: int = 10
) -> np.ndarray:
    """Return the label-noisy triplets (i, j, l) of Definition 1.

    Rows j and l are among the nearest to row i. By the labels, j is in i's class and l is not, yet j's
    squared Euclidean distance exceeds l's by at least `threshold`.

    Parameters
    ----------
    X, y : array-like of shapes (n, n_features) and (n,)
        The rows, dense or sparse, and their labels.
    threshold : float
        C_d, the least gap between the two squared distances.
    n_neighbors : int
        The size of each row's neighbourhood.

    Returns
    -------
    ndarray of shape (t, 3)
        Row positions, sorted by i.

    Examples
    --------
    >>> from bayesdml.theory import label_noisy_triplets
    >>> label_noisy_triplets([[0], [1], [3]], ["a", "b", "a"], threshold=6).tolist()
    [[0, 2, 1]]
    """
    threshold = check_number("threshold", threshold)
    rows = check_array(X, accept_sparse="csr", dtype=np.float64, ensure_min_samples=3, input_name="X")
    labels = read_labels(y, rows.shape[0])[1]
    count = min(check_integer("n_neighbors", n_neighbors, 2), len(labels) - 1)
    # Distances come from dot products, which lose their digits on rows far from the origin.
    rows = rows - rows[0] if isinstance(rows, np.ndarray) else rows
    distances, near = NearestNeighbors(n_neighbors=count).fit(rows).kneighbors()
    squared, same = distances**2, labels[near] == labels[:, None]
    found = []
    for rank in range(count):
        # Squaring a root can put a gap that equals the threshold just under it.
        gaps = squared[:, rank, None] * (1 + 1e-12) - squared
        anchors, impostors = np.nonzero(same[:, rank, None] & ~same & (gaps >= threshold))
        found.append(np.column_stack([anchors, near[anchors, rank], near[anchors, impostors]]))
    return np.unique(np.concatenate(found), axis=0)


def step_influence_bound(triplet_norm: float, *, n_parameters: int, max_entry: float) -> float:
    """Return how far one step of Algorithm 1 can move the matrix, in Frobenius norm (Eq. 17).

    The proof drops the prior mean; with one whose entries are also within B, the bound holds for step sizes
    up to 2/3.

    Parameters
    ----------
    triplet_norm : float
        The Frobenius norm of a a' - b b', for a = x_i - x_j and b = x_i - x_l.
    n_parameters : int
        M = D^2, the number of entries in the matrix.
    max_entry : float
        B, the largest size of an entry.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.theory import step_influence_bound
    >>> step_influence_bound(6.0, n_parameters=4, max_entry=1.0)
    4.5
    """
    return 2 * _largest_norm(n_parameters, max_entry) + 3 / check_number("triplet_norm", triplet_norm)


def influence_bound(
    n_triplets: int, *, n_parameters: int, max_entry: float, threshold: float, training_constant: float
) -> float:
    """Return beta, how far one label-noisy triplet can move Algorithm 1's result (Eq. 53).

    Parameters
    ----------
    n_triplets : int
        The number of training triplets.
    n_parameters, max_entry : int and float
        As in `step_influence_bound`.
    threshold : float
        As in `label_noisy_triplets`.
    training_constant : float
        C_gamma. The paper assumes the factor C_gamma / n_triplets.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.theory import influence_bound
    >>> influence_bound(8, n_parameters=4, max_entry=1.0, threshold=3.0, training_constant=1.0)
    0.75
    """
    share = check_number("training_constant", training_constant) / check_integer("n_triplets", n_triplets)
    return share * _largest_norm(n_parameters, max_entry) * (2 + 3 / check_number("threshold", threshold))


def generalization_bound(
    empirical_loss: float,
    n_triplets: int,
    noise_level: float,
    *,
    lipschitz: float,
    threshold: float,
    max_loss: float,
    noise_cost: float,
    delta: float = 0.05,
) -> float:
    """Return the bound on Algorithm 1's expected loss that holds with probability 1 - delta (Eq. 20).

    Parameters
    ----------
    empirical_loss : float
        The mean loss in training.
    n_triplets : int
        The number of training triplets.
    noise_level : float
        The label-noisy share of them (xi), from 0 to below 1.
    lipschitz : float
        C_L, the loss's Lipschitz constant.
    threshold : float
        C_d, which defines the label-noisy triplets.
    max_loss : float
        C_m, the largest loss.
    noise_cost : float
        C_beta, which is lipschitz * `influence_bound` * the number of clean triplets.
    delta : float
        The probability that the bound fails.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.theory import generalization_bound
    >>> constants = dict(lipschitz=1.0, threshold=1.0, max_loss=1.0, noise_cost=1.0)
    >>> [round(generalization_bound(0.1, 10_000, noise, **constants), 2) for noise in (0.0, 0.2)]
    [0.15, 0.4]
    """
    penalty = _noise_penalty(noise_level, noise_cost)
    n_clean = check_integer("n_triplets", n_triplets) * (1 - noise_level)
    radius = check_number("threshold", threshold)
    return penalty + _clean_bound(empirical_loss, n_clean, lipschitz, radius, max_loss, delta)


def lmnn_generalization_bound(
    empirical_loss: float,
    n_triplets: int,
    *,
    lipschitz: float,
    radius: float,
    max_loss: float,
    delta: float = 0.05,
) -> float:
    """Return the bound on LMNN's expected loss that holds with probability 1 - delta (Eq. 21).

    Parameters
    ----------
    empirical_loss, n_triplets : float and int
        As in `generalization_bound`.
    lipschitz, max_loss, delta : float
        As in `generalization_bound`.
    radius : float
        C_R, which is sqrt(M) B times the largest norm of any triplet, noisy ones too.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.theory import lmnn_generalization_bound
    >>> round(lmnn_generalization_bound(0.1, 10_000, lipschitz=1.0, radius=50.0, max_loss=1.0), 2)
    1.13
    """
    count, radius = check_integer("n_triplets", n_triplets), check_number("radius", radius)
    return _clean_bound(empirical_loss, count, lipschitz, radius, max_loss, delta)


def sample_complexity(
    epsilon: float, noise_level: float, *, noise_cost: float, scale: float, exponent: float
) -> float:
    """Return how many triplets bring the expected loss within `epsilon` of the best (Eq. 22).

    Parameters
    ----------
    epsilon : float
        The excess loss allowed.
    noise_level, noise_cost : float
        As in `generalization_bound`.
    scale, exponent : float
        C_S and d_H. Without noise it takes C_S * epsilon^-d_H triplets; both depend on the confidence wanted.

    Returns
    -------
    float
        Unrounded. It is infinite once noise_level reaches epsilon / (noise_cost + epsilon), where noise alone
        uses up the allowance.

    Examples
    --------
    >>> from bayesdml.theory import sample_complexity
    >>> [sample_complexity(0.25, noise, noise_cost=1.0, scale=1.0, exponent=2) for noise in (0.0, 0.3)]
    [16.0, inf]
    """
    allowance = check_number("epsilon", epsilon) - _noise_penalty(noise_level, noise_cost)
    scale, exponent = check_number("scale", scale), check_number("exponent", exponent)
    try:
        return scale * allowance**-exponent / (1 - noise_level) if allowance > 0 else math.inf
    except OverflowError:
        return math.inf


def _largest_norm(n_parameters: int, max_entry: float) -> float:
    return math.sqrt(check_integer("n_parameters", n_parameters)) * check_number("max_entry", max_entry)


def _noise_penalty(noise_level: float, noise_cost: float) -> float:
    share = check_number("noise_level", noise_level, 0, 1, include_low=True)
    return check_number("noise_cost", noise_cost, include_low=True) * share / (1 - share)


def _clean_bound(
    loss: float, count: float, lipschitz: float, radius: float, max_loss: float, delta: float
) -> float:
    capacity = 2 * check_number("lipschitz", lipschitz) * radius
    confidence = math.sqrt(2 * math.log(2 / check_number("delta", delta, 0, 1)))
    slack = (capacity + check_number("max_loss", max_loss) * confidence) / math.sqrt(count)
    return check_number("empirical_loss", loss, include_low=True) + slack
