"""A map of the rows, with the suspects marked."""

import numpy as np
import pandas as pd

from bayesdml.app.audit import Audit
from bayesdml.app.report.markup import SHORT_TEXT, escaped, user_text
from bayesdml.app.report.suspects import MOST_ROWS
from bayesdml.features.table.cells import spread_sample

# More dots would hide each other, and slow the browser.
_MOST_DOTS = 3000
# Paul Tol's muted colours, which colour-blind readers can tell apart; then grey for all other classes.
_COLOURS = ("#332288", "#44aa99", "#cc6677", "#ddaa33", "#88ccee", "#117733", "#aa4499", "#999933", "#882255")
_GREY = "#aab0bb"
_WIDTH, _HEIGHT, _MARGIN = 640, 440, 12
# Two classes differ along one axis only. This much of the rows' own spread then chooses the second.
_SPREAD_WEIGHT = 0.01


def row_map(audit: Audit) -> str:
    suspects, inferred = audit.order[: min(audit.n_suspects, MOST_ROWS)], audit.metric.inferred_labels_
    others = spread_sample(np.setdiff1d(np.arange(len(audit.table)), suspects), _MOST_DOTS)
    rows = np.r_[others, suspects]
    points = _on_page(_plane(audit.metric.transform(audit.X[rows]), inferred[rows]))
    classes = pd.Series(inferred).value_counts().index
    colours = dict(zip(classes, _COLOURS, strict=False))
    marks = [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colours.get(inferred[row], _GREY)}" opacity=".5"/>'
        for row, (x, y) in zip(others, points, strict=False)
    ]
    marks += [
        f'<circle class="suspect" cx="{x:.1f}" cy="{y:.1f}" r="4.5" '
        f'fill="{colours.get(audit.given[row], _GREY)}"><title>Row {row}: given {escaped(audit.given[row])}, '
        f"suggested {escaped(inferred[row])}</title></circle>"
        for row, (x, y) in zip(suspects, points[len(others) :], strict=True)
    ]
    legend = [(colour, user_text(label, SHORT_TEXT)) for label, colour in colours.items()]
    if len(classes) > len(colours) or not set(audit.given[suspects]) <= colours.keys():
        legend.append((_GREY, "other labels"))
    items = "".join(
        f'<li><span class="dot" style="background:{colour}"></span>{name}</li>' for colour, name in legend
    )
    part = f" Shown are {len(rows):,} of {len(audit.table):,} rows." * (len(rows) < len(audit.table))
    return (
        "<h2>Map of the rows</h2>\n<p>The two directions of the learned metric that part the classes most, "
        "so rows that overlap here may be apart in others. Dots have the colour of their likeliest class. "
        f"Ringed ones are suspects, in the colour of their given label.{part}</p>\n"
        f'<ul id="legend">{items}</ul>\n<svg id="map" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Map of the rows">{"".join(marks)}</svg>'
    )


def _plane(mapped: np.ndarray, labels: np.ndarray) -> np.ndarray:
    centred = np.pad(mapped - np.median(mapped, axis=0), ((0, 0), (0, 1)))  # a metric may have one axis
    # Medians, so that an extreme row does not choose the view.
    centres = pd.DataFrame(centred).groupby(labels).transform("median").to_numpy()
    centres = centres - centres.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=1)
    near = centred[lengths <= np.quantile(lengths, 0.95)]
    axes = np.linalg.eigh(centres.T @ centres + _SPREAD_WEIGHT * near.T @ near)[1]
    return centred @ axes[:, :-3:-1]


def _on_page(points: np.ndarray) -> np.ndarray:
    """Rows far outside the others are drawn at the edge."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    points = points.clip(low - (high - low) / 2, high + (high - low) / 2)
    extent = np.ptp(points, axis=0)
    scaled = (points - points.min(axis=0)) / np.where(extent > 0, extent, 1)
    return _MARGIN + scaled * (np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN)
