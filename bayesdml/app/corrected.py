"""A user's own table, written again with its labels mended. No given label is lost."""

import numpy as np

from bayesdml.app.audit import Audit
from bayesdml.app.tables.review import check_decisions, save_with_columns
from bayesdml.app.tables.roles import AS_GIVEN, CHANGE, CONSENSUS, CORRECTIONS
from bayesdml.app.tables.table import Table
from bayesdml.features.table.messages import listed
from bayesdml.files.outputs import check_table_format

_SUREST = 0.99  # rounding must not claim certainty


def column_to_mend(table: Table, label: str | None, path: str) -> str:
    """Return its name, or refuse. Annotators' answers stay as they are, so a crowd gets a column more."""
    file = table.file
    name = CONSENSUS if table.crowd is not None else file.header.names[file.find_labels(label)[0]]
    if name in (AS_GIVEN, CHANGE):
        raise ValueError(f"Cannot write {path}: {name} is what it keeps of the labels. Check --label.")
    if taken := [
        each for each in CORRECTIONS if each in file.header and file.header.find(each) not in file.added
    ]:
        raise ValueError(
            f"Cannot write {path}: the table has a column {listed(taken)} of its own. Rename it."
        )
    check_table_format(path, len(file.row_of), len(file.sheet.names) + len(CORRECTIONS))
    check_decisions(path, file.sheet, file.options.encoding)
    return name


def save_corrected(audit: Audit, name: str, path: str) -> int:
    """Mend the column of this name, and return how many of its labels changed."""
    table, file, suggested = audit.table, audit.table.file, audit.metric.inferred_labels_
    before = file.texts(file.header.find(name)) if name in file.header else audit.given
    decided = np.zeros(len(table), dtype=bool) if table.decided is None else table.decided
    # Any guess beats no label, so a blank is filled only if the guess is likelier right than wrong.
    is_likelier = np.isin(audit.given, audit.metric.classes_) | (audit.suggested_proba > 0.5)
    after = np.where(decided, audit.given, np.where(is_likelier, suggested, before))
    chances = [f"suggested, {min(proba, _SUREST):.0%} likely" for proba in audit.suggested_proba]
    given, why, changed = before, np.where(decided, "reviewed", chances).astype(object), after != before
    if CHANGE in file.header:  # it was corrected before, and still keeps the labels that were first given
        earlier = file.texts(file.header.find(CHANGE))
        given = np.where(earlier == "", before, file.texts(file.header.find(AS_GIVEN)))
        why = np.where(changed, why, earlier)
    labels = np.where(changed, after, np.array(None)) if name in file.header else after
    columns = {name: labels, AS_GIVEN: given, CHANGE: np.where(after == given, "", why)}
    save_with_columns(table, {name: cells.tolist() for name, cells in columns.items()}, path)
    return int(changed.sum())
