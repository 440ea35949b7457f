"""What a fit has to tell its user: findings, which are also kept for `diagnose`, and its progress."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

_MOST_LISTED = 10
_INNER = str(Path(__file__).parent), contextlib.__file__  # a fit warns as it leaves a context


class Finding(NamedTuple):
    """A message with its remedy.

    A "failure" of the optimiser and a "problem" with the data are reasons not to trust the fit. A "warning"
    names something that the fit has dealt with. A "note" appears in `diagnose` alone.
    A file without rows keeps the first two kinds, so those never quote a cell or a label, nor name a row.
    """

    kind: Literal["failure", "problem", "warning", "note"]
    message: str

    @property
    def is_problem(self) -> bool:
        return self.kind in ("failure", "problem")


def announce(findings: Iterable[Finding]) -> None:
    """Warn of each, at the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_INNER):
        level, frame = level + 1, frame.f_back
    for kind, message in findings:
        if kind != "note":
            warnings.warn(message, ConvergenceWarning if kind == "failure" else UserWarning, stacklevel=level)


def listed(noun: str, items: Sequence[object] | np.ndarray) -> str:
    """Return "rows 3, 8 and 12 more", say."""
    rest = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return f"{noun}{'s' * (len(items) > 1)} {', '.join(map(str, items[:_MOST_LISTED]))}{rest}"


class UnavailableError(ValueError, AttributeError):
    """This fit lacks what was asked for. Also an AttributeError, so that `hasattr` answers False."""


_QUIET_SECONDS = 2.0


def progress_bar(description: str, total: int | None, enabled: bool = True) -> tqdm:
    """Use as a context manager, and call update() once per step."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description, total=total, delay=_QUIET_SECONDS, leave=False, disable=not (enabled and watched)
    )
