"""The plot of what each annotator answers for each true class."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from bayesdml._checks import check_integer
from bayesdml.diagnostics.plots import Model, fitted_metric

_MOST_PANELS, _PANELS_ACROSS, _PANEL_INCHES = 12, 4, 2.4
_LONGEST_NAME = 14  # characters that fit beside or above a panel


def plot_annotators(
    model: Model, annotators: Sequence[object] | None = None, *, max_classes: int = 12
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
    figure = plt.figure(
        figsize=(_PANEL_INCHES * across + 1.5, _PANEL_INCHES * down + 0.8), layout="constrained"
    )
    for at, (name, matrix) in enumerate(zip(annotators, matrices, strict=True)):
        ax, row = figure.add_subplot(down, across, at + 1), table.loc[[name]].iloc[0]
        image = ax.imshow(matrix[np.ix_(shown, shown)], cmap="Blues", vmin=0, vmax=1)
        ax.set_title(f"{_short(name)}: {row.accuracy:.0%} of {row.answers:,.0f} right", size="medium")
        ax.set_xticks(range(len(shown)), classes, rotation=90 * (max(map(len, classes)) > 2))
        ax.set_yticks(range(len(shown)), classes)
        ax.tick_params(
            labelsize="small", labelleft=at % across == 0, labelbottom=at + across >= len(matrices)
        )
    figure.colorbar(image, ax=figure.axes, label="share of the class's rows", shrink=0.8)
    part = f" ({len(shown)} of {len(model.classes_):,})" * (len(shown) < len(model.classes_))
    figure.supxlabel("answer", size="medium")
    figure.supylabel(f"true class{part}", size="medium")
    return figure


def _short(name: object) -> str:
    """Matplotlib would read the text between two dollar signs as maths."""
    text, half = str(name), _LONGEST_NAME // 2
    return (text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}\u2026{text[-half:]}").replace(
        "$", r"\$"
    )
