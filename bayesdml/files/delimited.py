"""CSV and TSV files: their encoding, separator and quotation marks, and copies with more columns."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import BinaryIO

import chardet
import numpy as np

from bayesdml.features.table.messages import Places
from bayesdml.files import limits
from bayesdml.files.lines import Line, filled, first_lines, read_grid
from bayesdml.files.outputs import csv_field, encoded
from bayesdml.files.sheet import NewColumns, Sheet, Source

# A record's first line, from 1; its cells; and its text as it stands in the file.
Record = tuple[int, list[str], str]
_INSIDE = r'(?:[^"]++|"")*+'
_QUOTED = rf' *"{_INSIDE}" *'
_IS_QUOTED = re.compile(_QUOTED)
# Prose has a comma or two to a line, so in a narrower table its lines can pass for rows.
_FEWEST_TELLING_COLUMNS = 4


class Splitter:
    """`strays` collects the lines whose quotation marks were taken as text, and `merged` those in doubt."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.strays: list[int] = []
        self.merged: list[int] = []
        mark = re.escape(separator)
        sound = rf'(?:(?:{_QUOTED}|(?! *")[^{mark}]*){mark})*+'
        self._field = re.compile(rf"({_QUOTED}|[^{mark}]*){mark}")
        self._sound, self._open = re.compile(sound), re.compile(rf'{sound} *"{_INSIDE}')
        self._dialect = csv.reader([], delimiter=separator, skipinitialspace=True, strict=True).dialect

    def fields(self, text: str) -> list[str]:
        """Split a record, and leave its quotation marks in place."""
        return self._field.findall(text.rstrip("\r\n") + self.separator)

    def records(self, text: Iterable[str]) -> Iterator[Record]:
        lines, number, width = iter(text), 1, 0
        unread: list[str] = []  # lines that were taken for a record and were not of it, the last first

        def next_line() -> str:
            return unread.pop() if unread else next(lines, "")

        while raw := next_line():
            limits.check_limit(len(raw), limits.MOST_LINE_LENGTH, "characters in a line")
            line, n_lines = raw.replace("\0", ""), 1
            if '"' not in line:
                cells = line.rstrip("\r\n").split(self.separator)
            elif not (cells := self._by_the_rules(line)):
                taken = self._take_record(raw, next_line)
                if not self._is_one_record(taken, number, width):
                    self.strays.append(number)
                    unread += taken[:0:-1]
                    del taken[1:]
                raw, n_lines = "".join(taken), len(taken)
                cells = [_unquoted(field) for field in self.fields(raw.replace("\0", ""))]
            limits.check_limit(len(cells), limits.MOST_COLUMNS, "columns")
            yield number, cells, raw
            number, width = number + n_lines, len(cells) if len(cells) > 1 else width

    def _by_the_rules(self, line: str) -> list[str]:
        """The csv module is fast, but takes neither long cells nor stray marks."""
        try:
            return next(csv.reader((line,), self._dialect))
        except csv.Error:
            return []

    def _take_record(self, first: str, next_line: Callable[[], str]) -> list[str]:
        taken, size, is_open = [first], len(first), self._open.fullmatch(first)
        while is_open and size <= limits.MOST_LINE_LENGTH and (line := next_line()):
            taken.append(line)
            size, is_open = size + len(line), self._open.fullmatch('"' + line)
        return taken

    def _is_one_record(self, taken: list[str], number: int, width: int) -> bool:
        """Two stray marks can enclose whole rows, which the rules would make one cell."""
        if not self._sound.fullmatch("".join(taken).rstrip("\r\n") + self.separator):
            return False
        are_rows = [len(self.fields(line)) == width for line in taken if line.strip()]
        if len(are_rows) < 2 or 2 * sum(are_rows) <= len(are_rows):
            return True
        if self.separator == "\t" or width >= _FEWEST_TELLING_COLUMNS:
            return False
        self.merged.append(number)
        return True


def _unquoted(field: str) -> str:
    return field.strip(" ")[1:-1].replace('""', '"') if _IS_QUOTED.fullmatch(field) else field


# The rarer a separator is inside cells, the earlier it comes: that settles ties.
_SEPARATORS = "\t;|,"
# Left to choose among all, a detector garbles the few accents in a table of numbers.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_ENCODINGS += ["cp1252"]
# Old Windows programs end a file with Ctrl-Z, and a table copied from Markdown ends with its fence.
_ENDINGS = (["\x1a"], ["```"])


