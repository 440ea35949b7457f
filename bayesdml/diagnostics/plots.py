"""Plots of distances, of the metric, of annotators, of a fit's progress and of the checks on it."""

import math
from collections.abc import Sequence
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesdml._checks import check_integer
from bayesdml._types import TableLike
from bayesdml.numerics.symmetric import row_dot

_MARKERS = "osD^vP*X<>"
_ANNOTATED_FEATURES = 8  # beyond this the text no longer fits its cell


def new_axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def unit_square(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Return axes for one share against another, with the line on which they are equal."""
    ax = new_axes(ax, 4.4, 4.2)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=0.8)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(0, 1), ylim=(0, 1))
    return ax


def fitted_metric(model: BaseEstimator) -> BaseEstimator:
    if getattr(model, "_KIND", None) not in ("blmnn", "classifier"):
        raise ValueError(f"This plot needs a BLMNN or a BLMNNClassifier; got a {type(model).__name__}.")
    check_is_fitted(model)
    return vars(model).get("metric_", model)


def plot_distances(
    model: BaseEstimator,
    A: TableLike,
    B: TableLike,
    *,
    probability: float = 0.9,
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean and central interval of the squared distance from A[i] to B[i], each (n, n_features).

    Parameters
    ----------
    model : a fitted BLMNN or BLMNNClassifier
    A, B : (n, n_features)
    probability : float
    labels : (n,) or None
        Names for the pairs.
    ax : Axes or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> plot_distances(BLMNN().fit(X, y), X[:3], X[50:53]).get_ylabel()
    'pair'
    """
    distance = fitted_metric(model).predict_distance(A, B)
    lower, upper = distance.interval(probability)
    if labels is not None and len(labels) != len(distance):
        raise ValueError(f"There are {len(distance)} pairs but {len(labels)} labels; give one for each pair.")
    ax, positions = new_axes(ax), np.arange(len(distance))
    (points,) = ax.plot(distance.mean, positions, "o", markersize=4)
    ax.hlines(positions, lower, upper, color=points.get_color())
    if labels is None:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        ax.set_yticks(positions, list(map(str, labels)), parse_math=False)
    ax.set(xlabel=f"squared distance, with {probability:.0%} interval", ylabel="pair")
    ax.set_ylim(len(distance) - 0.5, -0.5)
    return ax


def plot_metric(model: BaseEstimator, *, max_features: int = 20, ax: Axes | None = None) -> Axes:
    """Draw the posterior mean matrix (n_features, n_features), crossing out the entries it is unsure of.

    Entries are per standard deviation of each feature, so they do not depend on units. An entry is crossed
    out if it is within two posterior standard deviations of 0; small matrices show mean and standard
    deviation as text, in grey for such entries. Of many features, the `max_features` that weigh most appear.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> plot_metric(BLMNN().fit(X, y)).images[0].get_array().shape
    (4, 4)
    """
    model = fitted_metric(model)
    space, variances = model._space, model._result().axis_variances
    if not space.is_linear:
        raise ValueError(
            "With a kernel the matrix is not over the columns of X, so there is nothing to plot."
        )
    posterior, projection = model.posterior_.working, model.posterior_.projection
    # The features' spread, as far as the working space holds it.
    unit = np.linalg.norm(space.projection, axis=0)
    unit[unit == 0] = 1
    inverse = np.linalg.pinv(space.projection / unit)
    spread = np.sqrt(inverse**2 @ variances) / unit
    axes = (projection * spread).T
    weight = row_dot(axes @ posterior.mean, axes)
    shown = np.sort(np.argsort(-weight)[: check_integer("max_features", max_features)])
    axes, n = axes[shown], len(shown)
    mean = axes @ posterior.mean @ axes.T
    # Polarisation: u' A v is a quarter of the difference between the distances along u + v and u - v.
    plus, minus = ((axes[:, None] + sign * axes).reshape(n * n, -1) for sign in (1, -1))
    variance = posterior.variance(plus) + posterior.variance(minus) - 2 * posterior.covariance(plus, minus)
    std = np.sqrt(np.maximum(variance, 0)).reshape(n, n) / 4
    unsure, limit = np.abs(mean) < 2 * std, np.abs(mean).max()

    ax = new_axes(ax, 6.4, 5.2)
    image = ax.imshow(mean, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.figure.colorbar(image, ax=ax, label="entry, per standard deviation of each feature")
    if n <= _ANNOTATED_FEATURES:
        for (i, j), value in np.ndenumerate(mean):
            colour = "white" if abs(value) > 0.6 * limit else "0.55" if unsure[i, j] else "black"
            ax.text(j, i, f"{value:.3g}\n±{std[i, j]:.2g}", ha="center", va="center", color=colour, size=8)
    else:
        ax.plot(*np.nonzero(unsure), "x", color="0.45", markersize=4, markeredgewidth=0.7)
    known = model._columns_.encoded_names
    names = np.asarray(shown if known is None else known[shown], str)
    ax.set_xticks(range(n), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    ax.set_yticks(range(n), names, parse_math=False)
    ax.set_title(f"{'Grey' if n <= _ANNOTATED_FEATURES else 'Crossed'}: within 2 sd of zero", size="medium")
    return ax


def plot_relevance(model: BaseEstimator, *, max_columns: int = 20, ax: Axes | None = None) -> Axes:
    """Draw `feature_relevance_` with its 90% intervals, for the `max_columns` that matter most.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> plot_relevance(BLMNN().fit(X, y)).get_yticklabels()[0].get_text()
    'petal length (cm)'
    """
    count = check_integer("max_columns", max_columns)
    table = fitted_metric(model).feature_relevance_.nlargest(count, "relevance")
    ax, positions = new_axes(ax, 6.4, 1.2 + 0.25 * len(table)), np.arange(len(table))
    ax.axvline(0, color="0.7", linewidth=0.8)
    (points,) = ax.plot(table["relevance"], positions, "o", markersize=4)
    ax.hlines(positions, table["lower"], table["upper"], color=points.get_color())
    ax.set_yticks(positions, list(map(str, table.index)), parse_math=False)
    ax.set(xlabel="share of what separates, with 90% interval", ylim=(len(table) - 0.5, -0.5))
    return ax


def plot_learning_curve(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw the backend's trace (n,): its objective, ELBO or log posterior as the run went on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> plot_learning_curve(BLMNN().fit(X, y)).get_ylabel()
    'negative log posterior'
    """
    report = fitted_metric(model).backend_posterior_.report
    if not len(report.trace):
        raise ValueError("This model's backend kept no learning curve; it should return Report(trace=...).")
    ax, trace = new_axes(ax), report.trace
    steps = np.arange(1, len(trace) + 1) * max(report.n_iter, 1) / len(trace)
    (line,) = ax.plot(steps, trace, linewidth=1, marker="." if len(trace) < 50 else "")
    if (window := len(trace) // 40) >= 5:
        line.set_alpha(0.3)
        smooth = np.convolve(trace, np.full(window, 1 / window), "valid")
        ax.plot(steps[window // 2 :][: len(smooth)], smooth, color=line.get_color())
    ax.set(xlabel="step", ylabel=report.trace_name)
    return ax


def plot_coverage(coverage: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the table from `check_coverage`, of shape (n, 4), with bars of two standard errors.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"pairs": "random", "nominal": [0.9], "observed": 0.88, "standard_error": 0.02})
    >>> plot_coverage(table).get_xlabel()
    'nominal coverage'
    """
    ax = unit_square(ax, "nominal coverage", "observed coverage")
    for kind, rows in coverage.groupby("pairs", sort=False):
        errors, label = 2 * rows["standard_error"], f"{kind} pairs"
        ax.errorbar(rows["nominal"], rows["observed"], errors, marker="o", markersize=4, label=label)
    ax.legend(frameon=False)
    return ax


def plot_comparison(table: pd.DataFrame, *, n_pairs: int = 6, ax: Axes | None = None) -> Axes:
    """Draw the same `n_pairs` distances (up to 20) under each row of a `compare_inference` table.

    Each has its mean and 90% interval, relative to the reference's mean. Select rows to leave backends out.
    One with another model has hollow markers and does not set the scale. An arrow marks a mean beyond that.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import compare_inference
    >>> X, y = load_iris(return_X_y=True)
    >>> plot_comparison(compare_inference(X, y, ["laplace", "cavi"])).get_xlabel()
    'pair'
    """
    distances = getattr(table, "attrs", {}).get("distances", {})
    listed = table.index.unique(0) if distances else ()
    names = [name for name in listed if name in distances]
    if not names:
        raise ValueError("table must be a DataFrame from compare_inference in which some backend ran.")
    reference = table.attrs["reference"] if table.attrs["reference"] in distances else names[0]
    unit = np.array(distances[reference][0])
    pairs = np.flatnonzero(unit > 0)[: check_integer("n_pairs", n_pairs)]
    ax = new_axes(ax, 7.5)
    values = {name: np.array(distances[name])[:, pairs] / unit[pairs] for name in names}
    is_other = table["other_model"].eq(True) if "other_model" in table else []
    others = set(table.index.get_level_values(0)[is_other])
    scaled = np.concatenate([values[name] for name in names if name not in others] or [*values.values()])
    low, high = np.array([scaled.min(), scaled.max()]) + (0.15 * np.ptp(scaled) + 0.01) * np.array([-1, 1])
    for offset, name, marker in zip(np.linspace(-0.4, 0.4, len(names) + 2)[1:-1], names, cycle(_MARKERS)):
        (mean, lower, upper), x = values[name], np.arange(len(pairs)) + offset
        label, fill = (f"{name} (another model)", "none") if name in others else (name, "full")
        colour = ax.plot(x, mean, marker, markersize=5, fillstyle=fill, label=label)[0].get_color()
        ax.vlines(x, lower, upper, color=colour, linewidth=1.8)
        for is_beyond, edge, arrow in (
            (mean < low, low, r"$\downarrow$"),
            (mean > high, high, r"$\uparrow$"),
        ):
            edges = np.full(is_beyond.sum(), edge)
            ax.scatter(x[is_beyond], edges, 90, color=colour, marker=arrow, clip_on=False)
    ax.set_ylim(low, high)
    ax.axhline(1, color="0.7", linewidth=0.8, zorder=0)
    ax.set_xticks(range(len(pairs)), [("nearest", "random")[pair % 2] for pair in pairs])
    ax.set(xlabel="pair", ylabel=f"squared distance / its mean under {reference}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


_MOST_PANELS, _PANELS_ACROSS, _PANEL_INCHES = 12, 4, 2.4
_LONGEST_NAME = 14  # characters that fit beside or above a panel


def plot_annotators(
    model: BaseEstimator, annotators: Sequence[object] | None = None, *, max_classes: int = 12
) -> Figure:
    """Draw `annotator_confusion` for several annotators, a panel for each, after a fit on `answers`.

    A reliable annotator shows a dark diagonal, one who guesses an even square, and one who swaps two
    classes two dark cells off the diagonal.

    Parameters
    ----------
    model : a fitted BLMNN or BLMNNClassifier
    annotators : list or None
        Names from `annotators_.index`. None draws the twelve with the most answers, least accurate first.
    max_classes : int
        Of more classes, those that these annotators confuse most are drawn.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN().fit(X, answers=np.column_stack([y, y, np.array([0, 2, 1])[y]]))
    >>> plot_annotators(model).axes[0].get_title()
    '2: 3...% of 150 right'
    """
    model = fitted_metric(model)
    table, max_classes = model.annotators_, check_integer("max_classes", max_classes)
    if annotators is None:
        annotators = table.nlargest(_MOST_PANELS, "answers").sort_values("accuracy", kind="stable").index
    elif isinstance(annotators, str) or not np.ndim(annotators) or not len(annotators):  # type: ignore[arg-type]
        raise ValueError(f"annotators must be a list of names from annotators_.index; got {annotators!r}.")
    matrices = [model.annotator_confusion(name).to_numpy() for name in annotators]
    slips = np.sum(matrices, axis=0) * (1 - np.eye(len(model.classes_)))
    shown = np.sort(np.argsort(-(slips + slips.T).max(axis=1), kind="stable")[:max_classes])
    classes = [_short(label) for label in model.classes_[shown]]

    across = min(len(matrices), _PANELS_ACROSS)
    down = math.ceil(len(matrices) / across)
    size = _PANEL_INCHES * across + 1.5, _PANEL_INCHES * down + 0.8
    figure = plt.figure(figsize=size, layout="constrained")
    for at, (name, matrix) in enumerate(zip(annotators, matrices, strict=True)):
        ax, row = figure.add_subplot(down, across, at + 1), table.loc[[name]].iloc[0]
        image = ax.imshow(matrix[np.ix_(shown, shown)], cmap="Blues", vmin=0, vmax=1)
        ax.set_title(f"{_short(name)}: {row.accuracy:.0%} of {row.answers:,.0f} right", size="medium")
        ax.set_xticks(range(len(shown)), classes, rotation=90 * (max(map(len, classes)) > 2))
        ax.set_yticks(range(len(shown)), classes)
        is_leftmost, is_lowest = at % across == 0, at + across >= len(matrices)
        ax.tick_params(labelsize="small", labelleft=is_leftmost, labelbottom=is_lowest)
    figure.colorbar(image, ax=figure.axes, label="share of the class's rows", shrink=0.8)
    part = f" ({len(shown)} of {len(model.classes_):,})" if len(shown) < len(model.classes_) else ""
    figure.supxlabel("answer", size="medium")
    figure.supylabel(f"true class{part}", size="medium")
    return figure


def _short(name: object) -> str:
    """Matplotlib would read the text between two dollar signs as maths."""
    text, half = str(name), _LONGEST_NAME // 2
    text = text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}\u2026{text[-half:]}"
    return text.replace("$", r"\$")
