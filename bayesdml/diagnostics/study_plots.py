"""Plots for a similarity study: the map of its items, and the predictive check of its answers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from sklearn.base import BaseEstimator

from bayesdml._checks import check_integer, check_number
from bayesdml._findings import UnavailableError
from bayesdml._types import TableLike
from bayesdml.diagnostics.plots import fitted_metric, new_axes, unit_square
from bayesdml.queries.answers import first_chances, has_answers, observations, thinned, under_draws
from bayesdml.queries.distances import equal_draws

_MAP_DRAWS, _CHECK_DRAWS = 400, 200
_MOST_LABELS = 120  # more cannot be read
_MOST_CHECKED = 100_000  # trials times their possible answers: 160 MB under all the draws
_SIDES = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)]


def plot_items(
    model: BaseEstimator,
    X: TableLike,
    *,
    probability: float = 0.9,
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the items on the first two axes of `transform`, each in an ellipse that holds this probability.

    The ellipses are fitted to `sample_embedding`. Each axis says what share of the items' variance it shows.

    Parameters
    ----------
    model : a fitted BLMNN or BLMNNClassifier
    X : (n, n_features)
    probability : float
    labels : (n,) or None
        By default up to 120 items are labelled, by a frame's index or else by position.
    ax : Axes or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> len(plot_items(BLMNN().fit(X, y), X[::10]).patches)
    15
    """
    metric, probability = fitted_metric(model), check_number("probability", probability, 0, 1)
    metric._uncertain()
    if len(metric.components_) < 2:
        raise ValueError("A map takes two components, but this metric has one. Use plot_distances.")
    mapped, draws = metric._embedding(X, _MAP_DRAWS, 2, 0)
    points, shares = mapped[:, :2], mapped.var(axis=0) / (mapped.var(axis=0).sum() or 1)
    if labels is not None and len(labels) != len(points):
        raise ValueError(f"There are {len(points)} items but {len(labels)} labels; give one for each item.")
    if labels is None and len(points) <= _MOST_LABELS:
        labels = list(X.index if isinstance(X, pd.DataFrame) else range(len(points)))
    ax = new_axes(ax, 6.4, 5.6)
    colour = ax.plot(*points.T, "o", markersize=3)[0].get_color()
    for point, offsets in zip(points, np.swapaxes(draws - points, 0, 1), strict=True):
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
        spreads = np.sqrt(np.maximum(variances, 1e-200))
        radius = np.quantile(np.linalg.norm(offsets @ axes / spreads, axis=1), probability)
        width, height = 2 * spreads * radius
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        style = {"facecolor": (colour, 0.12), "edgecolor": (colour, 0.45), "linewidth": 0.6}
        ax.add_patch(Ellipse(point, width, height, angle=angle, **style))
    ax.set(xlabel=f"axis 1 ({shares[0]:.0%} of the variance)", ylabel=f"axis 2 ({shares[1]:.0%})")
    ax.set_title(f"Items with {probability:.0%} credible regions", size="medium")
    ax.margins(0.1)
    ax.set_aspect("equal", adjustable="datalim")
    if labels is not None:
        _label(ax, points, [str(label) for label in labels])
    return ax


