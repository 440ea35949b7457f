"""Numbers and dates as people write them."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
from numbers import Real
from zoneinfo import ZoneInfo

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
        tally = Counter(units[~is_bare].repeat(counts[~is_bare]))
        unit = max(sorted(tally), key=tally.__getitem__, default="")
        # Among bare numbers, $5 is five but 5k is not.
        if not _CURRENCY.fullmatch(unit) and tally[unit] < counts[is_bare & np.isfinite(values)].sum():
            unit = ""
    fits = (units == unit) | (is_bare & ((unit != "%") | (np.abs(values) <= 1)))
    return np.where(fits & np.isfinite(values), values, np.nan), unit


def are_numbers(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the distinct cells that are numbers with either decimal mark."""
    point, comma = (parse_numbers(cells, counts, mark, None)[0] for mark in OTHER_MARK)
    return np.isfinite(point) | np.isfinite(comma)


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


def is_number(cell: object) -> bool:
    """Whether it is one with either decimal mark."""
    return any(map(math.isfinite, readings(cell)))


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


# As Python, JSON, NumPy and PostgreSQL write them. (1,234) is an accountant's number, and (0, 5] a bin.
_VECTOR = re.compile(r"\[([^][]*)\]|\{([^{}]*)\}|\((.*, .*)\)", re.DOTALL)
_NUMPY_SCALAR, _ENTRIES = re.compile(r"np\.\w+\(([^()]*)\)"), re.compile(r"(?:[-+.,\deE\s]|nan|inf)*")


def vector_entries(text: str) -> list[str]:
    """Return the numbers in a text such as "[0.1, 0.2]", still as text; or none."""
    if not (found := _VECTOR.fullmatch(text.strip())):
        return []
    inside = _NUMPY_SCALAR.sub(r"\1", "".join(found.groups("")))
    return inside.replace(",", " ").split() if _ENTRIES.fullmatch(inside) else []


# Not from the calendar module, whose names follow the locale.
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september"]
_MONTHS += ["october", "november", "december"]
_MONTH_NUMBERS = {
    spelling: number for number, name in enumerate(_MONTHS, 1) for spelling in (name, name[:3], name[:4])
}
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:(?P<utc>z|utc|gmt)|(?P<zone>[+-]\d\d(?::?\d\d)?))?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR, _DAY, _MONTH = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<name>[a-z]{3,9})\.?"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{date}(?:(?:t|,? +){_TIME})?")
    for date in (
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
        # 1.2.10 is more likely a version.
        rf"(?!\d\.\d\d?\.\d\d$)(?P<first>\d\d?)(?P<stroke>[-/.]) ?(?P<second>\d\d?)(?P=stroke) ?{_YEAR}",
        rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}",
        rf"{_MONTH}[- ](?:{_DAY},?[- ](?=\d\d)|(?=\d{{4}})){_YEAR}",
    )
] + [re.compile(_TIME)]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
# A spreadsheet's count of days, from 1927 to 2119. A column of these alone passes for numbers.
_SERIAL = re.compile(r"[1-7][0-9]{4}(\.[0-9]+)?")
# Of dates spread over the month, three in five show which number is the day.
_SLIPS = 0.1
# As in POSIX, 68 is 2068 and 69 is 1969.
_LAST_SHORT_YEAR = 68
# The years 2000 to 2039 as a spreadsheet counts days, and 1900 to 2099 without separators.
_SERIALS, _RUN_TOGETHER, _FEWEST_DAYS = (36_526, 51_136), (19_000_101, 20_991_232), 10
ORDERS = {"dmy": "day first", "mdy": "month first"}


