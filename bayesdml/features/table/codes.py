"""Fitted maps from one column's values to features. Each gives a column a variance of about 1 in all."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesdml.features.table.cells import FEWEST_SHARING, MARK, spread_sample

# Quantiles and moments of this many values are good to a percent.
_JUDGED_VALUES = 20_000
# A curve is used if it raises the values' Gaussian log likelihood by this much each. A log-normal column
# gets there when its 95th percentile is about four times its 5th.
_LEAST_GAIN = 0.1
# No value lies further out than this many standard deviations, so that float32 can square it.
_FARTHEST = 1e6
# Sums of values up to this size do not overflow. Larger ones are markers for "no value".
_HUGE = 1e300
# In days: the year, the week and the day.
_PERIODS = (365.2425, 7.0, 1.0)
# Most dates have no season, so a cycle starts with a quarter of a column's variance.
_CYCLE_RADIUS = 0.5
# An embedding or a picture has at least so many values other than 0. A row of counts or flags may have none.
FEWEST_NONZERO = 16


class Code(ABC):
    @property
    @abstractmethod
    def parts(self) -> list[str]:
        """What each feature's name adds to the column's."""

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return (n, width) finite features."""

    def surprises(self, values: np.ndarray) -> np.ndarray:
        """Mark (n,) the values that the fit gave no reason to expect, and so has no place for."""
        return np.zeros(len(values), dtype=bool)

    def blanks(self, values: np.ndarray) -> np.ndarray:
        """Mark (n,) the values whose features are a stand-in, which two unrelated rows would share."""
        return np.isnan(values)


