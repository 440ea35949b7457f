"""Which columns carry the metric."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml.app.audit import Audit
from bayesdml.app.report.markup import escaped, html_table, user_text
from bayesdml.features.table.cells import spread_sample

# Class means of this many rows rank the columns well. A kernel must map them again for every column.
_JUDGED_ROWS, _JUDGED_KERNEL_ROWS = 5000, 500
_MOST_COLUMNS = 20
# Values are compared on enough columns to know a row by, and no more than fit across a laptop's screen.
_COMPARED_COLUMNS, _LEAST_SHARE = (3, 6), 0.01


def column_shares(audit: Audit) -> pd.DataFrame:
    """Return the summary of the columns, weightiest first, with their shares of two kinds of distance.

    A column's effect on a row is how far the row moves if that column is set to its average. "distance" is
    the column's share of the squared effects, and "classes" its share of those of the classes' means.
    """
    metric = audit.metric
    has_kernel = metric.kernel is not None
    chosen = spread_sample(np.arange(len(audit.table)), _JUDGED_KERNEL_ROWS if has_kernel else _JUDGED_ROWS)
    rows = audit.X.features[chosen].astype(float)
    centred, sources = rows - rows.mean(axis=0), metric._columns_.sources
    mapped = metric._encoded(rows) @ metric.components_.T
    classes = pd.factorize(metric.inferred_labels_[chosen])[0]
    sizes, summary = np.bincount(classes), metric.column_summary_
    means = sparse.csr_array((sizes[classes] ** -0.5, (classes, np.arange(len(rows)))))
    shares = np.zeros((len(summary), 2))
    for column in np.unique(sources):
        own = sources == column
        if has_kernel:
            effect, gram = mapped - metric._encoded(rows - centred * own) @ metric.components_.T, None
        else:
            effect, gram = centred[:, own], metric.components_[:, own].T @ metric.components_[:, own]
        shares[column] = [
            (part * (part if gram is None else part @ gram)).sum() for part in (means @ effect, effect)
        ]
    shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    return summary.assign(classes=shares[:, 0], distance=shares[:, 1]).sort_values(
        "classes", ascending=False, kind="stable"
    )


def weighty_columns(shares: pd.DataFrame) -> list[str]:
    used = shares[shares.features > 0]
    return used.index[: np.clip((used.classes >= _LEAST_SHARE).sum(), *_COMPARED_COLUMNS)].tolist()


def column_table(shares: pd.DataFrame) -> str:
    used, unused = shares[shares.features > 0], shares[shares.features == 0]
    longest = shares[["classes", "distance"]].to_numpy().max() or 1
    rows = [
        f'<th scope="row">{user_text(name)}</th>{_bar(each.classes, longest)}{_bar(each.distance, longest)}'
        f"<td>{escaped(', '.join(filter(None, [each.type, each.note])))}"
        + (f", {each.missing:,} missing</td>" if each.missing else "</td>")
        for name, each in used[:_MOST_COLUMNS].iterrows()
    ]
    heads = ["<th>Column</th>", "<th>Parts the classes</th>", "<th>All distance</th>", "<th>Read as</th>"]
    rest = f" Shown are the first {_MOST_COLUMNS} of {len(used):,}." * (len(used) > _MOST_COLUMNS)
    left_out = "; ".join(
        f"{user_text(name)} ({escaped(note)})" for name, note in unused.note[:_MOST_COLUMNS].items()
    )
    more = f", and {len(unused) - _MOST_COLUMNS:,} more" * (len(unused) > _MOST_COLUMNS)
    return (
        "<h2>Columns that carry the metric</h2>\n<p>Each column's share of the squared distance between the "
        f"classes' centres, and between any two rows. Related columns split their share.{rest}</p>\n"
        + html_table("columns", heads, rows)
        + (f"\n<p>Left out: {left_out}{more}.</p>" if left_out else "")
    )


def _bar(share: float, longest: float) -> str:
    return f'<td class="bar"><span style="width:{5 * share / longest:.2f}rem"></span>{share:.0%}</td>'
