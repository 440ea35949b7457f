"""Deciding what one column of a table is, and fitting its code."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from bayesdml.features.table import giveaways
from bayesdml.features.table.categories import MOST_ONE_HOT, CategoryCode
from bayesdml.features.table.cells import (
    FEWEST_SHARING,
    as_texts,
    for_each,
    is_placeholder,
    loose_key,
    spread_sample,
)
from bayesdml.features.table.codes import Code, DateCode, NumberCode, VectorCode
from bayesdml.features.table.giveaways import Leak
from bayesdml.features.table.messages import SET_TYPE, TableLog, counted, listed, quoted
from bayesdml.features.table.parsing import ORDERS, are_numbers, is_number, may_be_dates, readings
from bayesdml.features.table.reading import DATES, NUMBERS, SCALE_LEVELS, VECTORS, WORDS, Notation, Reading
from bayesdml.features.table.texts import TextCode, words_of

AN_ID = "looks like an id"
_JUDGED_CELLS = 1000
# Names of places and jobs have up to two or three words; remarks have more.
_PHRASE_WORDS = 3
# Words among this share of numbers may be a damaged column of numbers.
_MANY_NUMBERS = 0.2
# Smaller levels that tell the label do so only for their own rows.
_FEWEST_LEVEL_ROWS = 4
_NAME_ROWS, _MANY_CLASSES = 6, 20
_TELLING = 0.01  # how seldom blanks that mean nothing get a mark


@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read. Without a code it is left out, and `kind` is "ignore".

    Only the fit acts on its `leak`, which is not saved. `constant` is the value of one that never varied.
    """

    name: str
    kind: str = "ignore"
    notation: Notation = field(default_factory=Notation)
    code: Code | None = None
    n_missing: int = 0
    note: str = ""
    leak: Leak | None = None
    constant: str = ""

    @cached_property
    def width(self) -> int:
        return 0 if self.code is None else len(self.code.parts)

    def agrees(self, cells: np.ndarray) -> np.ndarray:
        """Mark (n,) the cells that are blank, or spell the `constant` in any way."""
        key, number = loose_key(self.constant), readings(self.constant)[0]
        return for_each(
            lambda text: (
                is_placeholder(text) or loose_key(text) == key or np.equal(readings(text), number).any()
            ),
            as_texts(cells),
        )


@dataclass(frozen=True, eq=False)
class ColumnFitter:
    """`labels` (n,) gives each row's position in `classes`, or -1. Both are None for other evidence."""

    log: TableLog
    labels: np.ndarray | None
    classes: np.ndarray | None
    has_matches: bool = False  # whether the evidence is pairs of rows about one thing
    is_alone: bool = False  # whether the table has one column

    @cached_property
    def is_matching(self) -> bool:
        """Whether rows stand for many things, with a few rows each."""
        if self.labels is None:
            return self.has_matches
        sizes = np.bincount(self.labels[self.labels >= 0])
        return bool(len(sizes) >= _MANY_CLASSES and np.median(sizes) <= _NAME_ROWS)

    def fit(self, reading: Reading, given: str | None, spread: float | None) -> Column:
        """`given` is the user's type for it. `spread` is the unit of numbers, if they share one."""
        name, values, holds = reading.name, reading.values, reading.notation.holds
        if given == "ignore":
            return Column(name, note="as asked")
        missing = is_missing(values[:, 0] if holds == VECTORS else values)
        n_missing, known = int(missing.sum()), values[~missing]
        column = partial(Column, name, n_missing=n_missing)
        # So few cells teach nothing, and their centre and unit would stand in the model's file.
        if 0 < len(known) < min(FEWEST_SHARING, n_missing):
            self.log.warn(f"left out column {quoted(name)}, which has fewer than {FEWEST_SHARING} values.")
            return column(note="nearly empty")
        if holds == VECTORS:
            return column("vector", reading.notation, VectorCode.fit(values))
        if missing.all():
            return column(note="empty")
        if not n_missing and (values == values[0]).all():
            value = as_texts(values[:1].astype(bool) if reading.is_boolean else values[:1])[0]
            return column(note="constant", constant=value if len(values) >= FEWEST_SHARING else "")
        kind, leak = (given, None) if given else self._guess(reading, known)
        if leak and leak.is_certain:
            return column(note=leak.reason, leak=leak)
        kind, code, notes = self._code(kind, reading, spread, given is not None, self._tells(known, missing))
        if code is None or not code.parts:
            if given:
                self.log.warn(f"left out column {quoted(name)}: as {given}, no two of its rows are alike.")
            return column(note="no two rows are alike")
        note = ", ".join(filter(None, [*notes, leak.reason if leak else None]))
        return column(kind, reading.notation, code, note=note, leak=leak)

    def _guess(self, reading: Reading, known: np.ndarray) -> tuple[str, Leak | None]:
        """Return the type of a column that was given none, and warn of what is doubtful about it."""
        name, kind = reading.name, _kind(reading, known)
        if kind in ("category", "id") and self.is_matching and _are_names(reading, known):
            kind = "text"
        if reading.notation.holds == WORDS and reading.levels is None:
            self._doubt_words(name, known)
        if leak := self._leak(name, reading.values, kind):
            self.log.warn(leak.warning(name))
        if kind == "number" and not (leak and leak.is_certain) and may_be_dates(known):
            self.log.warn(
                f"column {quoted(name)} is read as numbers, but they all look like dates, as {known[0]:.0f} "
                "does. Give it the type date or number with column_types (--column-types)."
            )
        return kind, leak

    def _tells(self, known: np.ndarray, missing: np.ndarray) -> bool:
        """Whether being blank may tell the class. Else a mark would only set rows apart from their like."""
        if missing.any() and len(pd.unique(known)) == 1:  # as in a box that is ticked or left empty
            return True
        if self.labels is None or not missing.any():
            return False
        counts = pd.crosstab(self.labels[self.labels >= 0], missing[self.labels >= 0])
        return bool(counts.size and chi2_contingency(counts, correction=False).pvalue < _TELLING)

    def _leak(self, name: str, values: np.ndarray, kind: str) -> Leak | None:
        if kind == "id":
            return Leak(AN_ID, is_certain=True)
        if self.labels is None or self.classes is None:
            return None
        leak = giveaways.find_leak(values, self.labels, self.classes)
        # The id of rows that were entered twice, or of a person with one label, repeats.
        if kind == "category" and leak and not leak.is_certain:
            n_levels = len(pd.unique(values))
            if len(values) < _FEWEST_LEVEL_ROWS * n_levels or giveaways.is_named_as_id(name):
                # Groups as small as the classes, or too few to split, could not check each other.
                are_groups = n_levels >= _MANY_CLASSES and not self.is_matching
                return Leak(AN_ID, is_certain=True, names_groups=are_groups)
        return leak

    def _code(
        self, kind: str, reading: Reading, spread: float | None, is_given: bool, marks_missing: bool
    ) -> tuple[str, Code | None, list[str | None]]:
        """Return its type, its code, and notes on it."""
        values, notation = reading.values, reading.notation
        if notation.holds == NUMBERS:
            curved = kind == "amount" if is_given or spread else None
            number = NumberCode.fit(values, curved, None if curved else spread, marks_missing)
            unit = notation.unit and f"in {notation.unit}"
            return (
                ("amount", number, [unit, "logarithmic tails"]) if number.knee else ("number", number, [unit])
            )
        if notation.holds == DATES:
            return "date", DateCode.fit(values, marks_missing), [ORDERS.get(notation.order or "")]
        if kind == "text":
            n_classes = None if self.is_alone or self.classes is None else len(self.classes)
            return kind, TextCode.fit(values, n_classes), []
        category = CategoryCode.fit(values, self.labels, reading.levels or (), marks_missing)
        noun = "common level" if category.n_hashed else "level"
        return kind, category, [counted(len(set(category.levels) - {""}), noun)]

    def _doubt_words(self, name: str, texts: np.ndarray) -> None:
        found, counts = np.unique(spread_sample(texts, _JUDGED_CELLS), return_counts=True)
        # 1st, 2nd and 3rd are plainly levels, but many numbers in several units are not.
        is_many = len(found) > SCALE_LEVELS
        numeric = for_each(lambda text: is_number(text) and (is_many or text[-1].isdigit()), found)
        others = found[~are_numbers(found, counts) if numeric.all() else ~numeric]
        if (share := counts[numeric].sum() / counts.sum()) >= _MANY_NUMBERS and len(others):
            self.log.warn(
                f"column {quoted(name)} is not read as numbers, though {share:.0%} of its cells are: it also "
                f"holds {listed(others.tolist())}. Correct those, or {SET_TYPE}."
            )


