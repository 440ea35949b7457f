"""Deciding what each column of a table is, and the fitted map from it to rows of finite numbers."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from bayesdml.features.table import giveaways
from bayesdml.features.table.categories import FEWEST_SHARING, MOST_ONE_HOT, CategoryCode
from bayesdml.features.table.cells import MARK, as_texts, is_placeholder, loose_key, spread_sample
from bayesdml.features.table.codes import Code, DateCode, NumberCode, VectorCode, deviation
from bayesdml.features.table.messages import Places, TableLog, counted, listed, quoted
from bayesdml.features.table.parsing import ORDERS, may_be_dates, readings
from bayesdml.features.table.reading import (
    DATES,
    NUMBERS,
    SCALE_LEVELS,
    TYPES,
    VECTORS,
    WORDS,
    Notation,
    Reading,
    are_numbers,
)
from bayesdml.features.table.texts import TextCode, words_of

_JUDGED_CELLS = 1000
# Names of places and jobs have up to two or three words; remarks have more.
_PHRASE_WORDS = 3
# Words among this share of numbers may be a damaged column of numbers.
_MANY_NUMBERS = 0.2
# Smaller levels that tell the label do so only for their own rows.
_FEWEST_LEVEL_ROWS = 4
_NAME_ROWS, _MANY_CLASSES = 6, 20
_TELLING = 0.01  # how seldom blanks that mean nothing get a mark
_SET_TYPE = "give it a type with column_types (--column-types)"


@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read. Without a code it is left out, and `kind` is "ignore".

    Only the fit acts on its `leak`, which is not saved. `constant` is the value of one that never varied.
    """

    name: str
    kind: str
    notation: Notation
    code: Code | None
    n_missing: int
    note: str
    leak: giveaways.Leak | None = None
    constant: str = ""

    @property
    def width(self) -> int:
        return 0 if self.code is None else len(self.code.parts)

    def agrees(self, cells: np.ndarray) -> np.ndarray:
        """Mark (n,) the cells that are blank, or spell the `constant` in any way."""
        codes, found = pd.factorize(as_texts(cells))
        key, number = loose_key(self.constant), readings(self.constant)[0]
        same = [
            is_placeholder(text) or loose_key(text) == key or np.equal(readings(text), number).any()
            for text in found
        ]
        return np.array(same, dtype=bool)[codes]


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
        name = reading.name
        if given == "ignore":
            return Column(name, "ignore", Notation(), None, 0, "as asked")
        values = reading.values
        missing = _missing(values[:, 0] if reading.notation.holds == VECTORS else values)
        left_out = Column(name, "ignore", Notation(), None, int(missing.sum()), "")
        # So few cells teach nothing, and their centre and unit would stand in the model's file.
        if 0 < (~missing).sum() < min(FEWEST_SHARING, missing.sum()):
            self.log.warn(f"left out column {quoted(name)}, which has fewer than {FEWEST_SHARING} values.")
            return replace(left_out, note="nearly empty")
        if reading.notation.holds == VECTORS:
            return Column(name, "vector", reading.notation, VectorCode.fit(values), left_out.n_missing, "")
        if missing.all() or (not missing.any() and (values == values[0]).all()):
            if missing.all():
                return replace(left_out, note="empty")
            value = as_texts(values[:1].astype(bool) if reading.is_boolean else values[:1])[0]
            return replace(left_out, note="constant", constant=value if len(values) >= FEWEST_SHARING else "")
        kind = given or _kind(reading, missing)
        if given is None and kind in ("category", "id") and self.is_matching and _are_names(reading, missing):
            kind = "text"
        leak = None
        if given is None:
            if reading.notation.holds == WORDS and reading.levels is None:
                self._doubt_words(name, values[~missing])
            leak = self._giveaway(name, values, kind)
        if leak and leak.is_certain:
            return replace(left_out, note=leak.reason, leak=leak)
        if given is None and kind == "number" and may_be_dates(known_values := values[~missing]):
            self.log.warn(
                f"column {quoted(name)} is read as numbers, but they all look like dates, as "
                f"{known_values[0]:.0f} does. Give it the type date or number with column_types "
                "(--column-types)."
            )
        kind, code, note = self._code(kind, reading, spread, given is not None, self._tells(values, missing))
        if code is None or not code.parts:
            if given:
                self.log.warn(f"left out column {quoted(name)}: as {given}, no two of its rows are alike.")
            return replace(left_out, note="no two rows are alike")
        note = ", ".join(filter(None, [note, leak.reason if leak else ""]))
        return Column(name, kind, reading.notation, code, left_out.n_missing, note, leak)

    def _tells(self, values: np.ndarray, missing: np.ndarray) -> bool:
        """Whether being blank may tell the class. Else a mark would only set rows apart from their like."""
        if (
            missing.any() and len(pd.unique(values[~missing])) == 1
        ):  # as in a box that is ticked or left empty
            return True
        if self.labels is None or not missing.any():
            return False
        counts = pd.crosstab(self.labels[self.labels >= 0], missing[self.labels >= 0])
        return bool(counts.size and chi2_contingency(counts, correction=False).pvalue < _TELLING)

    def _giveaway(self, name: str, values: np.ndarray, kind: str) -> giveaways.Leak | None:
        leak = None
        if self.labels is not None and self.classes is not None:
            leak = giveaways.find_leak(values, self.labels, self.classes)
        # The id of rows that were entered twice, or of a person with one label, repeats.
        if kind == "category" and leak and not leak.is_certain:
            n_levels = len(pd.unique(values))
            if len(values) < _FEWEST_LEVEL_ROWS * n_levels or giveaways.is_named_as_id(name):
                # Groups as small as the classes, or too few to split, could not check each other.
                are_groups = n_levels >= _MANY_CLASSES and not self.is_matching
                leak = giveaways.Leak("looks like an id", is_certain=True, names_groups=are_groups)
        if kind == "id":
            leak = giveaways.Leak("looks like an id", is_certain=True)
        if leak and leak.is_certain:
            grouped = (
                " Unless you give groups, the rows that share one are a group." if leak.names_groups else ""
            )
            self.log.warn(
                f"left out column {quoted(name)}, which {leak.reason}.{grouped} To use it, {_SET_TYPE}."
            )
        elif leak and leak.is_source:
            self.log.warn(
                f"column {quoted(name)} {leak.reason}, as if the classes were cut from it, so no label will "
                f"look wrong. If it was derived from the label, ignore it. If not, {_SET_TYPE}."
            )
        elif leak:
            self.log.warn(
                f"column {quoted(name)} {leak.reason}, so labels are judged without it. If it was derived "
                f"from the label, ignore it. If it is an honest predictor, {_SET_TYPE}."
            )
        return leak

    def _code(
        self, kind: str, reading: Reading, spread: float | None, is_given: bool, marks_missing: bool
    ) -> tuple[str, Code | None, str]:
        values, notation = reading.values, reading.notation
        if notation.holds == NUMBERS:
            curved = kind == "amount" if is_given or spread else None
            number = NumberCode.fit(values, curved, None if curved else spread, marks_missing)
            notes = [
                f"in {notation.unit}" if notation.unit else "",
                "logarithmic tails" if number.knee else "",
            ]
            return "amount" if number.knee else "number", number, ", ".join(filter(None, notes))
        if notation.holds == DATES:
            return "date", DateCode.fit(values, marks_missing), ORDERS.get(notation.order or "", "")
        if kind == "text":
            n_classes = None if self.is_alone or self.classes is None else len(self.classes)
            return kind, TextCode.fit(values, n_classes), ""
        category = CategoryCode.fit(values, self.labels, reading.levels or (), marks_missing)
        noun = "common level" if category.n_hashed else "level"
        return kind, category, counted(len(set(category.levels) - {""}), noun)

    def _doubt_words(self, name: str, texts: np.ndarray) -> None:
        found, counts = np.unique(spread_sample(texts, _JUDGED_CELLS), return_counts=True)
        # 1st, 2nd and 3rd are plainly levels, but many numbers in several units are not.
        is_number = np.array(
            [
                np.isfinite(readings(text)).any() and (len(found) > SCALE_LEVELS or text[-1].isdigit())
                for text in found
            ]
        )
        others = found[~is_number] if not is_number.all() else found[~are_numbers(found, counts)]
        if (share := counts[is_number].sum() / counts.sum()) >= _MANY_NUMBERS and len(others):
            self.log.warn(
                f"column {quoted(name)} is not read as numbers, though {share:.0%} of its cells are: it also "
                f"holds {listed(others.tolist())}. Correct those, or {_SET_TYPE}."
            )


