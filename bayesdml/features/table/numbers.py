"""Numbers as people write them: with either decimal mark, grouped thousands, a currency or a unit."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from numbers import Real

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import as_text

OTHER_MARK = {".": ",", ",": "."}
_TRUTH = {"true": 1.0, "false": 0.0}
# Only these are folded: a general normalisation would turn 10² into 102.
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u2009\u202f\u2019\uff0e\uff0d\uff0c\uff05", "--   '.-,%")
_CURRENCY = re.compile(r"[A-Z]{0,2}[$£¥\u20a0-\u20bf\uffe5]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD")
_BRACKETED = re.compile(r"(\D*)\(([^()]+)\)(\D*)")
# A few slips cannot outvote this many cells.
_ENOUGH_PROOFS = 200


def _spelling(mark: str) -> re.Pattern[str]:
    own, other = re.escape(mark), re.escape(OTHER_MARK[mark])
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}"  # or in lakhs
    return re.compile(
        rf"(?P<sign>[+-]?) ?(?:(?P<currency>{_CURRENCY.pattern}) ?(?P<inner_sign>[+-]?))?"
        rf"(?P<digits>(?:(?:{grouped}|\d+)(?:{own}\d*)?|{own}\d+)(?:[eE][+-]?\d+)?)(?P<late_sign>-?)"
        rf" ?(?P<unit>{_CURRENCY.pattern}|(?:[^\W\d_]|[%‰°/\u2100-\u214f\u3380-\u33df]){{1,10}}\.?)?"
    )


_SPELLINGS = {mark: _spelling(mark) for mark in OTHER_MARK}


def parse_number(cell: object, mark: str) -> tuple[float, str]:
    """Return the value and its unit, or NaN for anything but a number. A percentage becomes a fraction."""
    if isinstance(cell, np.timedelta64):  # which NumPy counts among the integers
        return cell / np.timedelta64(1, "s"), ""
    if not isinstance(cell, str) and isinstance(cell, Real | Decimal | np.bool_):
        try:
            return float(cell), ""
        except (OverflowError, ValueError):
            return math.nan, ""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds(), ""
    text = cell if isinstance(cell, str) else as_text(cell)
    # Python's float would read 1_2 as twelve.
    if OTHER_MARK[mark] not in text and "_" not in text:
        try:
            return float(text.replace(mark, ".")), ""
        except ValueError:
            pass
    text = as_text(text).translate(_TYPOGRAPHY)
    if bracketed := _BRACKETED.fullmatch(text):  # accountants' negatives
        text = "-" + "".join(bracketed.groups())
    found = _SPELLINGS[mark].fullmatch(text)
    if found is None:
        return _TRUTH.get(text.lower(), math.nan), ""
    signs = found["sign"] + (found["inner_sign"] or "") + found["late_sign"]
    unit = (found["currency"] or "") + (found["unit"] or "").removesuffix(".")
    if len(signs) > 1 or (found["late_sign"] and unit.isalpha()):  # 4-door is not minus four
        return math.nan, ""
    digits = found["digits"].replace(OTHER_MARK[mark], "").replace(" ", "").replace("'", "")
    value = float(signs + digits.replace(mark, "."))
    return value / 100 if unit == "%" else value, unit.removesuffix("s") if len(unit) > 2 else unit


def parse_numbers(
    cells: np.ndarray, counts: np.ndarray, mark: str, unit: str | None
) -> tuple[np.ndarray, str]:
    """Return the values of distinct cells, and the column's unit. A cell in another unit gives NaN.

    `counts` says how many rows hold each cell, and `unit` is None if it is to be found.
    """
    values, units = np.empty(len(cells)), np.empty(len(cells), dtype=object)
    for at, cell in enumerate(cells):
        values[at], units[at] = parse_number(cell, mark)
    is_bare = units == ""
    if unit is None:
        tally: Counter[str] = Counter()
        for found, count in zip(units[~is_bare], counts[~is_bare], strict=True):
            tally[found] += count
        unit = max(sorted(tally), key=tally.__getitem__, default="")
        # Among bare numbers, $5 is five but 5k is not.
        if not _CURRENCY.fullmatch(unit) and tally[unit] < counts[is_bare & np.isfinite(values)].sum():
            unit = ""
    fits = (units == unit) | (is_bare & ((unit != "%") | (np.abs(values) <= 1)))
    return np.where(fits & np.isfinite(values), values, np.nan), unit


def plain_numbers(cells: np.ndarray, mark: str | None, unit: str | None) -> np.ndarray | None:
    """Convert a column of objects at once, if it holds only blanks and bare numbers."""
    try:
        if pd.api.types.infer_dtype(cells) in ("floating", "integer", "mixed-integer-float"):
            return np.where(pd.isna(cells), np.nan, cells).astype(float)
        float(cells[0].replace(",", ".") or 0)  # fails early on words
        texts = cells.tolist()
        joined = "".join(texts)
        if unit == "%" or "_" in joined or (mark != "." and "." in joined):
            return None
        if mark == ",":
            texts = [text.replace(",", ".") for text in texts]
        return np.array([text or "nan" for text in texts] if "" in texts else texts, dtype=float)
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError):
        return None


def readings(cell: object) -> tuple[float, float]:
    """Return a cell's value if the decimal mark is a point, and if it is a comma."""
    return parse_number(cell, ".")[0], parse_number(cell, ",")[0]


def has_marks(cells: np.ndarray) -> bool:
    """Whether a column may hold a decimal mark in text. This is much faster than looking at each cell."""
    try:
        return cells.dtype.kind in "OU" and any(map("".join(cells.tolist()).__contains__, OTHER_MARK))
    except TypeError:
        return True


def suits(cells: np.ndarray, mark: str) -> bool:
    """Whether most cells with a mark can be read with this one, so that the rest are slips."""
    marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    valid = [math.isfinite(parse_number(cell, mark)[0]) for cell in islice(marked, _ENOUGH_PROOFS)]
    return 2 * sum(valid) > len(valid)


def proven_mark(cells: Iterable[object]) -> str | None:
    """Return the decimal mark that most cells need. 1.234 and 1,234 prove nothing."""
    marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    valid = (tuple(map(math.isfinite, readings(cell))) for cell in marked)
    proofs = list(islice((point for point, comma in valid if point != comma), _ENOUGH_PROOFS))
    if not proofs:
        return None
    return "." if 2 * sum(proofs) >= len(proofs) else ","
