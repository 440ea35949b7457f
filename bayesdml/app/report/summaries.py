"""The page's sections on classes, annotators and columns."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bayesdml.app.audit import Audit
from bayesdml.app.report.markup import ROW_HEAD, SHORT_TEXT, escaped, html_table, percent, user_text

_MOST_CLASSES, _MOST_MIX_UPS = 25, 10
# The model builds the whole noise matrix at once, which is 32 MB at this size.
_MOST_MATRIX_CLASSES = 2000


def _changes(audit: Audit) -> Counter[tuple[str, str]]:
    rows = audit.order[: audit.n_suspects]
    pairs = zip(audit.given[rows], audit.suggested[rows], strict=True)
    return Counter((given, suggested) for given, suggested in pairs if given != suggested)


def _natural(label: str) -> list[tuple[int, str]]:
    """Sort class 2 before class 10."""
    parts = re.split(r"(\d+)", label.casefold())
    return [(len(part.lstrip("0")) if at % 2 else 0, part.lstrip("0")) for at, part in enumerate(parts)]


def noise_matrix(audit: Audit) -> str:
    classes = audit.metric.classes_
    if len(classes) > _MOST_MATRIX_CLASSES:
        return f"<h2>Noise matrix</h2><p>It is not drawn for more than {_MOST_MATRIX_CLASSES:,} classes.</p>"
    matrix, position = audit.metric.noise_matrix_, {label: at for at, label in enumerate(classes)}
    pairs = [pair for pair, _ in _changes(audit).most_common()]
    confused = [position[label] for pair in pairs for label in pair if label in position]
    shown = list(dict.fromkeys([*confused, *np.argsort(matrix.diagonal()).tolist()]))[:_MOST_CLASSES]
    shown.sort(key=lambda at: _natural(classes[at]))
    part = matrix[np.ix_(shown, shown)]
    # Errors are shaded on a scale of their own, or the diagonal would hide them.
    worst = max((part - np.diag(part.diagonal())).max(), 0.1)
    # A misspelt label is no row's true class, so nothing is known of how such rows are labelled.
    occurring = set(audit.metric.inferred_labels_)
    rows = [
        f'<th scope="row">{user_text(classes[true], SHORT_TEXT)}</th>'
        + "".join(_matrix_cell(matrix[true, given], true == given, worst) for given in shown)
        for true in shown
        if classes[true] in occurring
    ]
    heads = ["<th>true &darr; given &rarr;</th>"]
    heads += [f'<th scope="col">{user_text(classes[at], SHORT_TEXT)}</th>' for at in shown]
    upright = len(shown) * max(len(classes[at]) for at in shown) > 80
    note = f" Shown are the {len(shown)} most confused of {len(classes):,} classes."
    note = note if len(shown) < len(classes) else ""
    return (
        "<h2>Noise matrix</h2>\n<p>For each true class (row), the estimated percentage that was given each "
        f"label (column). Blue is right and orange is wrong; a dot is under 0.5%.{note}</p>\n"
        + html_table("matrix", heads, rows, "upright" if upright else "")
    )


def _matrix_cell(share: float, is_right: bool, worst: float) -> str:
    colour = f"74,144,226,{0.6 * share:.2f}" if is_right else f"240,140,40,{0.75 * share / worst:.2f}"
    shown = f"{100 * share:.0f}" if share > 0.005 else "&middot;"
    return f'<td style="background:rgba({colour})" title="{share:.2%}">{shown}</td>'


def mix_ups(audit: Audit) -> str:
    rows = [
        f'<td>{user_text(given)}</td><td>{user_text(suggested)}</td><td class="number">{count:,}</td>'
        for (given, suggested), count in _changes(audit).most_common(_MOST_MIX_UPS)
    ]
    heads = ["<th>Given label</th>", "<th>Suggested label</th>", '<th class="number">Rows</th>']
    return f"<h2>Commonest mix-ups</h2>\n{html_table('mix-ups', heads, rows)}" if rows else ""


_MOST_ANNOTATORS, _MOST_CHECKS, _MOST_ANSWERS = 30, 20, 4  # a screenful of each


def annotators(audit: Audit) -> str:
    found = audit.metric.annotators_
    # By the upper end, so that a few unlucky answers do not put somebody first.
    shown = found.sort_values("upper", kind="stable")[:_MOST_ANNOTATORS]
    rows = [
        f'<th scope="row">{user_text(name)}</th><td class="number">{each.answers:,.0f}</td>'
        f'<td class="number">{each.accuracy:.0%}</td>{_range(each)}<td>{_usual_slip(audit, name)}</td>'
        for name, each in shown.iterrows()
    ]
    heads = ["<th>Annotator</th>", '<th class="number">Answers</th>', '<th class="number">Right</th>']
    heads += ["<th>90% interval</th>", "<th>Commonest slip</th>"]
    part = f" Shown are {len(shown)} of {len(found):,}." if len(shown) < len(found) else ""
    return (
        "<h2>Annotators</h2>\n<p>The estimated share of each one's answers that is right, with the most "
        f"surely weak first. A slip is an answer against the suggested label.{part}</p>\n"
        + html_table("annotators", heads, rows)
    )


def _range(annotator: pd.Series) -> str:
    lower, upper = annotator["lower"], annotator["upper"]
    bar = f'<span style="margin-left:{lower:.1%};width:{upper - lower:.1%}"></span>'
    return f'<td class="range"><div>{bar}</div>{lower:.0%} to {upper:.0%}</td>'


def _usual_slip(audit: Audit, name: str) -> str:
    crowd = audit.table.crowd
    assert crowd is not None
    own = crowd[crowd["annotator"] == name]
    pairs = zip(own["label"], audit.metric.inferred_labels_[own["row"]], strict=True)
    for (answer, true), count in Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(1):
        return f"{user_text(answer, SHORT_TEXT)} for {user_text(true, SHORT_TEXT)} &times;&nbsp;{count:,}"
    return ""


def rows_to_check(audit: Audit) -> str:
    ids, inferred = audit.table.ids, audit.metric.inferred_labels_
    if not len(chosen := audit.metric.suggest_review(_MOST_CHECKS)):
        return ""
    rows = [
        f'<td class="number">{row}</td>'
        + ("" if ids is None else f"<td>{user_text(ids[row], SHORT_TEXT) if ids[row] else ''}</td>")
        + f"<td>{_answers(audit, row)}</td><td>{user_text(inferred[row], SHORT_TEXT)}</td>"
        + f'<td class="number">{percent(audit.suggested_proba[row])}</td>'
        for row in chosen
    ]
    heads = [ROW_HEAD] if ids is None else [ROW_HEAD, "<th>Id</th>"]
    heads += [f"<th>{'Given' if audit.table.crowd is None else 'Answers'}</th>", "<th>Suggested</th>"]
    return (
        "<h2>Rows to check next</h2>\n<p>The suggestion itself is least sure here, or stands for several "
        "copies, so a check mends the most. A file from --review ranks all the rows in this order.</p>\n"
        + html_table("checks", [*heads, '<th class="number">Chance right</th>'], rows)
    )


def _answers(audit: Audit, row: int | np.integer) -> str:
    if (crowd := audit.table.crowd) is None:
        return user_text(audit.given[row], SHORT_TEXT)
    counts = Counter(crowd["label"][crowd["row"] == row])
    shown = [
        user_text(label, SHORT_TEXT) + (f"&nbsp;&times;&nbsp;{count}" if count > 1 else "")
        for label, count in counts.most_common(_MOST_ANSWERS)
    ]
    return ", ".join([*shown, "&hellip;"] if len(counts) > len(shown) else shown) or "<i>none</i>"


_MOST_COLUMNS = 20
# Values are compared on enough columns to know a row by, and no more than fit across a laptop's screen.
_COMPARED_COLUMNS, _LEAST_SHARE = (3, 6), 0.01


def column_shares(audit: Audit) -> pd.DataFrame:
    """Return the summary of the columns with their relevance, weightiest first."""
    summary, found = audit.metric.column_summary_, audit.metric.feature_relevance_
    shares = summary.assign(**{name: each.to_numpy() for name, each in found.items()})
    return shares.sort_values("relevance", ascending=False, kind="stable")


def weighty_columns(shares: pd.DataFrame) -> list[str]:
    used = shares[shares.features > 0]
    return used.index[: np.clip((used.relevance >= _LEAST_SHARE).sum(), *_COMPARED_COLUMNS)].tolist()


def column_table(shares: pd.DataFrame) -> str:
    used, unused = shares[shares.features > 0], shares[shares.features == 0]
    longest = max(shares.relevance.max(), 1e-9)
    rows = [
        f'<th scope="row">{user_text(name)}</th>{_bar(each.relevance, longest)}'
        f"<td>{_percent(each.lower)} to {_percent(each.upper)}</td>"
        f"<td>{escaped(', '.join(filter(None, [each.type, each.note])))}"
        + (f", {each.missing:,} missing</td>" if each.missing else "</td>")
        for name, each in used[:_MOST_COLUMNS].iterrows()
    ]
    heads = ["<th>Column</th>", "<th>Parts the classes</th>", "<th>90% interval</th>", "<th>Read as</th>"]
    rest = f" Shown are the first {_MOST_COLUMNS} of {len(used):,}." if len(used) > _MOST_COLUMNS else ""
    left_out = "; ".join(
        f"{user_text(name)} ({escaped(note)})" for name, note in unused.note[:_MOST_COLUMNS].items()
    )
    more = f", and {len(unused) - _MOST_COLUMNS:,} more" if len(unused) > _MOST_COLUMNS else ""
    return (
        "<h2>Columns that carry the metric</h2>\n<p>Each column's share of what separates the classes. "
        f"Related columns split their share.{rest}</p>\n"
        + html_table("columns", heads, rows)
        + (f"\n<p>Left out: {left_out}{more}.</p>" if left_out else "")
    )


def _bar(share: float, longest: float) -> str:
    width = 5 * max(share, 0) / longest
    return f'<td class="bar"><span style="width:{width:.2f}rem"></span>{_percent(share)}</td>'


def _percent(share: float) -> str:
    return f"{round(100 * share)}%"