@dataclass(frozen=True)
class NumberCode(Code):
    """(arcsinh((x - origin) / knee) - centre) / spread, or without a knee a straight line.

    The curve is straight near `origin` and a logarithm beyond `knee`. A missing value stands at `fill`,
    until a model of the whole row knows better. A second feature may mark it.
    """

    origin: float
    knee: float | None
    centre: float
    spread: float
    fill: float
    marks_missing: bool

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        curved: bool | None = None,
        spread: float | None = None,
        marks_missing: bool = False,
    ) -> Self:
        """`curved` forces or forbids the curve. `spread` is for columns that share a unit."""
        values = values.clip(-_HUGE, _HUGE)
        known = spread_sample(np.sort(values[~np.isnan(values)]), _JUDGED_VALUES)
        fill = _unless_rare(known, known[len(known) // 2])
        is_flag = np.isin(known, known[[0, -1]]).all()
        origin, knee = (fill, None) if is_flag or curved is False else _best_curve(known, fill, bool(curved))
        bent = _bend(known, origin, knee)
        # Standardising a rare flag would make its few rows outliers.
        own = np.ptp(bent) / math.sqrt(2) if is_flag else deviation(bent)
        unit = spread or float(own) or float(np.nanmax(np.abs(values - origin))) or 1.0
        return cls(origin, knee, float(bent.mean()), unit, fill, marks_missing)

    @property
    def parts(self) -> list[str]:
        return ["", MARK] if self.marks_missing else [""]

    def encode(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        filled = np.where(missing, self.fill, values)
        scaled = standardised(filled, self.origin, self.knee, self.centre, self.spread)
        return np.column_stack([scaled, missing][: len(self.parts)])


@dataclass(frozen=True, eq=False)
class VectorCode(Code):
    """A cell's numbers, in one unit for all. A missing cell, which is a row of NaN, becomes their mean."""

    centre: np.ndarray
    spread: float

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        known = spread_sample(values[~np.isnan(values[:, 0])], _JUDGED_VALUES).clip(-_HUGE, _HUGE)
        known = known if len(known) else np.zeros_like(values[:1])  # such a column has been refused
        centre = known.mean(axis=0)
        return cls(centre, deviation(known - centre) * math.sqrt(len(centre)) or 1.0)

    def alone(self) -> Self:
        """As a table's only column, vectors keep their cosines, unless float32 would lose their spread."""
        is_safe = np.abs(self.centre).max() < 100 * self.spread and 1e-6 < self.spread < 1e4
        return type(self)(0 * self.centre, 1.0) if is_safe else self

    @property
    def parts(self) -> list[str]:
        return [f"[{at}]" for at in range(len(self.centre))]

    def encode(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.nan_to_num((values - self.centre) / self.spread).clip(-_FARTHEST, _FARTHEST)

    def blanks(self, values: np.ndarray) -> np.ndarray:
        """An embedding that failed is often stored as zeros."""
        return np.isnan(values[:, 0]) | (~values.any(axis=1) & (values.shape[1] >= FEWEST_NONZERO))


def deviation(values: np.ndarray) -> float:
    """The standard deviation, also of values whose squares overflow."""
    size = np.abs(values).max()
    return float(size * (values / size).std()) if size else 0.0


def _unless_rare(values: np.ndarray, value: float) -> float:
    """A model file holds no value of only a few rows, so go from such a one half way to the nearest other."""
    others = values[values != value]
    if len(values) - len(others) >= FEWEST_SHARING:
        return float(value)
    return float(value / 2 + (others[np.abs(others - value).argmin()] / 2 if len(others) else 0))


def standardised(values: np.ndarray, origin: Any, knee: Any, centre: Any, spread: Any) -> np.ndarray:
    """The map of a `NumberCode`. Given arrays, with NaN for no knee, it maps many columns at once."""
    with np.errstate(over="ignore"):
        return ((_bend(values, origin, knee) - centre) / spread).clip(-_FARTHEST, _FARTHEST)


def _bend(values: np.ndarray, origin: Any, knee: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        line = values - origin
        if knee is None:
            return line
        return np.where(np.isnan(knee), line, np.arcsinh((line / knee).clip(-_HUGE, _HUGE)))


def _best_curve(ordered: np.ndarray, median: float, is_forced: bool) -> tuple[float, float | None]:
    """Choose by likelihood, as Box and Cox do: a line, a logarithm, or a curve that tames both tails."""

    def knee(origin: float, quantile: float) -> float:
        sizes = np.abs(ordered[ordered != origin] - origin)
        return _unless_rare(sizes, np.quantile(sizes, quantile, method="lower"))

    def likelihood(curve: tuple[float, float | None]) -> float:
        origin, knee = curve
        stretch = -_LEAST_GAIN if knee is None else np.log(np.hypot(ordered - origin, knee)).mean()
        spread = deviation(_bend(ordered, origin, knee))
        return -math.log(spread) - stretch if spread else -math.inf

    logarithm = (0.0, knee(0.0, 0.05))
    curves = [(median, None), logarithm, (median, knee(median, 0.9))]
    return logarithm if is_forced else max(curves, key=likelihood)


@dataclass(frozen=True)
class DateCode(Code):
    """The time itself, and its place on the circle of each period, in days, that the fit saw go round."""

    time: NumberCode
    periods: tuple[float, ...]

    @classmethod
    def fit(cls, values: np.ndarray, marks_missing: bool = False) -> Self:
        days = _days(values)
        known = days[~np.isnan(days)]
        periods = [period for period in _PERIODS if np.ptp(known) > period / 2 and np.ptp(known % period) > 0]
        return cls(NumberCode.fit(days, marks_missing=marks_missing), tuple(periods))

    @property
    def parts(self) -> list[str]:
        cycles = [f" {wave} {days:.0f} days" for wave in ("cos", "sin") for days in self.periods]
        return self.time.parts + cycles

    def encode(self, values: np.ndarray) -> np.ndarray:
        days = _days(values)
        angles = 2 * np.pi * (days[:, None] / np.array(self.periods))
        circles = np.nan_to_num(_CYCLE_RADIUS * np.hstack([np.cos(angles), np.sin(angles)]))
        return np.hstack([self.time.encode(days), circles])


def _days(times: np.ndarray) -> np.ndarray:
    return (times - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
