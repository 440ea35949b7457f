"""The rows whose labels are in doubt, each beside its neighbours, and marked on a map."""

from functools import cache

import numpy as np
import pandas as pd

from bayesdml.app.audit import Audit
from bayesdml.app.report.markup import ROW_HEAD, SHORT_TEXT, escaped, html_table, percent, user_text
from bayesdml.features.table.cells import as_text, spread_sample

_FEWEST_ROWS, MOST_ROWS, _NEIGHBOURS = 10, 500, 5
# As many comparisons as anybody reads unasked. The others are folded.
_OPEN_ROWS = 10


def misspellings(audit: Audit) -> str:
    """One line for each spelling. Row by row, they would crowd out the suspects that need a look."""
    rows = pd.Series(np.flatnonzero(audit.is_misspelt & (audit.metric.mislabel_proba_ > 0.5)))
    lines = []
    spellings = sorted(rows.groupby(audit.given[rows]), key=lambda group: -len(group[1]))
    for spelling, own in spellings[:MOST_ROWS]:
        meant = pd.Series(audit.metric.inferred_labels_[own]).value_counts().index
        names = [_name(audit, row) for row in own[:_OPEN_ROWS]]
        if len(own) > _OPEN_ROWS:
            names.append("&hellip;")
        lines.append(
            f"<td>{user_text(spelling)}</td><td>{', '.join(map(user_text, meant))}</td>"
            f'<td class="number">{len(own):,}</td><td>{", ".join(names)}</td>'
        )
    heads = ["<th>Given label</th>", "<th>Suggested label</th>", '<th class="number">Rows</th>']
    heads.append("<th>Which <small>from 0</small></th>" if audit.table.ids is None else "<th>Which</th>")
    return f"<h2>Misspelt labels</h2>\n{html_table('misspellings', heads, lines)}" if lines else ""


def suspects(audit: Audit, columns: list[str]) -> str:
    """`columns` are those whose values are shown."""
    metric, ids, order = audit.metric, audit.table.ids, audit.order[~audit.is_misspelt[audit.order]]
    n_suspects = int((metric.mislabel_proba_[order] > 0.5).sum())
    shown = order[: np.clip(n_suspects, _FEWEST_ROWS, MOST_ROWS)]
    shown = shown[metric.mislabel_proba_[shown] > 0]
    besides = "other " if n_suspects < audit.n_suspects else ""
    if not len(shown):
        return f"<h2>Suspects</h2>\n<p>No {besides}label is in doubt.</p>"
    inferred = audit.suggested
    rows: list[str] = []
    values = _Values(audit.table.features[columns], inferred)
    for row, distances, found in zip(shown, *audit.neighbours(shown, _NEIGHBOURS), strict=True):
        given, suggested = audit.given[row], inferred[row]
        kinds = {suggested: "suggested", given: "given"}
        sides = [kinds.get(audit.given[other], "other") for other in found]
        neighbours = "".join(
            f'<li class="{side}">{user_text(audit.given[other], SHORT_TEXT)}'
            f"<small>{_name(audit, other)} &middot; {distance:.2f}</small></li>"
            for distance, other, side in zip(distances, found, sides, strict=True)
        )
        why = _comparison(audit, values, row, found, kinds, len(rows) < _OPEN_ROWS) if columns else ""
        rows.append(
            f'<td class="number" data-name="Row, from 0">{row}</td>'
            + ("" if ids is None else f'<td data-name="Id">{user_text(ids[row]) if ids[row] else ""}</td>')
            + f'<td data-name="Given">{user_text(given)}</td>'
            + f'<td data-name="Suggested">{user_text(suggested)}</td>'
            + f'<td class="number" data-name="Chance wrong">{percent(metric.mislabel_proba_[row])}</td>'
            + f'<td class="why"><ul>{neighbours}</ul>{why}</td>'
        )
    heads = [ROW_HEAD] if ids is None else [ROW_HEAD, "<th>Id</th>"]
    heads += ["<th>Given label</th>", "<th>Suggested label</th>", '<th class="number">Chance wrong</th>']
    heads += ["<th>Nearest rows</th>"]
    hint = " Values are compared on the columns that matter most; a class's usual one is its median or mode."
    if not columns:
        hint = " To compare their values here, add --report-values."
    return (
        f"<h2>Suspects</h2>\n<p>{_extent(n_suspects, len(shown), besides)} Beside each are its nearest rows "
        "under the learned metric, with their given labels and distances. A neighbour may back the "
        f'<span class="suggested">suggested label</span> or the <span class="given">given label</span>.'
        f"{hint}</p>\n" + html_table("suspects", heads, rows)
    )


