"""Reading the labels that a reviewer has typed into a table."""

import difflib

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import is_placeholder, loose_key
from bayesdml.features.table.messages import Places, TableLog, listed, quoted

COLUMNS = "suggested_label", "mislabel_proba", "review_rank", "reviewed_label"
SUGGESTION, PROBABILITY, RANK, DECISION = COLUMNS
# What people type for "I agree", without saying whether with the label or with the suggestion.
_NODS = {
    "y",
    "n",
    "x",
    "yes",
    "no",
    "ok",
    "okay",
    "true",
    "false",
    "keep",
    "accept",
    "reject",
    "correct",
    "wrong",
}
_NODS |= {"right", "same", "agree", "done", "checked", "\u2713", "\u2714"}
# difflib's ratio for one slip in a word of five letters.
_SLIP = 0.8


def read_decisions(texts: np.ndarray, labels: np.ndarray, places: Places, log: TableLog) -> np.ndarray:
    """Return the class that each row's decision names, or "". A trusted slip would be a sure mistake."""
    counts = pd.Series(labels[labels != ""]).value_counts()
    classes = {loose_key(label): label for label in counts.index[::-1]}  # the commonest spelling wins
    decided = {"": ""}
    for text in pd.unique(texts[texts != ""]):
        # Spreadsheets need an apostrophe before a label such as =A or +1.
        spelled = next((form for form in (text, text.removeprefix("'")) if form in counts), text)
        decided[text] = spelled if spelled in counts else classes.get(loose_key(text), text)
        if decided[text] in counts:
            continue
        where = (
            f"{DECISION} is {quoted(text)} on {places.name(texts == text)}, which is no label in the table."
        )
        close = (
            []
            if any(map(str.isdigit, text))
            else difflib.get_close_matches(loose_key(text), classes, 1, _SLIP)
        )
        if close:
            log.refuse(f"{where} Did you mean {quoted(classes[close[0]])}? If not, give one row that label.")
        elif loose_key(text) in _NODS or is_placeholder(text):
            log.refuse(f"{where} Write the right label ({listed(counts.index.tolist())}), or nothing.")
        else:
            log.warn(f"{where} It counts as a new class.")
    return np.array([decided[text] for text in texts], dtype=object)
