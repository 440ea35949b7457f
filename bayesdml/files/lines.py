"""Finding the header and the rows among the lines of a text file or a worksheet."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import median_high
from typing import TypeVar

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import as_text
from bayesdml.features.table.messages import Places, TableLog, counted, listed, quoted
from bayesdml.files import limits
from bayesdml.files.outputs import without_apostrophes
from bayesdml.files.sheet import Sheet, Source

# A row's number in its file, from 1, and its cells.
Line = tuple[int, Sequence[object]]
_T = TypeVar("_T")
_FEWEST_HEAD_LINES, _MOST_HEAD_LINES = 10, 100
# A block's cells are Python objects, some 15 MB of them. It has a few rows even if they are very wide.
BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 2**18, 16


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(as_text, line[1])))


def first_lines(lines: Iterator[_T], size: Callable[[_T], int]) -> list[_T]:
    """Take the lines among which a header is sought: fewer of them if they are very long."""
    head, total = [], 0
    for line in islice(lines, _MOST_HEAD_LINES):
        head.append(line)
        total += size(line)
        if total > BLOCK_CELLS and len(head) >= _FEWEST_HEAD_LINES:
            break
    return head


def read_grid(lines: Iterable[Line], source: Source, *, is_text: bool) -> Sheet:
    """Lines of a text file hold only strings without NULs, and do not leave out their trailing blanks."""
    lines = filled(lines)
    head = first_lines(lines, lambda line: len(line[1]))
    if not head:
        raise ValueError("the file is empty. It needs a row of column names and rows of data.")
    at, is_named = _find_header(head, source)
    names = [as_text(cell) for cell in head[at][1]]
    if source.needs_wanted and not source.matches(names):
        raise ValueError("it has none of the wanted columns.")
    if is_text:
        names = list(map(without_apostrophes, names))
    while not names[-1]:
        names.pop()
    limits.check_shape(0, len(names))
    if not is_named and _is_data(names):
        raise ValueError(f"line {head[at][0]} holds numbers, not column names. Add a header row above it.")
    if at:
        first = next(filter(None, map(as_text, head[0][1])))
        source.log.warn(
            f"skipped what is above the header on line {head[at][0]}, starting with {quoted(first)}."
        )
    header, header_lines = head[at][1][: len(names)], [head[at][0]]
    fewest = _fewest_cells(head[at + 1 :], names, source) if is_text else 0
    rows = _fitting(chain(head[at + 1 :], lines), header, fewest, header_lines, source.log)
    numbers: list[int] = []
    blocks: list[list[str] | list[tuple[object, ...]]] = []
    top: list[Sequence[object]] = []
    foot: list[Sequence[object]] = []
    while block := list(islice(rows, max(_FEWEST_BLOCK_ROWS, BLOCK_CELLS // len(names)))):
        numbers += [number for number, _ in block]
        limits.check_shape(len(numbers), len(names))
        top += [cells for _, cells in block[: _FEWEST_HEAD_LINES - len(top)]]
        foot = [*foot, *(cells for _, cells in block[-_FEWEST_HEAD_LINES:])][-_FEWEST_HEAD_LINES:]
        pieces = list(zip(*(cells for _, cells in block), strict=True))
        # As one string, a piece takes a sixth of the memory.
        blocks.append([without_apostrophes("\0".join(piece)) for piece in pieces] if is_text else pieces)

    def column(position: int) -> np.ndarray:
        pieces = (block[position] for block in blocks)
        cells = (piece.split("\0") if isinstance(piece, str) else piece for piece in pieces)
        return np.fromiter(chain.from_iterable(cells), dtype=object, count=len(numbers))

    return Sheet(names, Places("line", np.array(numbers, dtype=int)), column, (top, foot), header_lines)


def _find_header(head: list[Line], source: Source) -> tuple[int, bool]:
    """Take the first line with the most wanted names that is about as wide as the table.

    Also return whether a wanted name gave it away.
    """
    widths = [sum(1 for cell in cells if as_text(cell)) for _, cells in head]
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (width * counts[width], width))
    # A header may lack the name of an index column, but a title has only one cell.
    wide_enough = [width >= max(usual - 1, min(usual, 2)) for width in widths]
    matches = [source.matches(cells) for _, cells in head]
    at = max(range(len(head)), key=lambda at: (matches[at], wide_enough[at], -at))
    # A class that was given in place of its column's name must not turn a data row into the header.
    alike = {tuple(head[line][1]) for line in range(at, len(head)) if matches[line] == matches[at]}
    is_class = len(alike) > 1 and any(wide_enough[:at])
    among_data = matches.count(matches[at]) > 1 or (at > 1 and wide_enough[at - 1])
    if not matches[at] or is_class or (among_data and _is_data([as_text(cell) for cell in head[at][1]])):
        return wide_enough.index(True), False
    return at, True


def _is_data(names: list[str]) -> bool:
    numbers = pd.to_numeric(pd.Series([name.replace(",", ".") for name in names if name]), errors="coerce")
    counts_columns = numbers.iloc[0] in (0, 1) and (numbers.diff()[1:] == 1).all()
    return bool(numbers.notna().mean() >= 0.5 and not counts_columns)


def _fewest_cells(head: list[Line], names: list[str], source: Source) -> int:
    """Some exports, such as Mechanical Turk's, end their header with columns that the rows leave out."""
    usual = median_high([len(cells) for _, cells in head] or [0])
    if not 1 < usual < len(names) or source.matches(names[usual:]):
        return len(names)
    source.log.warn(
        f"most rows end before {listed(names[usual:])}, which was read as blank. If instead a name in the "
        "header holds the separator, the columns are shifted: put quotes around that name."
    )
    return usual


def _fitting(
    lines: Iterable[Line], header: Sequence[object], fewest: int, header_lines: list[int], log: TableLog
) -> Iterator[Line]:
    """Yield the lines that fit the header, cut or padded to its width. Its repeats join `header_lines`."""
    width = len(header)
    for number, cells in lines:
        if len(cells) != width:
            if len(cells) < fewest or any(map(as_text, cells[width:])):
                remedy = "Look for a missing cell or an unquoted separator" if fewest else "Name every column"
                log.refuse(
                    f"line {number}, which starts with {quoted(as_text(cells[0]))}, has "
                    f"{counted(len(cells), 'cell')} but the header has {width}. {remedy}, or delete the line."
                )
                continue
            cells = [*cells[:width], *["" if fewest else None] * (width - len(cells))]
        if cells == header:
            log.warn(f"skipped line {number}, which repeats the header.")
            header_lines.append(number)
        else:
            yield number, cells