def is_missing(values: np.ndarray) -> np.ndarray:
    return for_each(is_placeholder, values) if values.dtype == object else pd.isna(values)


def codes_as_words(reading: Reading) -> Reading:
    """Whole numbers under a name such as zip only name things, so their order and size mean nothing."""
    if reading.codes is None or np.nan_to_num(reading.values % 1).any():
        return reading
    # A float holds 15 digits, so longer codes keep their own.
    is_long = np.abs(reading.values) >= 1e15
    texts = as_texts(reading.values)
    texts[is_long] = as_texts(reading.codes[is_long])
    return replace(reading, values=texts, notation=Notation(WORDS))


def _kind(reading: Reading, known: np.ndarray) -> str:
    if reading.notation.holds == NUMBERS:
        return "id" if giveaways.counts_rows(known) else "number"
    if reading.notation.holds == DATES:
        return "date"
    counts = np.bincount(pd.factorize(known)[0])
    repeats = counts[counts > 1].sum() >= len(known) / 2
    if repeats and (reading.levels is not None or len(counts) <= MOST_ONE_HOT):
        return "category"
    judged = spread_sample(known, _JUDGED_CELLS)
    # AB-12-X has three words but is no phrase.
    n_words = np.mean([len(words_of(text)) if " " in text or not text.isascii() else 1 for text in judged])
    if repeats:
        # A name that stands in a few rows each will be new in most later ones, and perhaps mistyped.
        is_name = n_words >= 1.5 and len(known) < _NAME_ROWS * len(counts)
        return "text" if n_words > _PHRASE_WORDS or is_name else "category"
    if n_words >= 1.5:
        return "text"
    return "id" if len(counts) > 0.9 * len(known) and 2 * len(known) > len(reading.values) else "category"


def _are_names(reading: Reading, known: np.ndarray) -> bool:
    """Among matches a name or an email stands twice, as a level does. But the next is new, or mistyped."""
    if reading.notation.holds != WORDS or reading.levels or giveaways.is_named_as_code(reading.name):
        return False
    found = pd.unique(known)
    is_varied = len(found) > MOST_ONE_HOT or len(known) < _NAME_ROWS * len(found)
    judged = spread_sample(found, _JUDGED_CELLS)
    are_spelled = ["@" in text or not any(map(str.isdigit, text)) for text in judged]
    return bool(is_varied and np.mean(are_spelled) > 0.5)
