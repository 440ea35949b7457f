"""The calibration of matching, which takes refits and so is put off until something needs it."""

import threading
from collections.abc import Callable

from bayesdml._findings import Finding, UnavailableError, announce
from bayesdml.fitting.held_out import HeldOut
from bayesdml.queries.match_learning import learn
from bayesdml.queries.matching import Matcher


class Matching:
    """One fit's `Matcher`, shared by its estimator and its galleries. `hold_out` runs once at most."""

    def __init__(self, hold_out: Callable[[], HeldOut] | None = None) -> None:
        self.matcher: Matcher | None = None
        self._hold_out, self._lock = hold_out, threading.Lock()
        self._obstacle = "this model keeps no rows with class labels or pairs to do that on"

    def settle(self) -> None:
        """Calibrate if that is still to do. A failure is kept for whoever asks: it must not stop a save."""
        with self._lock:
            if self.matcher is not None or self._hold_out is None:
                return
            try:
                self.matcher = learn(self._hold_out())
            except UnavailableError as error:
                self._obstacle = str(error)
            except (ValueError, FloatingPointError) as error:
                self._obstacle = f"a refit on part of the rows failed ({error})"
            self._hold_out = None

    def required(self, purpose: str) -> Matcher:
        self.settle()
        if self.matcher is None:
            raise UnavailableError(
                f"{purpose} must be calibrated on held-out classes, but {self._obstacle}. Call "
                "model.calibrate_matching(X, y) with labelled rows that the fit has not seen."
            )
        if self.matcher.caveat:
            announce([Finding("warning", self.matcher.caveat)])
        return self.matcher