def _label(ax: Axes, points: np.ndarray, labels: list[str]) -> None:
    """Put each label where it covers least of the points and of the labels before it."""
    ax.figure.canvas.draw()
    pixel, places = 72 / ax.figure.dpi, ax.transData.transform(points)
    taken = np.hstack([places - 2.5 / pixel, places + 2.5 / pixel])
    sides, gaps = np.tile(_SIDES, (4, 1)), np.repeat([3, 11, 20, 30], len(_SIDES))[:, None] / pixel
    for point, place, label in zip(points, places, labels, strict=True):
        text = ax.annotate(label, point, size=7, parse_math=False)
        size = np.array(text.get_window_extent().size)
        text.remove()
        centres = place + sides * (gaps + size / 2)
        boxes = np.hstack([centres - size / 2, centres + size / 2])
        overlaps = np.minimum(boxes[:, None, 2:], taken[:, 2:]) - np.maximum(boxes[:, None, :2], taken[:, :2])
        is_outside = (boxes[:, :2] < ax.bbox.min).any(axis=1) | (boxes[:, 2:] > ax.bbox.max).any(axis=1)
        best = (np.maximum(overlaps, 0).prod(axis=2).sum(axis=1) + is_outside * size.prod()).argmin()
        taken = np.vstack([taken, boxes[best]])
        leader = {"arrowstyle": "-", "color": "0.5", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 1}
        ax.annotate(
            label,
            point,
            tuple((centres[best] - place) * pixel),
            textcoords="offset points",
            size=7,
            ha="center",
            va="center",
            parse_math=False,
            arrowprops=leader if best >= len(_SIDES) else None,
        ).set_in_layout(False)


def plot_answers(
    model: BaseEstimator, *, n_bins: int = 10, probability: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw how often answers were given, against their predicted probability, with the predictive band.

    Each possible answer to each of the fit's judgements falls in one of `n_bins` even bins. The band holds,
    with this probability, the shares in studies simulated from the posterior. Points outside it show a
    misfit. A ranking counts by its first pick, and of a large study a random part is used.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesdml import BLMNN
    >>> rng = np.random.default_rng(0)
    >>> X, T = rng.normal(size=(40, 3)), rng.random((250, 40)).argsort()[:, :3]
    >>> gaps = ((X[T[:, 0]] - X[T[:, 2]]) ** 2 - (X[T[:, 0]] - X[T[:, 1]]) ** 2).sum(axis=1, keepdims=True)
    >>> T = np.where(gaps > rng.logistic(size=(250, 1)), T, T[:, [0, 2, 1]])
    >>> plot_answers(BLMNN().fit(X, triplets=T)).get_ylabel()
    'share of times given'
    """
    n_bins, probability = check_integer("n_bins", n_bins), check_number("probability", probability, 0, 1)
    fit = fitted_metric(model)._result()
    fit.training_rows("plot_answers")
    if not has_answers(fit):
        raise UnavailableError(
            "plot_answers needs a fit on judgements, with a likelihood of people's answers."
        )
    (trials, at), likelihood = observations(fit), fit.problem.model.likelihood
    rng, possible = np.random.default_rng(fit.seed), likelihood.possible_answers(trials)
    at, draws = rng.permutation(at)[: _MOST_CHECKED // len(possible)], thinned(equal_draws(fit), _CHECK_DRAWS)
    parts = under_draws(draws, fit.problem.rows, trials)
    chances = np.concatenate([first_chances(likelihood, *part)[..., at] for _, part in parts], axis=1)
    predicted, weights = chances.mean(axis=1), trials.weights[at]
    bins = np.minimum(predicted * n_bins, n_bins - 1).astype(int).ravel()
    totals = np.bincount(bins, np.tile(weights, len(possible)), n_bins)

    def shares(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, (values * weights).ravel(), n_bins)[totals > 0] / totals[totals > 0]

    simulated = []
    for draw in np.arange(_CHECK_DRAWS) % chances.shape[1]:
        picks = (chances[:-1, draw].cumsum(axis=0) < rng.random(len(at))).sum(axis=0)
        simulated.append(shares(possible == possible[picks, 0]))
    band = np.quantile(simulated, [0.5 - probability / 2, 0.5 + probability / 2], axis=0)
    x, observed = shares(predicted), shares(possible == trials.answers[at, 0])
    ax = unit_square(ax, "predicted probability of an answer", "share of times given")
    ax.fill_between(x, *band, alpha=0.35, linewidth=0, label=f"{probability:.0%} of simulated studies")
    ax.plot(x, observed, "o", color="black", markersize=3.5, label="observed")
    ax.legend(frameon=False, loc="upper left")
    return ax
