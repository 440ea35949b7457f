"""How far each annotator can be relied on, and which rows are most worth checking."""

from collections import Counter

import numpy as np
import pandas as pd

from bayesdml.app.audit import Audit
from bayesdml.app.report.markup import ROW_HEAD, SHORT_TEXT, html_table, percent, user_text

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
    part = f" Shown are {len(shown)} of {len(found):,}." * (len(shown) < len(found))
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
    chosen, ids, inferred = (
        audit.metric.suggest_review(_MOST_CHECKS),
        audit.table.ids,
        audit.metric.inferred_labels_,
    )
    if not len(chosen):
        return ""
    rows = [
        f'<td class="number">{row}</td>'
        + ("" if ids is None else f"<td>{user_text(ids[row], SHORT_TEXT) if ids[row] else ''}</td>")
        + f"<td>{_answers(audit, row)}</td><td>{user_text(inferred[row], SHORT_TEXT)}</td>"
        + f'<td class="number">{percent(audit.suggested_proba[row])}</td>'
        for row in chosen
    ]
    heads = [ROW_HEAD, *["<th>Id</th>"] * (ids is not None)]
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
        user_text(label, SHORT_TEXT) + f"&nbsp;&times;&nbsp;{count}" * (count > 1)
        for label, count in counts.most_common(_MOST_ANSWERS)
    ]
    return ", ".join(shown + ["&hellip;"] * (len(counts) > len(shown))) or "<i>none</i>"