def may_be_dates(numbers: np.ndarray) -> bool:
    """Whether these finite numbers are all like 45322, or all like 20240131."""
    low, high = numbers.min(), numbers.max()
    if not any(first <= low and high < last for first, last in (_SERIALS, _RUN_TOGETHER)):
        return False
    days = pd.unique(numbers)
    if len(days) < _FEWEST_DAYS or (days % 1).any():
        return False
    return high < _SERIALS[1] or bool(((days % 100 <= 31) & (days // 100 % 100 <= 12)).all())


def usual_zone(texts: Sequence[str]) -> str | None:
    """Return the times' commonest offset, such as +09:00, if they all have one."""
    zones = Counter(_offset(parts) for parts in map(_match, texts) if parts)
    return None if "" in zones else max(sorted(zones), key=zones.__getitem__, default=None)


def _offset(parts: dict[str, str]) -> str:
    zone = "+00" if "utc" in parts else parts.get("zone", "")
    return zone and f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}"


def to_utc(times: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert the times on a zone's clocks. One that they show twice, or skip, is taken for winter time."""
    if not zone:
        return times
    clocks = datetime.datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    local = pd.DatetimeIndex(times).tz_localize(clocks, np.zeros(len(times), bool), pd.Timedelta(hours=1))
    return local.tz_convert(None).to_numpy()


def parse_dates(texts: Sequence[str], order: str, zone: str | None = None) -> np.ndarray:
    """Return UTC times, with NaT for anything but a date.

    `order` is "dmy" or "mdy", for 01/02/2024, and `zone` is for the times that name none.
    """
    spelled = np.array([_as_iso(text, order) for text in texts], dtype=object)
    has_zone = np.array(["+" in text or "-" in text[10:] for text in spelled], dtype=bool)
    times = np.empty(len(spelled), dtype="datetime64[us]")
    for part in (has_zone, ~has_zone):  # pandas 2 carries one time's zone over to the next that has none
        parsed = pd.to_datetime(spelled[part], format="ISO8601", errors="coerce", utc=True)
        times[part] = parsed.tz_localize(None).to_numpy()
    times[~has_zone] = to_utc(times[~has_zone], zone)
    return times


def _match(text: str) -> dict[str, str]:
    text = " ".join(text.lower().split())
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    return {name: part for name, part in found.groupdict().items() if part} if found else {}


def _as_iso(text: str, order: str) -> str:
    if _ISO.fullmatch(text):
        return text
    if _SERIAL.fullmatch(text):
        return str(np.datetime64("1899-12-30") + np.timedelta64(round(float(text) * 86_400), "s"))
    parts = _match(text)
    if not parts:
        return ""
    if "first" in parts:
        names = ("day", "month") if order == "dmy" else ("month", "day")
        parts |= dict(zip(names, (parts["first"], parts["second"]), strict=True))
    year = int(parts.get("year", 1970))
    if len(parts.get("year", "")) == 2:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    month = _MONTH_NUMBERS.get(parts["name"], 0) if "name" in parts else int(parts.get("month", 1))
    hour = int(parts.get("hour", 0))
    if "half" in parts:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    seconds = parts.get("seconds", ":00").replace(",", ".")[:10]  # to the microsecond
    day, minute = int(parts.get("day", 1)), parts.get("minute", "00")
    return f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute}{seconds}{_offset(parts)}"


def date_order(texts: Sequence[str], known: str | None) -> tuple[str | None, str | None]:
    """Return "dmy" or "mdy", or None if no date depends on it; and a date that is in doubt, if one is.

    A `known` order stands, whatever the dates say. So few of them may settle it that they could be slips.
    """
    if known:
        return known, None
    matches = {text: _match(text) for text in texts if not _ISO.fullmatch(text)}
    pairs = {text: (int(m["first"]), int(m["second"])) for text, m in matches.items() if "first" in m}
    if not pairs:
        return None, None
    first, second = np.array(list(pairs.values())).T
    doubtful = next((text for text, (a, b) in pairs.items() if a != b and max(a, b) <= 12), None)
    if lead := (first > 12).sum() - (second > 12).sum():
        return "dmy" if lead > 0 else "mdy", doubtful if abs(lead) < _SLIPS * len(pairs) else None
    doubtful = doubtful or next((text for text, (a, b) in pairs.items() if a != b), None)
    if doubtful and matches[doubtful]["stroke"] == ".":  # nobody puts the month first between points
        return "dmy", None
    # Dates that never pass the 12th are most often the first of each month.
    return "dmy" if len(set(first)) < len(set(second)) else "mdy", doubtful
