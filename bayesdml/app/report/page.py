"""The page as a whole, and its style sheet."""

from pathlib import Path

from bayesdml._files import replacing
from bayesdml._version import __version__
from bayesdml.app.audit import Audit
from bayesdml.app.report import summaries
from bayesdml.app.report.markup import escaped
from bayesdml.app.report.suspects import misspellings, row_map, suspects
from bayesdml.app.tables.table import placeholder_warning
from bayesdml.features.table.cells import is_placeholder

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 76rem;
  margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; } h2 { font-size: 1.2rem; margin: 2rem 0 .3rem; }
p { max-width: 52rem; color: #465063; margin: .3rem 0 .8rem; }
dl { display: flex; flex-wrap: wrap; gap: .7rem; }
dl div { background: #f2f5f9; border-radius: 6px; padding: .6rem 1rem; }
dt { color: #465063; font-size: .85rem; } dd { margin: 0; font-size: 1.4rem; font-weight: 600; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid #dfe4ec; }
th small { font-weight: 400; color: #465063; }
th { font-weight: 600; } .number { text-align: right; white-space: nowrap; }
bdi { display: inline-block; max-width: 12rem; overflow: hidden; text-overflow: ellipsis;
  white-space: nowrap; vertical-align: bottom; }
#suspects td > bdi, #mix-ups bdi { white-space: normal; overflow-wrap: anywhere; width: max-content;
  max-height: 7.25em; }
#matrix { font-size: .85rem; } #matrix th, #matrix td { border: 1px solid #fff; padding: .3rem .4rem; }
#matrix td { text-align: center; min-width: 1.4rem; }
#matrix thead th { text-align: center; vertical-align: bottom; }
#matrix.upright thead bdi { writing-mode: vertical-rl; text-orientation: sideways;
  transform: rotate(180deg); max-height: 12rem; }
ul { display: flex; flex-wrap: wrap; gap: .3rem; list-style: none; margin: 0; padding: 0; min-width: 16rem; }
li { border-radius: 4px; padding: .1rem .45rem; background: #eef0f4; font-size: .85rem; }
li bdi { max-width: 10rem; } li small { display: block; color: #465063; }
.suggested { background: #d6e8fb; } .given { background: #fde3c8; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(32rem, 100%), 1fr));
  gap: 0 2.5rem; }
.pair section { min-width: 0; }
#findings { display: block; max-width: 52rem; min-width: 0; }
#findings li { font-size: inherit; padding: .5rem .8rem; margin: .4rem 0; overflow-wrap: anywhere; }
#findings .problem { background: #fde0dd; border-left: 4px solid #c0392b; }
#map { width: 100%; max-width: 46rem; border: 1px solid #dfe4ec; border-radius: 6px; margin-top: .5rem; }
.suspect { stroke: #10151d; stroke-width: 1.4; }
#legend { min-width: 0; } #legend li { background: none; }
.dot { display: inline-block; width: .7rem; height: .7rem; border-radius: 50%; margin-right: .3rem; }
.bar { white-space: nowrap; }
.bar span { display: inline-block; height: .7rem; margin-right: .4rem; background: #4a90e2; }
.range { white-space: nowrap; font-size: .85rem; color: #465063; }
.range div { width: 6rem; background: #eef0f4; margin-top: .2rem; }
.range span { display: block; height: .4rem; min-width: 2px; background: #4a90e2; }
#columns td:last-child { color: #465063; font-size: .85rem; min-width: 9rem; }
#suspects td > bdi { max-width: 8rem; }
#suspects { width: 100%; } .why { width: 60%; max-width: 0; }
summary { cursor: pointer; color: #465063; font-size: .85rem; margin-top: .3rem; }
#suspects .values { font-size: .8rem; margin-bottom: .4rem; }
#suspects .values th, #suspects .values td { padding: .15rem .5rem; white-space: nowrap; text-align: right; }
#suspects .values th:first-child { text-align: left; } #suspects .values bdi { white-space: nowrap; }
.values tbody th { font-weight: 400; } .values .own > * { font-weight: 600; } .usual td { color: #465063; }
@media screen and (max-width: 56rem) {
  #suspects, #suspects > tbody { display: block; } #suspects > thead { display: none; }
  #suspects > tbody > tr { display: flex; flex-wrap: wrap; gap: 0 .9rem; padding: .6rem 0;
    border-bottom: 1px solid #dfe4ec; }
  #suspects > tbody > tr > td { border: 0; padding: .15rem 0; text-align: left; }
  td[data-name]::before { content: attr(data-name); display: block; color: #465063; font-size: .75rem; }
  .why { width: 100%; max-width: 100%; }
}
@media screen and (max-width: 30rem) {
  .pair table { font-size: .8rem; } .pair th, .pair td { padding: .3rem; }
  .pair th.number { white-space: normal; }
  #matrix td { min-width: .9rem; } #matrix th, #matrix td { font-size: .7rem; padding: .25rem; }
  #columns td:last-child { font-size: .75rem; min-width: 4.5rem; } .bar span { zoom: .5; }
  .range div { width: 4rem; } .range { font-size: .75rem; } dd { font-size: 1.1rem; }
  dl div { flex: 1 1 7rem; padding: .4rem .7rem; }
  #misspellings { font-size: .8rem; } #misspellings th, #misspellings td { padding: .3rem; }
  .values, .values thead, .values tbody { display: block; }
  .values tr { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr));
    border-bottom: 1px solid #dfe4ec; }
  #suspects .values tr > * { border: 0; padding: .1rem .25rem; font-size: .75rem; }
  #suspects .values th:first-child { grid-row: span 2; }
  #suspects .values tr > *, #suspects .values bdi { white-space: normal; overflow-wrap: anywhere; }
  #suspects .values bdi { display: inline; }
}
footer { margin: 2rem 0; color: #667085; font-size: .85rem; }
@media print { * { print-color-adjust: exact; } tr { break-inside: avoid; } }
"""


def save_report(audit: Audit, path: str, with_values: bool) -> None:
    page = render(audit, with_values).encode()
    with replacing(path) as file:
        file.write(page)


def render(audit: Audit, with_values: bool = False) -> str:
    """Without values the page holds ids, labels and column names, but no feature of any row."""
    shares = summaries.column_shares(audit)
    shown = summaries.weighty_columns(shares) if with_values else []
    matrix, mixed, checks = (
        summaries.noise_matrix(audit),
        summaries.mix_ups(audit),
        summaries.rows_to_check(audit),
    )
    pairs = [(row_map(audit), summaries.column_table(shares))]
    if audit.table.crowd is None:
        pairs += [(matrix + mixed, checks)]
    else:
        pairs += [(matrix, mixed), (summaries.annotators(audit), checks)]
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
        f"Estimated wrong {audit.table.what_is_given}": f"{audit.metric.noise_rate_:.1%}",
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
    remark = "" if crowd is None else "<p>A row's given label is its commonest answer.</p>"
    return f"<dl>{items}</dl>{remark}"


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
