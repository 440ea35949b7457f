"""What a cell shows, and whether that is a way to write "missing"."""

import datetime
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

# A value that fewer rows share may tell of one person, so a model file holds neither it nor its labels.
FEWEST_SHARING = 10
MARK = " missing"  # ends the name of the feature that says that a cell is blank
_MISSING_SIGNS = {"", "-", "--", "---", "\u2013", "\u2014", ".", "..", "?", "??", "\\n", "(null)", "(blank)"}
_MISSING_WORDS = {"na", "n/a", "n.a.", "<na>", "nan", "nat", "nil", "none", "null", "missing", "unknown"}
_MISSING = _MISSING_SIGNS | _MISSING_WORDS
_ROUND_TIME = re.compile(r"NaT|(T00:00:00)?(\.0+)?$")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0*)?")
_LONG_FLOAT = re.compile(r"\d(\.\d+)?e\+\d\d")
_SHEET_ERRORS = {"#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}


def as_text(cell: object) -> str:
    """Return what a cell shows, without stray spaces; an empty cell gives an empty string."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.replace("\0", "").replace("\r\n", "\n")).strip()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def key(text: str) -> str:
    """Texts with one key differ only in letter case, spacing, width or the spelling of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def loose_key(text: str) -> str:
    """A `key` that is also shared by a code's forms as text and as a number, such as 007, 7.0 and 7e+00.

    A mark that was typed after a word, as in "web.", does not count.
    """
    whole = _WHOLE_NUMBER.fullmatch(f"{Decimal(text):f}" if _LONG_FLOAT.fullmatch(text) else text)
    return whole[1] if whole else key(text.rstrip(".,;") or text)


def means_missing(text: str) -> bool:
    """Whether this stripped text is a usual way to say that there is no value."""
    return text.lower() in _MISSING or text.upper() == "#N/A"


def is_placeholder(text: str) -> bool:
    """Whether this stripped text stands where a value should be: as missing, or as a spreadsheet's error."""
    lowered = text.lower()
    return lowered in _MISSING or lowered in _SHEET_ERRORS


def distinct_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position among the distinct cells, and those. Work on them is done once each."""
    try:
        codes, found = pd.factorize(cells.astype(object) if cells.dtype.kind in "USb" else cells)
    except TypeError:  # lists and dicts cannot be hashed
        codes, found = pd.factorize(np.array([as_text(cell) for cell in cells], dtype=object))
    if codes.min(initial=0) < 0:
        return np.where(codes < 0, len(found), codes), np.append(found.astype(object), "")
    return codes, found


def for_each(function: Callable[[Any], object], texts: np.ndarray, dtype: type = bool) -> np.ndarray:
    """Return the function of every text, worked out once for each distinct one."""
    codes, found = pd.factorize(texts)
    return np.array([function(text) for text in found], dtype=dtype)[codes]


def as_texts(cells: np.ndarray) -> np.ndarray:
    """Return `as_text` of every cell, as an array of objects."""
    if cells.dtype.kind == "M":
        spelled = np.datetime_as_string(cells).tolist()
        return np.array([_ROUND_TIME.sub("", text).replace("T", " ") for text in spelled], dtype=object)
    codes, found = distinct_cells(cells)
    return np.array([as_text(cell) for cell in found], dtype=object)[codes]


def spread_sample(values: np.ndarray, size: int) -> np.ndarray:
    """Return up to `size` entries from all along the array, the same ones each time."""
    if len(values) <= size:
        return values
    # Not at even steps, which could fall in with a table's own period.
    return values[np.sort(np.random.default_rng(0).choice(len(values), size, replace=False))]