class _Values:
    """Table cells for a row's features, and for those that are usual in a class."""

    def __init__(self, features: pd.DataFrame, inferred: np.ndarray) -> None:
        self.features, self.inferred = features, inferred
        self.usual = cache(self._usual)

    def of(self, row: int) -> str:
        return "".join(_cell(column.iloc[row]) for _, column in self.features.items())

    def _usual(self, label: str) -> str:
        rows = self.features[self.inferred == label]
        return "".join(_cell(_typical(column)) for _, column in rows.items()) if len(rows) else ""


def _typical(column: pd.Series) -> object:
    known = column.dropna().sort_values()
    if known.empty:
        return ""
    return known.mode().iloc[0] if column.dtype == object else known.iloc[len(known) // 2]


def _cell(value: object) -> str:
    if isinstance(value, float) and not np.isnan(value):
        return f'<td class="number">{value:{",.0f" if 1e4 <= abs(value) < 1e15 else ".5g"}}</td>'
    return f"<td>{user_text(text, 2 * SHORT_TEXT) if (text := as_text(value)) else '<i>blank</i>'}</td>"


def _comparison(
    audit: Audit, values: _Values, row: int, found: np.ndarray, kinds: dict[str, str], is_open: bool
) -> str:
    lines = [f'<tr class="own"><th>This row</th>{values.of(row)}</tr>']
    lines += [
        f'<tr><th class="{kinds.get(audit.given[other], "other")}">{_name(audit, other)}</th>'
        f"{values.of(other)}</tr>"
        for other in found
    ]
    lines += [
        f'<tr class="usual"><th class="{kind}">Usual {user_text(label, SHORT_TEXT)}</th>{cells}</tr>'
        for label, kind in kinds.items()
        if (cells := values.usual(label))
    ]
    heads = "".join(f"<th>{user_text(name, SHORT_TEXT)}</th>" for name in values.features)
    return (
        f"<details{' open' if is_open else ''}><summary>Values</summary>"
        '<div class="scroll"><table class="values">'
        f"<thead><tr><th></th>{heads}</tr></thead><tbody>{''.join(lines)}</tbody></table></div></details>"
    )


def _name(audit: Audit, row: int) -> str:
    ids = audit.table.ids
    return user_text(ids[row], SHORT_TEXT) if ids is not None and ids[row] else f"row {row}"


def _extent(n_suspects: int, n_shown: int, besides: str) -> str:
    if n_suspects > n_shown:
        return f"The first {n_shown:,} of {n_suspects:,} {besides}suspects; the audit's table lists them all."
    if n_suspects == 0:
        return f"No {besides}label is more likely wrong than right; these are the least certain."
    if n_suspects < n_shown:
        return "Most suspect first. The last are more likely right than wrong."
    return "Most suspect first."


# More dots would hide each other, and slow the browser.
_MOST_DOTS = 3000
# Paul Tol's muted colours, which colour-blind readers can tell apart; then grey for all other classes.
_COLOURS = ("#332288", "#44aa99", "#cc6677", "#ddaa33", "#88ccee", "#117733", "#aa4499", "#999933", "#882255")
_GREY = "#aab0bb"
_WIDTH, _HEIGHT, _MARGIN = 640, 440, 12
# Two classes differ along one axis only. This much of the rows' own spread then chooses the second.
_SPREAD_WEIGHT = 0.01


def row_map(audit: Audit) -> str:
    suspects, inferred = audit.order[: min(audit.n_suspects, MOST_ROWS)], audit.suggested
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
    part = f" Shown are {len(rows):,} of {len(audit.table):,} rows." if len(rows) < len(audit.table) else ""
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
