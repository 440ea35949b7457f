"""Columns that give a row or its label away: ids, and copies of the label."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import as_text, key, spread_sample
from bayesdml.features.table.messages import SET_TYPE, quoted

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|index|unnamed: \d+)|.*[a-z](Id|ID)")
_CODE_NAME = re.compile(r"(?i:(.*[ _.-])?(code|zip|zipcode|postcode))|.*[a-z]Code")
# With fewer rows, any column may be all different, or match the labels, by chance.
_FEWEST_ROWS = 20
_JUDGED_ROWS = 5000
# Cohen's kappa with the label, in its own words. Two people who label the same rows reach this.
_SECOND_OPINION = 0.5
# The share of a blind guess's errors that a column may leave and still be said to give the label away.
_SLIPS = 0.02
# Many columns use these words, so a column that shares them with the label must agree more closely, and
# may still be an honest predictor.
_CLOSE_AGREEMENT = 0.7
# A column that gives the label away is among the few that the classes explain best.
_SUSPECTS, _SCREENED_ROWS = 10, 1000
_COMMON_WORDS = re.compile(r"[-+\d.,]+|.|yes|no|true|false|none|low|medium|high")


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.strip()))


def is_named_as_code(name: str) -> bool:
    return is_named_as_id(name) or bool(_CODE_NAME.fullmatch(name.strip()))


def counts_rows(values: np.ndarray) -> bool:
    """Whether these are whole numbers, too close together to be all different by chance."""
    is_dense = len(values) >= _FEWEST_ROWS and values.max() < values.min() + 1.5 * len(values)
    return bool(is_dense and (values % 1 == 0).all() and len(np.unique(values)) == len(values))


@dataclass(frozen=True)
class Leak:
    """`is_certain` says that the column cannot be an honest predictor, and so is left out.

    An id that repeats `names_groups`: its rows must not vouch for each other. An amount that the classes
    were cut from `is_source`: without it, right labels near the cuts would look wrong.
    """

    reason: str
    is_certain: bool
    names_groups: bool = False
    is_source: bool = False

    def warning(self, name: str) -> str:
        column = f"column {quoted(name)}"
        if self.is_certain:
            grouped = " Unless you give groups, the rows that share one are a group."
            remedy = f"{grouped if self.names_groups else ''} To use it, {SET_TYPE}."
            return f"left out {column}, which {self.reason}.{remedy}"
        if self.is_source:
            return (
                f"{column} {self.reason}, as if the classes were cut from it, so no label will look wrong. "
                f"If it was derived from the label, ignore it. If not, {SET_TYPE}."
            )
        return (
            f"{column} {self.reason}, so labels are judged without it. If it was derived from the label, "
            f"ignore it. If it is an honest predictor, {SET_TYPE}."
        )


def find_leak(values: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> Leak | None:
    """`labels` (n,) gives each row's position in `classes`, or -1."""
    rows = spread_sample(np.flatnonzero(labels >= 0), _JUDGED_ROWS)
    values, labels = values[rows], labels[rows]
    if len(rows) < _FEWEST_ROWS or np.ptp(labels) == 0:
        return None
    codes, found = pd.factorize(values, use_na_sentinel=False)
    is_words = values.dtype == object
    names = [key(as_text(label)) for label in classes]
    share, kappa = _agreement(found, codes, names, labels)
    repeats = f"repeats the label in {share:.0%} of the rows"
    if kappa > _SECOND_OPINION and not all(map(_COMMON_WORDS.fullmatch, names)):
        return Leak(repeats, is_certain=True)
    if _tells(codes, labels) and _tells(labels, codes):
        return Leak("is the label under other names", is_certain=True)
    blank = (values == "" if is_words else pd.isna(values)).astype(int)
    if _tells(blank, labels):
        return Leak("is filled in for one class only", is_certain=True)
    if kappa > _CLOSE_AGREEMENT:
        return Leak(repeats, is_certain=False)
    if is_words and _tells(codes, labels):
        return Leak("tells the label by itself", is_certain=False)
    if not is_words and _cuts_into_classes(values, labels):
        return Leak("tells the label by itself", is_certain=False, is_source=True)
    return None


def has_leak(rows: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> bool:
    """Whether `find_leak` finds one among many columns of finite numbers, without asking it of each."""
    some = spread_sample(np.flatnonzero(labels >= 0), _SCREENED_ROWS)
    values = pd.DataFrame(rows[some] / np.abs(rows[some]).max(axis=0, initial=np.finfo(rows.dtype).tiny))
    explained = values.groupby(labels[some]).transform("mean").var() / values.var()
    return any(find_leak(rows[:, at], labels, classes) for at in explained.nlargest(_SUSPECTS).index)


def _agreement(
    found: np.ndarray, codes: np.ndarray, names: list[str], labels: np.ndarray
) -> tuple[float, float]:
    """Return the share of filled cells that spell the row's label, and Cohen's kappa."""
    if len(found) > len(codes) / 2:
        return 0.0, 0.0
    other, blank = len(names), -1
    numbers = {name: at for at, name in enumerate(names)}
    texts = (key(as_text(cell)) for cell in found)
    spelled = np.array([numbers.get(text, other) if text else blank for text in texts])
    filled = spelled[codes] != blank
    if filled.sum() < _FEWEST_ROWS:
        return 0.0, 0.0
    said, given = spelled[codes[filled]], np.array([numbers[name] for name in names])[labels[filled]]
    share = (said == given).mean()
    chance = np.bincount(said, minlength=other + 1) @ np.bincount(given, minlength=other + 1) / len(said) ** 2
    return float(share), float((share - chance) / (1 - chance)) if chance < 1 else 0.0


def _tells(known: np.ndarray, asked: np.ndarray) -> bool:
    """Whether other rows with a row's `known` value nearly always have its `asked` value."""
    pairs, counts = np.unique(known * (asked.max() + 1) + asked, return_counts=True)
    best = np.zeros(known.max() + 1, dtype=int)
    np.maximum.at(best, pairs // (asked.max() + 1), counts)
    return bool(len(asked) - best[best > 1].sum() < _SLIPS * (len(asked) - np.bincount(asked).max()))


def _cuts_into_classes(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the classes are bins of this column: they follow one another with no overlap and no gap."""
    known = pd.notna(values)
    numbers, labels = values[known].astype(float) / 2, labels[known]  # halved, so that no gap overflows
    low, high = np.full(labels.max(initial=0) + 1, np.inf), np.full(labels.max(initial=0) + 1, -np.inf)
    np.minimum.at(low, labels, numbers)
    np.maximum.at(high, labels, numbers)
    order = np.argsort(low)[: np.isfinite(low).sum()]
    low, high = low[order], high[order]
    gaps = low[1:] - high[:-1]
    # Classes that are merely far apart leave wide gaps.
    return bool(
        known.mean() > 0.5 and len(gaps) and (gaps > 0).all() and gaps.sum() < 0.05 * (high[-1] - low[0])
    )
