"""Fits in a process of their own: under the peers' interpreter, or timed whole."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import ROOT


class Interpreter(NamedTuple):
    python: str = sys.executable

    def seconds(self, *arguments: object, patience: float | None = None) -> float:
        """Run it, and return how long the whole process took."""
        environment, start = os.environ | {"PYTHONPATH": str(ROOT)}, time.perf_counter()
        command = [self.python, "-P", *map(str, arguments)]
        subprocess.run(command, stdout=subprocess.DEVNULL, env=environment, check=True, timeout=patience)
        return time.perf_counter() - start


def add_interpreters(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument(
        "--peer-python", type=Interpreter, required=True, help="an interpreter with metric-learn and pylmnn"
    )
    return parser


def fit_in_process(
    interpreter: Interpreter,
    method: str,
    X: np.ndarray,
    y: np.ndarray,
    repeats: int = 0,
    patience: float | None = None,
) -> dict[str, Any]:
    """Return the `components`, the `seconds` of each fit, and those of the `process` less its repeats."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npz"
        np.savez(path, X=X, y=y)
        whole = interpreter.seconds(
            ROOT / "benchmarks" / "fit_worker.py", path, method, repeats, patience=patience
        )
        with np.load(path) as result:
            return dict(result) | {"process": whole - result["seconds"][1:].sum()}