def read_delimited(source: Source, encoding: str | None) -> Sheet:
    encoding = _checked_encoding(source, encoding)
    text = _text(source, encoding)
    head = first_lines(text, len)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
    if declared:
        head[0] = "\n"
    separator = declared[1] if declared else max(_SEPARATORS, key=lambda each: _merit(head, each, source))
    splitter = Splitter(separator)
    grid = read_grid(_lines(splitter, chain(head, text)), source, is_text=True)
    remedy = "Put quotes around the whole cell, and double those inside it."
    if splitter.strays:
        source.log.warn(
            f"took a stray quotation mark as text on {_named(splitter.strays)}. If it is not: {remedy}"
        )
    if splitter.merged:
        source.log.warn(
            f"a quoted cell runs over lines that look like rows, from {_named(splitter.merged)}. They were "
            f"read as one row. If its quotation marks are text: {remedy}"
        )
    # Semicolons come from regions where 1.234 is over a thousand.
    usual_decimal = None if separator == ";" else "."
    suffixes = (".tsv" if separator == "\t" else ".csv", ".txt", "")
    copy_with = partial(_copy_with, source, encoding, separator, grid)
    return replace(grid, usual_decimal=usual_decimal, suffixes=suffixes, copy_with=copy_with)


def _named(lines: list[int]) -> str:
    return Places("line", np.array(lines)).name(np.ones(len(lines), dtype=bool))


def _checked_encoding(source: Source, given: str | None) -> str:
    content = source.content.rstrip(b"\x1a")
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    # A byte-order mark outranks --encoding, which serves every file of a command.
    encoding = found if not given or str(found).lower() in ("utf-8-sig", "utf-16", "utf-32") else given
    if encoding is None:
        raise ValueError("it is not a table. Give CSV, TSV, xlsx, Parquet or npz, or name its --encoding.")
    try:
        source.content.decode(encoding)
    except LookupError:
        raise ValueError(f"{given!r} is no known encoding. Try one such as cp1251 or shift_jis.") from None
    except UnicodeError:
        tried = given or "UTF-8 or Windows-1252"
        raise ValueError(f"it is not {tried} text. Save it as CSV UTF-8, or name its --encoding.") from None
    if given or not encoding.endswith("1252"):
        return encoding
    if content.isascii():
        return "utf-8"  # so that a copy can take any label
    source.log.warn("is not UTF-8, so it was read as Windows-1252. If text looks wrong, set --encoding.")
    return encoding


def _text(source: Source, encoding: str) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(source.content), encoding, newline="")


def _merit(head: list[str], separator: str, source: Source) -> tuple[int, int, bool]:
    """Prefer the separator that reveals the wanted names, then the one that splits most lines alike."""
    rows = []
    try:
        for _, cells in filled(_lines(Splitter(separator), head)):
            rows.append(cells)
    except ValueError:  # too many columns; below the first line, that may be one long cell
        if not rows:
            raise
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    matches, width = max(((source.matches(cells), len(cells)) for cells in rows), default=(0, 0))
    if matches and width == 1:  # a table of one column, so nothing should be split
        return matches, -widths.total(), separator == ","
    return matches, max(widths.values(), default=0), False


def _lines(splitter: Splitter, text: Iterable[str]) -> Iterator[Line]:
    return ((number, cells) for number, cells, _ in splitter.records(text) if cells not in _ENDINGS)


def _copy_with(
    source: Source, encoding: str, separator: str, grid: Sheet, columns: NewColumns, copy: BinaryIO
) -> None:
    """Every other character stays as it is: titles, quotation marks, line ends and all."""
    splitter, cells_on = Splitter(separator), grid.placed(columns)
    encoder = codecs.getincrementalencoder(encoding)()
    for number, _, raw in splitter.records(_text(source, encoding)):
        if new := cells_on(number):
            fields = splitter.fields(raw)
            fields += [""] * (max(new) + 1 - len(fields))
            for position, value in new.items():
                fields[position] = csv_field(value, separator, "," if separator == ";" else ".")
            raw = separator.join(fields) + raw[len(raw.rstrip("\r\n")) :]
        copy.write(encoded(raw, encoder))
