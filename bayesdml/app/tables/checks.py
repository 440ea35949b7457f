"""Mistakes that leave a table readable but its meaning wrong."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesdml.features.table import giveaways
from bayesdml.features.table.cells import is_placeholder, key
from bayesdml.features.table.messages import Places, TableLog, listed, quoted
from bayesdml.features.table.reading import Reading

_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?")
_LOOSE_END = re.compile(r"(?<=\d)[.,]0+$|[.,;:]$")
_FEW = 20
_FLAGS = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "", "0", "0.0"], False)
# Wider tables are pixels or embeddings, and each column costs a millisecond.
_MOST_LEAK_COLUMNS = 1000


def check_classes(labels: np.ndarray, log: TableLog) -> None:
    blank = labels == ""
    classes, n_labelled = pd.unique(labels[~blank]).tolist(), (~blank).sum()
    if len(classes) < 2:
        found = f"every label is {quoted(classes[0])}" if classes else "every label is blank"
        raise ValueError(f"{found}, but a metric is learned from at least two classes. Check --label.")
    if len(classes) == n_labelled:
        raise ValueError(f"no two rows share a label ({listed(classes)}). Give --label a column of classes.")
    n_fractions = sum(1 for label in classes if _FRACTION.fullmatch(label))
    if n_fractions > max(_FEW, n_labelled / 10):
        raise ValueError(
            f"the labels look like measurements ({listed(classes)}). Bin them into classes, or check --label."
        )
    spellings = defaultdict(list)
    for label in classes:
        spellings[_LOOSE_END.sub("", key(label))].append(label)
    if alike := [label for group in spellings.values() if len(group) > 1 for label in group]:
        log.warn(f"the labels {listed(alike)} count as different classes. Spell them alike if they are not.")
    if missing := [label for label in classes if is_placeholder(label)]:
        log.warn(placeholder_warning(missing))


def placeholder_warning(labels: list[str]) -> str:
    each = "each of " * (len(labels) > 1)
    return f"{each}{listed(labels)} counts as a class. If it means no label, empty those cells."


def warn_of_blanks(labels: np.ndarray, places: Places, log: TableLog) -> None:
    if (blank := labels == "").any():
        log.warn(
            f"the label is blank in {blank.sum():,} of {len(labels):,} rows, first on "
            f"{places[blank.argmax()]}. They are kept as unlabelled rows; "
            "--keep-unlabeled says that this is meant."
        )


def read_trusted(texts: np.ndarray, labels: np.ndarray, places: Places, log: TableLog) -> np.ndarray:
    flags = np.array([_FLAGS.get(text.lower()) for text in texts], dtype=object)
    if (unread := pd.isna(flags)).any():
        log.refuse(
            f"the --trusted column cannot be read on {places.name(unread, texts)}. "
            "Write yes, true, 1 or x for a verified label, and no, false, 0 or nothing for the rest."
        )
    trusted = flags.astype(bool)
    if (blank := trusted & (labels == "")).any():
        log.refuse(f"{places.name(blank)} is trusted but has no label. Label it, or unmark it.")
    return trusted


def warn_of_giveaways(
    readings: Sequence[Reading], labels: np.ndarray, classes: np.ndarray, log: TableLog
) -> None:
    """A table of finite numbers is used whole, so its ids and copies of the label can only be named.

    A row number predicts the label of a sorted table perfectly, and so would take over the metric.
    """
    ids = [
        each.name
        for each in readings
        if giveaways.is_named_as_id(each.name)
        or (len(labels) >= _FEW and (np.diff(each.values[: 5 * _FEW]) == 1).all())
    ]
    if ids:
        log.warn(f"{listed(ids)} is used as a feature but looks like an id. If so, use --id or --ignore.")
    if len(readings) > _MOST_LEAK_COLUMNS:
        return
    for each in readings:
        if each.name not in ids and (leak := giveaways.find_leak(each.values, labels, classes)):
            log.warn(
                f"{quoted(each.name)} is used as a feature but {leak.reason}. If it is none, use --ignore."
            )
