"""CSV and TSV files: their encoding and their separator, and copies with more columns."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np

from bayesdml.features.table.messages import Places
from bayesdml.files import limits
from bayesdml.files.lines import Grid, Line, filled, first_lines, read_grid
from bayesdml.files.outputs import csv_field
from bayesdml.files.quoting import Splitter
from bayesdml.files.sheet import NewColumns, Sheet, Source

# The rarer a separator is inside cells, the earlier it comes: that settles ties.
_SEPARATORS = "\t;|,"
# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Old Windows programs end a file with Ctrl-Z, and a table copied from Markdown ends with its fence.
_ENDINGS = (["\x1a"], ["```"])


def read_delimited(file: BinaryIO, source: Source, encoding: str | None) -> Sheet:
    encoding = _survey(file, source, encoding)
    with io.TextIOWrapper(file, encoding, newline="") as text:
        head = first_lines(text, len)
        declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
        if declared:
            head[0] = "\n"
        separator = declared[1] if declared else max(_SEPARATORS, key=lambda each: _merit(head, each, source))
        splitter = Splitter(separator)
        grid = read_grid(_lines(splitter, chain(head, text)), source, is_text=True)
    remedy = "Put quotes around the whole cell, and double those inside it."
    if splitter.strays:
        source.warn(
            f"took a stray quotation mark as text on {_named(splitter.strays)}. If it is not: {remedy}"
        )
    if splitter.merged:
        source.warn(
            f"a quoted cell runs over lines that look like rows, from {_named(splitter.merged)}. They were "
            f"read as one row. If its quotation marks are text: {remedy}"
        )
    # Semicolons come from regions where 1.234 is over a thousand.
    usual_decimal = None if separator == ";" else "."
    suffixes = (".tsv" if separator == "\t" else ".csv", ".txt", "")
    copy_with = partial(_copy_with, source, encoding, separator, grid)
    return Sheet(grid.names, grid.places, grid.column, usual_decimal, suffixes, copy_with, grid.ends)


def _named(lines: list[int]) -> str:
    return Places("line", np.array(lines)).name(np.ones(len(lines), dtype=bool))


def _survey(file: BinaryIO, source: Source, encoding: str | None) -> str:
    """Return an encoding that decodes the whole file."""
    start = file.read(4096)
    known = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
    if known is None and start.count(0) > len(start) / 4:
        known = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    for candidate in [known] if known else ["utf-8", "cp1252"]:
        with suppress(UnicodeError):
            _check_text(file, candidate)
            if not known and candidate == "cp1252":
                source.warn(
                    "is not UTF-8, so it was read as Windows-1252. If text looks wrong, set --encoding."
                )
            file.seek(0)
            return candidate
    raise ValueError(
        f"it is not {known or 'UTF-8 or Windows-1252'} text. Save it as CSV UTF-8, or name its --encoding."
    )


def _check_text(file: BinaryIO, encoding: str) -> None:
    """Decode the file, and hold it to the limits, before any work goes into its cells."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is no known encoding. Try one such as cp1251 or shift_jis.") from None
    decoder, n_lines, line_bytes = codecs.getincrementaldecoder(encoding)(), 0, 0
    file.seek(0)
    # No chunk is longer than the limit, so only a line that crosses chunks can be.
    while chunk := file.read(min(2**20, limits.MOST_LINE_BYTES)):
        text = decoder.decode(chunk)
        if len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:4096])) > 0.02 * len(text[:4096]) + 1:
            raise ValueError("it is not a table. Give a CSV, TSV, xlsx, Parquet or npz file.")
        ends = chunk.replace(b"\r", b"\n")
        line_bytes += len(ends.partition(b"\n")[0])
        limits.check_limit(line_bytes, limits.MOST_LINE_BYTES, "bytes in a line")
        if b"\n" in ends:
            line_bytes = len(ends.rpartition(b"\n")[2])
        n_lines += max(text.count("\n"), text.count("\r"))
        limits.check_shape(n_lines - 1, 1)
    decoder.decode(b"", final=True)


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
    source: Source, encoding: str, separator: str, grid: Grid, columns: NewColumns, copy: BinaryIO
) -> None:
    """Every other character stays as it is: titles, quotation marks, line ends and all."""
    splitter, encoder = Splitter(separator), codecs.getincrementalencoder(encoding)("replace")
    row_on = {number: row for row, number in enumerate(grid.places.numbers.tolist())}
    with io.TextIOWrapper(source.open(), encoding, newline="") as text:
        for number, cells, raw in splitter.records(text):
            if number >= grid.header_line and len(cells) >= len(grid.names) and raw.strip("\r\n\x1a"):
                fields = splitter.fields(raw)
                fields += [""] * (max(columns) + 1 - len(fields))
                for position, (name, values) in columns.items():
                    value = (
                        values[row_on[number]] if number in row_on else name * (number == grid.header_line)
                    )
                    fields[position] = csv_field(value, separator, "," if separator == ";" else ".")
                raw = separator.join(fields) + raw[len(raw.rstrip("\r\n")) :]
            copy.write(encoder.encode(raw))
