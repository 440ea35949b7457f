"""Splitting delimited lines into cells, whether or not their quotation marks follow the rules."""

import csv
import re
from collections.abc import Iterable, Iterator

from bayesdml.files import limits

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
        unread: list[str] = []
        while raw := unread.pop() if unread else next(lines, ""):
            limits.check_limit(len(raw), limits.MOST_LINE_LENGTH, "characters in a line")
            line, n_lines = raw.replace("\0", ""), 1
            if '"' not in line:
                cells = line.rstrip("\r\n").split(self.separator)
            elif not (cells := self._by_the_rules(line)):
                taken = self._take_record(raw, lines, unread)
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

    def _take_record(self, first: str, lines: Iterator[str], unread: list[str]) -> list[str]:
        taken, size, is_open = [first], len(first), self._open.fullmatch(first)
        while (
            is_open
            and size <= limits.MOST_LINE_LENGTH
            and (line := unread.pop() if unread else next(lines, ""))
        ):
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
