"""The page as a whole."""

from pathlib import Path

from bayesdml import __version__
from bayesdml._files import replacing
from bayesdml.app.audit import Audit
from bayesdml.app.report.annotators import annotators, rows_to_check
from bayesdml.app.report.classes import mix_ups, noise_matrix
from bayesdml.app.report.column_shares import column_shares, column_table, weighty_columns
from bayesdml.app.report.markup import escaped
from bayesdml.app.report.row_map import row_map
from bayesdml.app.report.style import STYLE
from bayesdml.app.report.suspects import misspellings, suspects
from bayesdml.app.tables.checks import placeholder_warning
from bayesdml.features.table.cells import is_placeholder


def save_report(audit: Audit, path: str, with_values: bool) -> None:
    page = render(audit, with_values).encode()
    with replacing(path) as file:
        file.write(page)


def render(audit: Audit, with_values: bool = False) -> str:
    """Without values the page holds ids, labels and column names, but no feature of any row."""
    shares = column_shares(audit)
    shown = weighty_columns(shares) if with_values else []
    matrix, mixed, checks = noise_matrix(audit), mix_ups(audit), rows_to_check(audit)
    pairs = [(row_map(audit), column_table(shares))]
    pairs += (
        [(matrix + mixed, checks)]
        if audit.table.crowd is None
        else [(matrix, mixed), (annotators(audit), checks)]
    )
    body = "\n".join(
        f'<div class="pair"><section>{a}</section>\n<section>{b}</section></div>' for a, b in pairs
    )
    title = f"Label audit of {escaped(Path(audit.table.file.name).name)}"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{_summary(audit)}
{_findings(audit)}
{body}
{misspellings(audit)}
{suspects(audit, shown)}
<footer>Written by bayesdml {__version__}. Rows count from 0 among the data rows.</footer>
</body>
</html>
"""


def _summary(audit: Audit) -> str:
    crowd = audit.table.crowd
    figures = {
        "Rows": f"{len(audit.table):,}",
        "Classes": f"{len(audit.metric.classes_):,}",
        f"Estimated wrong {'labels' if crowd is None else 'answers'}": f"{audit.metric.noise_rate_:.1%}",
        "Its 90% interval": "{:.1%} to {:.1%}".format(*audit.metric.noise_rate_interval_),
        "More likely wrong than right": f"{audit.n_suspects:,}",
    }
    if crowd is not None:
        figures |= {"Answers": f"{len(crowd):,}", "Annotators": f"{len(audit.metric.annotators_):,}"}
    if audit.table.verified is not None:
        figures["Trusted rows"] = f"{audit.table.verified.sum():,}"
    if n_blank := (audit.given == "").sum():
        figures["Unlabelled rows"] = f"{n_blank:,}"
    items = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())
    return f"<dl>{items}</dl>" + "<p>A row's given label is its commonest answer.</p>" * (crowd is not None)


def _findings(audit: Audit) -> str:
    """What `diagnose` says, less its notes on error bars, which an audit lacks, and on the columns."""
    verdict, messages = audit.metric.diagnose(), {each.message for each in audit.metric._result().findings}
    notes = [note for note in verdict.notes if note in messages and not note.startswith(("X: ", "y: "))]
    if odd := [label for label in audit.metric.classes_ if is_placeholder(label)]:
        notes.append(placeholder_warning(odd))
    items = [f'<li class="problem">{escaped(text, len(text))}</li>' for text in verdict.problems]
    items += [f"<li>{escaped(text, len(text))}</li>" for text in notes]
    if not items:
        return "<p>The checks of the fit found nothing to report.</p>"
    title = "What the checks found" if verdict.ok else "Do not rely on this audit"
    return f'<h2>{title}</h2>\n<ul id="findings">{"".join(items)}</ul>'
