"""Messages about a table, gathered so that one run names all that is wrong with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesdml._findings import Finding, announce
from bayesdml.features.table.cells import as_text

# Enough to act on, and still a screenful.
_MOST_LISTED, _LONGEST_QUOTE, _MOST_MESSAGES = 8, 40, 40
SET_TYPE = "give it a type with column_types (--column-types)"


class TableError(ValueError):
    """Every reason to refuse a table, one to a line."""


def quoted(text: str) -> str:
    """Make a user's text fit for a message: short, on one line, and without control characters."""
    return repr(str(text) if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(texts: Sequence[str]) -> str:
    return _joined([quoted(text) for text in texts[:_MOST_LISTED]], len(texts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _joined(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


@dataclass(frozen=True, eq=False)
class Places:
    """Where each data row is: a "line" of a file, from 1, or a "row", from 0."""

    unit: str
    numbers: np.ndarray

    @classmethod
    def counting(cls, n_rows: int) -> "Places":
        return cls("row", np.arange(n_rows))

    def __getitem__(self, row: int | np.integer) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def name(self, mask: np.ndarray, cells: np.ndarray | None = None) -> str:
        """List the marked rows, each with its cell if those are given."""
        rows = np.flatnonzero(mask)
        shown = [
            self[row] if cells is None else f"{self[row]} ({quoted(as_text(cells[row]))})"
            for row in rows[:_MOST_LISTED]
        ]
        return _joined(shown, len(rows))


class TableLog(list[Finding]):
    """Each finding about one table. Its problems become one error."""

    def warn(self, message: str) -> None:
        self.append(Finding("warning", message))

    def refuse(self, message: str) -> None:
        self.append(Finding("problem", message))

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Keep a ValueError of this block for later, so that other problems are found too."""
        try:
            yield
        except ValueError as error:
            self.refuse(str(error))

    def about(self, table: str, kind: Literal["warning", "problem"] = "warning") -> tuple[Finding, ...]:
        messages = list(dict.fromkeys(each.message for each in self if each.kind == kind))
        if (rest := len(messages) - _MOST_MESSAGES) > 0:
            messages[_MOST_MESSAGES:] = [f"there are {rest:,} more such messages."]
        return tuple(Finding(kind, f"{table}: {message}") for message in messages)

    def check(self, table: str) -> None:
        if problems := self.about(table, "problem"):
            raise TableError("\n".join(each.message for each in problems))

    def report(self, table: str) -> None:
        announce(self.about(table))
        self.check(table)