def _missing(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return pd.isna(values)
    codes, found = pd.factorize(values)
    return np.array([is_placeholder(text) for text in found], dtype=bool)[codes]


def codes_as_words(reading: Reading) -> Reading:
    """Whole numbers under a name such as zip only name things, so their order and size mean nothing."""
    if reading.codes is None or np.nan_to_num(reading.values % 1).any():
        return reading
    # A float holds 15 digits, so longer codes keep their own.
    is_long = np.abs(reading.values) >= 1e15
    texts = as_texts(reading.values)
    texts[is_long] = as_texts(reading.codes[is_long])
    return replace(reading, values=texts, notation=Notation(WORDS))


def _kind(reading: Reading, missing: np.ndarray) -> str:
    known = reading.values[~missing]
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
    return "id" if len(counts) > 0.9 * len(known) and missing.mean() < 0.5 else "category"


def _are_names(reading: Reading, missing: np.ndarray) -> bool:
    """Among matches a name or an email stands twice, as a level does. But the next is new, or mistyped."""
    if reading.notation.holds != WORDS or reading.levels or giveaways.is_named_as_code(reading.name):
        return False
    known = reading.values[~missing]
    found = pd.unique(known)
    is_varied = len(found) > MOST_ONE_HOT or len(known) < _NAME_ROWS * len(found)
    judged = spread_sample(found, _JUDGED_CELLS)
    return bool(
        is_varied and np.mean(["@" in text or not any(map(str.isdigit, text)) for text in judged]) > 0.5
    )


# More columns of numbers than this are pixels, spectra or an embedding. Scaling each on its own would blow
# up their noise, so they keep their relative sizes and `column_scaling` decides, as it does for an array.
MOST_SEPARATE_NUMBERS = 50


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """Each column's features stand side by side, in the order of the columns."""

    columns: tuple[Column, ...]
    may_hold_rare_values: bool = False  # as those from files of formats 1 to 3 do

    @property
    def sources(self) -> np.ndarray:
        """The position of the column that each feature comes from."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns])

    @property
    def hidden_with(self) -> np.ndarray:
        """As `sources`, but -1 for a feature that marks a blank, which is always known."""
        parts = [part for column in self.columns if column.code for part in column.code.parts]
        return np.where(np.array(parts) == MARK, -1, self.sources)

    @property
    def constant(self) -> np.ndarray:
        return np.flatnonzero([column.constant != "" for column in self.columns])

    @property
    def feature_names(self) -> list[str]:
        return [column.name + part for column in self.columns if column.code for part in column.code.parts]

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.code]

    @property
    def is_giveaway(self) -> np.ndarray:
        """Mark the features of the columns that labels must be judged without."""
        return np.array([bool(column.leak and not column.leak.is_source) for column in self.columns])[
            self.sources
        ]

    def groups(self, readings: Sequence[Reading]) -> np.ndarray | None:
        """Return the training rows' ids that repeat, or the coarsest of several; a blank one is None."""
        ids = [
            codes_as_words(reading).values
            for column, reading in zip(self.columns, readings, strict=True)
            if column.leak and column.leak.names_groups
        ]
        if not ids:
            return None
        coarsest = min(ids, key=lambda values: len(pd.unique(values)))
        return np.where(_missing(coarsest), np.array(None), coarsest)

    def encode(self, readings: Sequence[Reading], places: Places, log: TableLog) -> np.ndarray:
        """Return float32 features (n, width), from a reading of each column that is used."""
        features, start = np.empty((len(places.numbers), len(self.sources)), dtype=np.float32), 0
        for column, reading in zip(self.used, readings, strict=True):
            assert column.code is not None
            features[:, start : start + column.width] = column.code.encode(reading.values)
            start += column.width
            if (new := column.code.surprises(reading.values) & ~reading.dirty).any():
                log.warn(
                    f"column {quoted(column.name)} has values that the fit did not learn, so it says nothing "
                    f"about {places.name(new, reading.values)}."
                )
        return features

    def seen(self, readings: Sequence[Reading], n_rows: int, unused: Mapping[str, np.ndarray]) -> np.ndarray:
        """Mark (n, columns) the cells that the fit has a place for. `unused` has constant columns' cells."""
        seen = np.ones((n_rows, len(self.columns)), dtype=bool)
        codes = [(at, column.code) for at, column in enumerate(self.columns) if column.code]
        for (at, code), reading in zip(codes, readings, strict=True):
            seen[:, at] = ~code.blanks(reading.values)
        for at, column in enumerate(self.columns):
            if column.name in unused:
                seen[:, at] = column.agrees(unused[column.name])
        return seen


def fit_encoder(
    readings: Sequence[Reading], types: Mapping[str, str], fitter: ColumnFitter
) -> tuple[TableEncoder, np.ndarray, np.ndarray]:
    """Return the encoder, the table's features and its `seen`. `types` are those that the user gave."""
    spread = _shared_spread([each.values for each in readings if _is_measured(each)])
    readings = [each if each.name in types else codes_as_words(each) for each in readings]
    fitter = replace(fitter, is_alone=sum(types.get(each.name) != "ignore" for each in readings) == 1)
    columns = tuple(
        fitter.fit(each, types.get(each.name), spread if _is_measured(each) else None) for each in readings
    )
    used = [reading for reading, column in zip(readings, columns, strict=True) if column.code]
    if not used:
        reasons = "; ".join(f"{quoted(column.name)}: {column.note}" for column in columns[:5])
        fitter.log.refuse(f"no column is left to learn from ({reasons}). Add columns, or give these a type.")
    if len(used) == 1:
        columns = tuple(
            replace(each, code=each.code.alone())
            if isinstance(each.code, VectorCode) and not each.n_missing
            else each
            for each in columns
        )
    encoder, n_rows = TableEncoder(columns), len(readings[0].values)
    return encoder, encoder.encode(used, Places.counting(n_rows), TableLog()), encoder.seen(used, n_rows, {})


def wants_raw_values(settings: Mapping[str, object]) -> bool:
    """Whether an estimator's settings speak of the columns' own origin or units."""
    is_raw = settings.get("kernel") in ("cosine", "angular") or settings.get("column_scaling") == "none"
    return is_raw or np.ndim(settings.get("prior_mean")) == 2  # type: ignore[arg-type]


def needs_encoder(
    rows: np.ndarray, names: Sequence[str], n_flags: int, fitter: ColumnFitter, is_raw: bool
) -> bool:
    """Whether a table of finite numbers does. `n_flags` of its columns are booleans.

    Pixels or an embedding would only be shifted and scaled as a whole, at a cost for each column in every
    query. So they stand as they are, unless an id or a giveaway is among them. So do items without features.
    """
    n_rows, width = rows.shape
    if n_rows == width == np.count_nonzero(rows) and rows.any(axis=0).all() and rows.any(axis=1).all():
        return False
    if not is_raw and (width - n_flags or width) <= MOST_SEPARATE_NUMBERS:
        return True
    may_count = np.flatnonzero(rows.max(axis=0) >= rows.min(axis=0) + n_rows - 1)
    if any(map(giveaways.is_named_as_code, names)) or any(
        giveaways.counts_rows(rows[:, at]) for at in may_count
    ):
        return True
    labels, classes = fitter.labels, fitter.classes
    return labels is not None and classes is not None and giveaways.has_leak(rows, labels, classes)


def checked_types(types: object) -> dict[str, str]:
    if not isinstance(types, Mapping | None):
        raise ValueError(
            f"column_types must be None or a dict, such as {{'zip': 'category'}}; got {types!r}."
        )
    for name, kind in (types or {}).items():
        if not isinstance(kind, str) or kind not in TYPES:
            raise ValueError(
                f"column_types gives {name!r} the type {kind!r}; choose from {', '.join(TYPES)}."
            )
    return {str(name): kind for name, kind in (types or {}).items()}


def check_typed_names(types: dict[str, str], names: list[str]) -> None:
    for name in types:
        if name not in names:
            hint = "".join(
                f"Did you mean {quoted(close)}? " for close in difflib.get_close_matches(name, names, 1)
            )
            raise ValueError(
                f"column_types names {quoted(name)}, but the columns are {listed(names)}. {hint}".strip()
            )


def _is_measured(reading: Reading) -> bool:
    return reading.notation.holds == NUMBERS and not reading.is_boolean


def _shared_spread(numbers: list[np.ndarray]) -> float | None:
    if len(numbers) <= MOST_SEPARATE_NUMBERS:
        return None
    finite = (values[~np.isnan(values)] for values in numbers)
    spreads = [spread for values in finite if len(values) and (spread := deviation(values))]
    return float(np.median(spreads)) if spreads else None
