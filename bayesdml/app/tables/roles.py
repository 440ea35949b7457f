"""Choosing a sheet's rows and columns as the options ask, and reading them. A mistake does not stop that."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import as_text, as_texts, is_placeholder, key, loose_key
from bayesdml.features.table.messages import Places, TableLog, listed, quoted
from bayesdml.features.table.parsing import is_number, readings
from bayesdml.features.table.reading import DATES, WORDS, ColumnReader, FrameColumn, Notation, Reading
from bayesdml.files.formats import read_sheet
from bayesdml.files.sheet import Header, Rows, Sheet, name_key

_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt)\b.{0,20}")
_MOST_FOOTNOTES, _MOST_HEADER_ROWS, _JUDGED_CELLS = 5, 3, 9
# What Qualtrics and SurveyMonkey write in the last row of their headers.
_QUALTRICS, _SURVEY_MONKEY = re.compile(r"""\{["']ImportId["']:"""), ("Response", "Open-Ended Response")
# Answers such as "Agree" repeat. One row may have a few that no other has, but hardly this many.
_FEWEST_QUESTIONS = 3
# In a narrower table, a row with one cell filled in may be data.
_FEWEST_FOOTNOTE_COLUMNS = 4


def data_rows(sheet: Sheet, positions: Sequence[int], label: int | None, log: TableLog) -> slice:
    """Return the rows that hold data, judging by the columns at these positions."""
    start, stop = 0, len(sheet.places.numbers)
    if stop < 3 or sheet.ends is None:
        return slice(start, stop)
    head, foot = sheet.ends
    start = _count_header_rows(sheet, head, positions)
    for row_number in range(start):
        log.warn(f"skipped {sheet.places[row_number]}, which holds units, questions or more of the header.")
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


def _count_header_rows(sheet: Sheet, head: Rows, positions: Sequence[int]) -> int:
    """Count the rows of units or of a survey's questions that stand between the names and the data."""
    count = 0
    for at, row in enumerate(head[: min(_MOST_HEADER_ROWS, len(head) - 2)]):
        words = {column: text for column, text in enumerate(map(as_text, row)) if not is_placeholder(text)}
        if any(map(_QUALTRICS.match, words.values())):
            return at + 1
        if at == count and not any(map(is_number, words.values())):
            count += _are_headings(words, sheet, at + 1, positions)
    return count


def _are_headings(words: Mapping[int, str], sheet: Sheet, start: int, positions: Sequence[int]) -> bool:
    """Whether these cells never come again, and stand above numbers or above answers that all repeat."""

    def below(column: int) -> pd.Series:
        return pd.Series(as_texts(sheet.column(column)[start:])).value_counts().drop("", errors="ignore")

    if any(text in _SURVEY_MONKEY and text not in below(column) for column, text in words.items()):
        return True  # its row also lists the options that can be ticked, which do come again
    is_above_numbers, n_questions = False, 0
    for column, text in words.items():
        counts = below(column)
        if text in counts or (text[0].isdigit() and len(text.split()) < 3):  # such as a date or a code
            return False
        commonest = counts.index[:_JUDGED_CELLS]
        is_above_numbers |= column in positions and 2 * sum(map(is_number, commonest)) > len(commonest)
        n_questions += len(counts) > 1 and counts.min() > 1
    return is_above_numbers or n_questions >= _FEWEST_QUESTIONS


def _adds_up(sheet: Sheet, positions: Sequence[int], start: int, stop: int) -> bool:
    """Require a sum beside the word, since either alone may be data."""
    for cells in (sheet.column(at)[start:stop] for at in positions):
        if len(cells) >= 3 and is_number(cells[-1]):
            values = np.nan_to_num([readings(cell) for cell in cells], posinf=0, neginf=0)
            if (np.isclose(values[-1], values[:-1].sum(axis=0), rtol=1e-3, atol=0) & (values[-1] != 0)).any():
                return True
    return False


COLUMNS = "suggested_label", "mislabel_proba", "review_rank", "reviewed_label"
SUGGESTION, PROBABILITY, RANK, DECISION = COLUMNS
# What a corrected table adds. The last is there only beside several annotators.
CORRECTIONS = AS_GIVEN, CHANGE, CONSENSUS = "label_as_given", "label_change", "corrected_label"
# What people type for "I agree", without saying whether with the label or with the suggestion.
_NODS = {"y", "n", "x", "yes", "no", "ok", "okay", "true", "false", "keep", "accept", "reject", "correct"}
_NODS |= {"wrong", "right", "same", "agree", "done", "checked", "\u2713", "\u2714"}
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
        where = places.name(texts == text)
        where = f"{DECISION} is {quoted(text)} on {where}, which is no label in the table."
        close = difflib.get_close_matches(loose_key(text), classes, 1, _SLIP)
        if close and not any(map(str.isdigit, text)):
            log.refuse(f"{where} Did you mean {quoted(classes[close[0]])}? If not, give one row that label.")
        elif loose_key(text) in _NODS or is_placeholder(text):
            log.refuse(f"{where} Write the right label ({listed(counts.index.tolist())}), or nothing.")
        else:
            log.warn(f"{where} It counts as a new class.")
    return np.array([decided[text] for text in texts], dtype=object)


FilePath = str | os.PathLike[str]
# A column that differs on a larger share of an item's further lines is about the answers, as their time is.
_SLIPS = 0.1


@dataclass(frozen=True)
class ReadOptions:
    """The command line's table options. `decimal` is "." or ",", and `types` pairs columns with a type.

    `unlabeled` is a label that stands for none.
    """

    id: str | None = None
    ignore: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    types: Sequence[tuple[str, str]] = ()
    unlabeled: str | None = None

    @property
    def marker(self) -> str:
        return "auto" if self.unlabeled is None else self.unlabeled


@dataclass(eq=False)
class OpenTable:
    """Columns go by their positions in the sheet.

    `row_of` gives the table's row for each of the sheet's, or -1 for units and totals. `rows` gives the
    first of the sheet's for each of the table's. `saved_at` is the time of the file that was read.
    """

    name: str
    sheet: Sheet
    options: ReadOptions
    log: TableLog
    saved_at: int

    def __post_init__(self) -> None:
        self.header = Header(self.sheet.names)
        self.rows: slice | np.ndarray = slice(None)
        self.row_of = np.arange(len(self.sheet.places.numbers))

    def find_roles(self, roles: Mapping[str, str | None]) -> dict[str, int]:
        found = {}
        for option, name in roles.items():
            if name is not None:
                with self.log.going_on():
                    found[option] = self.header.find(name, option)
        if len(set(found.values())) < len(found):
            self.log.refuse(f"{' and '.join(found)} must each name a different column.")
        return found

    def find_labels(self, pattern: str | None) -> list[int]:
        """A name must be that of one column. A list of names or a wildcard may select several."""
        if pattern is None:
            return []
        if pattern in self.header:
            return list(self.find_roles({"--label": pattern}).values())
        found = [at for at in self._select(pattern, "--label") if at not in self.added]
        return list(dict.fromkeys(found))

    @cached_property
    def added(self) -> set[int]:
        """The columns that a review or a correction has added, which are never features."""
        names = [*COLUMNS] if DECISION in self.header else []
        if AS_GIVEN in self.header and CHANGE in self.header:
            names += CORRECTIONS
        keys = set(map(name_key, names))
        return {at for at, name in enumerate(self.header.names) if name_key(name) in keys}

    def find_types(self) -> dict[int, str]:
        types = self.options.types
        return {at: kind for names, kind in types for at in self._select(names, "--column-types")}

    def ignored(self) -> set[int]:
        return {at for pattern in self.options.ignore for at in self._select(pattern, "--ignore")}

    def _select(self, pattern: str, option: str) -> list[int]:
        with self.log.going_on():
            return self.header.select(pattern, option)
        return []

    def remaining(self, taken: set[int]) -> list[int]:
        header, features, taken = self.header, [], taken | self.added
        if unnamed := sorted(header.unnamed - taken):
            names = listed([header.names[position] for position in unnamed])
            self.log.warn(
                f"left out {names}, for want of a name in the header. Name it to make it a feature."
            )
        for position, name in enumerate(header.names):
            if position not in taken and position not in header.unnamed:
                with self.log.going_on():
                    features.append(header.find(name))
        if len(taken | header.unnamed) == len(header.names):
            self.log.refuse("no column is left as a feature. The table needs at least one.")
        return features

    def by_position(self, n_features: int, roles: Mapping[str, int]) -> list[int]:
        features = self.remaining(self.ignored() | set(roles.values()))
        names = listed([self.header.names[position] for position in features])
        if len(features) != n_features:
            raise ValueError(
                f"the model takes {n_features} columns in order, as it was fitted without names, but the "
                f"table has {len(features)}: {names}. Add those missing, or leave others out with --id or "
                "--ignore."
            )
        self.log.warn(f"the model was fitted without column names, so these are taken in order: {names}.")
        return features

    def by_name(
        self, needed: Mapping[str, Notation], fitted_on: Collection[str], roles: Mapping[str, int]
    ) -> dict[int, Notation]:
        header, ignored, refuse = self.header, self.ignored(), self.log.refuse
        if missing := [name for name in needed if name not in header]:
            refuse(
                f"the model needs {listed(missing)}, but the columns are {listed(header.names)}. "
                "Add or rename columns to match."
            )
        features: dict[int, Notation] = {}
        for name in filter(header.__contains__, needed):
            if header.find(name) in features:
                refuse(f"the model has several columns spelled like {quoted(name)}. Give each exactly.")
            features[header.find(name)] = needed[name]
        if wanted := [header.names[position] for position in features if position in ignored]:
            refuse(f"the model needs {listed(wanted)}, so --ignore cannot leave that out.")
        known, seen = {*features, *roles.values(), *ignored}, Header(list(fitted_on))
        if unused := [name for at, name in enumerate(header.names) if at not in known and name not in seen]:
            self.log.warn(f"left out {listed(unused)}, which the model does not use.")
        return features

    @property
    def places(self) -> Places:
        return Places(self.sheet.places.unit, self.sheet.places.numbers[self.rows])

    def texts(self, position: int) -> np.ndarray:
        """Where a row has several lines, a value may stand on any of them."""
        texts = as_texts(self.sheet.column(position))
        if isinstance(self.rows, slice):
            return texts[self.rows]
        merged, given = texts[self.rows], texts != ""
        merged[self.row_of[given]] = texts[given]
        self._refuse_differing(position, given & (texts != merged[self.row_of]))
        return merged

    def labels(self, position: int) -> np.ndarray:
        texts = self.texts(position)
        return np.where(texts == self.options.unlabeled, "", texts)

    def merge_lines(self, id_at: int, features: list[int]) -> list[int]:
        """Make the lines with one id one row, and return the features that are about it, not about a line."""
        self.row_of = pd.factorize(as_texts(self.sheet.column(id_at)))[0]
        self.rows = np.unique(self.row_of, return_index=True)[1]
        of_lines = []
        for at in features:
            texts = as_texts(self.sheet.column(at))
            differs = texts != texts[self.rows][self.row_of]
            if differs.sum() > _SLIPS * (len(texts) - len(self.rows)):
                of_lines.append(at)
            else:
                self._refuse_differing(at, differs)
        if of_lines:
            names = listed([self.header.names[at] for at in of_lines])
            self.log.warn(f"left out {names}, which differs between the answers about one item.")
        if features and of_lines == features:
            raise ValueError("no column is the same on all of an item's lines. Check --id.")
        return [at for at in features if at not in of_lines]

    def _refuse_differing(self, position: int, differs: np.ndarray) -> None:
        if differs.any():
            self.log.refuse(
                f"column {quoted(self.header.names[position])} differs between "
                f"{self.sheet.places.name(differs)} and another line of the same item. Make them agree, or "
                "--ignore it."
            )

    def read(self, known: Mapping[int, Notation], label: int | None) -> dict[int, Reading]:
        sheet, names = self.sheet, self.header.names
        if not len(sheet.places.numbers):
            raise ValueError("there are column names but no rows of data. Check the export.")
        if isinstance(self.rows, slice):
            self.rows = data_rows(sheet, list(known), label, self.log)
            self.row_of = np.full(len(self.row_of), -1)
            self.row_of[self.rows] = np.arange(len(self.places.numbers))
        numeric = (sheet.column(at) for at in known if known[at].holds not in (WORDS, DATES))
        reader = ColumnReader(self.places, self.log).in_file(
            numeric, self.options.decimal, sheet.usual_decimal
        )
        return {
            at: reader.read(
                FrameColumn(names[at], sheet.column(at)[self.rows], sheet.levels.get(at)), notation
            )
            for at, notation in known.items()
        }


@contextmanager
def open_table(path: FilePath, wanted: Sequence[str | None], options: ReadOptions) -> Iterator[OpenTable]:
    """Whatever is found inside the block is reported at its end, all at once."""
    name, log = os.fspath(path), TableLog()
    with log.going_on():
        saved_at = os.stat(name).st_mtime_ns
        sheet = read_sheet(name, filter(None, wanted), log, options.sheet, options.encoding)
        yield OpenTable(name, sheet, options, log, saved_at)
    log.report(name)
