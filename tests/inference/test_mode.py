"""The search for a mode, on objectives whose answer is known."""

import numpy as np
import pytest

from bayesdml.inference.mode import ModeOptions, descend


@pytest.mark.parametrize("overflow", [np.nan, np.inf])
def test_a_step_into_an_overflow_is_taken_back(overflow):
    def objective(x):
        if x[0] > 9:
            return overflow, np.full(1, overflow)
        return np.exp(4 * (x[0] - 8)) - 4 * x[0], 4 * np.exp(4 * (x - 8)) - 4

    x, report = descend(objective, 1, ModeOptions(tol=1e-6), progress=False, may_stall=True)
    assert x[0] == pytest.approx(8, abs=0.01) and not report.problems
