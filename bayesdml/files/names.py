"""Finding columns by the names that a user types or a model remembers."""

import difflib
import fnmatch
from collections import defaultdict
from collections.abc import Sequence

from bayesdml.features.table.cells import key
from bayesdml.features.table.messages import listed, quoted


def name_key(name: str) -> str:
    """Names with one key differ only in letter case, spacing, or underscores for spaces."""
    return key(name.replace("_", " "))


class Header:
    """Column names. A column without a name answers to column_1, column_2 and so on, by its position."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name or f"column_{position + 1}" for position, name in enumerate(names)]
        self.unnamed = {position for position, name in enumerate(names) if not name}
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[name_key(name)].append(position)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._positions

    def find(self, name: str, option: str = "") -> int:
        if name not in self:
            close = difflib.get_close_matches(name_key(name), self._positions, n=1)
            hint = f"Did you mean {quoted(self.names[self._positions[close[0]][0]])}? " if close else ""
            raise ValueError(
                f"there is no column {quoted(name)} for {option}. {hint}The columns are {listed(self.names)}."
            )
        alike = self._positions[name_key(name)]
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            raise ValueError(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}. Rename one."
            )
        return found[0]

    def select(self, pattern: str, option: str) -> list[int]:
        """Return the positions for a name, a wildcard pattern, or several of them joined by commas."""
        if pattern in self:
            alike = self._positions[name_key(pattern)]
            return [position for position in alike if self.names[position] == pattern] or alike
        if "," in pattern:
            return [position for part in pattern.split(",") for position in self.select(part, option)]
        matches = fnmatch.filter(self._positions, name_key(pattern))
        return [position for match in matches for position in self._positions[match]] or [
            self.find(pattern, option)
        ]
