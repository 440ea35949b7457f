"""What is wrong with a table, gathered so that one run names all of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from bayesdml.features.table.cells import as_text

# Enough to act on, and still a screenful.
_MOST_LISTED, _LONGEST_QUOTE, _MOST_MESSAGES = 8, 40, 40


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


@dataclass(frozen=True, eq=False)
class Findings:
    """Doubts, which become warnings, and problems, which become one error."""

    doubts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.doubts.append(message)

    def refuse(self, message: str) -> None:
        self.problems.append(message)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Keep a ValueError of this block for later, so that other problems are found too."""
        try:
            yield
        except ValueError as error:
            self.refuse(str(error))

    def warnings(self, table: str) -> list[str]:
        return [f"{table}: {message}" for message in _capped(self.doubts)]

    def check(self, table: str) -> None:
        if self.problems:
            raise TableError("\n".join(f"{table}: {message}" for message in _capped(self.problems)))


def _capped(messages: list[str]) -> list[str]:
    messages = list(dict.fromkeys(messages))
    rest = len(messages) - _MOST_MESSAGES
    return messages[:_MOST_MESSAGES] + [f"there are {rest:,} more such messages."] * (rest > 0)
