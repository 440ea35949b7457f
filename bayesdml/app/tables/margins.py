"""Rows at the top and foot of a table that are not data: units, totals and footnotes."""

import re
from collections.abc import Sequence

import numpy as np

from bayesdml.features.table.cells import as_text, is_placeholder, key
from bayesdml.features.table.messages import TableLog, quoted
from bayesdml.features.table.numbers import readings
from bayesdml.files.sheet import Sheet

_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt)\b.{0,20}")
_MOST_FOOTNOTES = 5
# In a narrower table, a row with one cell filled in may be data.
_FEWEST_FOOTNOTE_COLUMNS = 4


def data_rows(sheet: Sheet, positions: Sequence[int], label: int | None, log: TableLog) -> slice:
    """Return the rows that hold data, judging by the columns at these positions."""
    start, stop = 0, len(sheet.places.numbers)
    if stop < 3 or sheet.ends is None:
        return slice(start, stop)
    head, foot = sheet.ends
    if (label is None or not as_text(head[0][label])) and _holds_units(head, positions):
        log.warn(f"skipped {sheet.places[0]}, which holds units or more of the header.")
        start = 1
    for row in foot[: -_MOST_FOOTNOTES - 1 : -1]:
        filled = [text for text in map(as_text, row) if text]
        is_note = len(filled) == 1 and " " in filled[0] and len(row) >= _FEWEST_FOOTNOTE_COLUMNS
        if is_note and (label is None or not as_text(row[label])) and as_text(row[0]):
            log.warn(f"skipped {sheet.places[stop - 1]}, which holds only the note {quoted(filled[0])}.")
        elif any(_TOTAL.fullmatch(key(text)) for text in filled) and _adds_up(sheet, positions, start, stop):
            log.warn(f"skipped {sheet.places[stop - 1]}, which holds totals.")
        else:
            break
        stop -= 1
    return slice(start, stop)


def _is_number(cell: object) -> bool:
    return bool(np.isfinite(readings(cell)).any())


def _holds_units(head: Sequence[Sequence[object]], positions: Sequence[int]) -> bool:
    """Whether the first row has words above columns of numbers, and nothing that looks like data."""
    first, *rest = head
    worded = {at: text for at, text in enumerate(map(as_text, first)) if not is_placeholder(text)}
    for at, text in worded.items():
        if text[0].isdigit() or _is_number(text) or any(as_text(row[at]) == text for row in rest):
            return False
    return any(2 * sum(_is_number(row[at]) for row in rest) > len(rest) for at in positions if at in worded)


def _adds_up(sheet: Sheet, positions: Sequence[int], start: int, stop: int) -> bool:
    """Require a sum beside the word, since either alone may be data."""
    for cells in (sheet.column(at)[start:stop] for at in positions):
        if len(cells) >= 3 and _is_number(cells[-1]):
            values = np.nan_to_num([readings(cell) for cell in cells], posinf=0, neginf=0)
            if (np.isclose(values[-1], values[:-1].sum(axis=0), rtol=1e-3, atol=0) & (values[-1] != 0)).any():
                return True
    return False
