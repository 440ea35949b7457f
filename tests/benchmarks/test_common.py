"""What the benchmarks share."""

import runpy
import shutil
from itertools import count

from paths import ROOT


def test_a_figure_is_measured_again_once_the_code_changes(tmp_path):
    for folder in ("bayesdml", "benchmarks"):
        (tmp_path / folder).mkdir()
    common = shutil.copy(ROOT / "benchmarks" / "common.py", tmp_path / "benchmarks")
    figures, runs = [], count()
    for code in ("a = 1", "a = 1", "a = 2"):
        (tmp_path / "bayesdml" / "part.py").write_text(code)
        figures.append(runpy.run_path(common)["cached"]("speed", "fit", lambda: next(runs)))
    assert figures == [0, 0, 1]
