"""BLMNN on raw MNIST pixels: accuracy, time and peak memory, each fit in a fresh process. Three minutes.

python -m benchmarks.paper.mnist --data FOLDER
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from bayesdml import BLMNN
from bayesdml.evaluation import flip_labels, knn_accuracy
from benchmarks.common import argument_parser, cached, load_set, publish, rows_per_class
from benchmarks.paper.protocol import ROWS_PER_CLASS, reduced

REPEATS, NOISE = 3, (0, 30)
SETTINGS = {
    "`BLMNN()`": {},
    '`BLMNN("paper", label_noise=None, calibrate=False)`': {
        "inference": "paper",
        "label_noise": None,
        "calibrate": False,
    },
}


def fit_and_score(
    settings: dict, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray
) -> dict:
    start = time.process_time()
    model = BLMNN(progress=False, **settings).fit(X, y)
    seconds = time.process_time() - start
    accuracy = 100 * knn_accuracy(model.transform(X), y, model.transform(X_test), y_test)
    return {"accuracy": accuracy, "seconds": seconds, "megabytes": _peak_bytes() / 1e6}


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the parent's size.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def measure(folder: Path, settings: dict, noise: int, repeat: int) -> dict:
    data = load_set(folder, "mnist")
    rows = rows_per_class(data["y_train"], ROWS_PER_CLASS, repeat)
    y = flip_labels(data["y_train"][rows], noise / 100, random_state=repeat)
    arrays = data["X_train"][rows], y, data["X_test"], data["y_test"]
    plain = reduced(*arrays)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as fresh:
        result = fresh.submit(fit_and_score, settings, *arrays).result()
    return result | {"euclidean": 100 * knn_accuracy(plain.X, y, plain.X_test, plain.y_test)}


def main() -> None:
    folder, lines = argument_parser(__doc__).parse_args().data, []
    for name, settings in SETTINGS.items():
        for noise in NOISE:
            runs = pd.DataFrame(
                cached(
                    "paper_mnist",
                    f"{name} noise={noise} repeat={repeat}",
                    partial(measure, folder, settings, noise, repeat),
                )
                for repeat in range(REPEATS)
            )
            gain = runs.accuracy - runs.euclidean
            lines.append(
                {
                    "model": name,
                    "flips": f"{noise}%",
                    "Euclidean": runs.euclidean.mean(),
                    "learned": runs.accuracy.mean(),
                    "gain (range)": f"{gain.mean():+.1f} ({gain.min():+.1f} to {gain.max():+.1f})",
                    "fit, s": runs.seconds.median(),
                    "peak memory, MB": f"{runs.megabytes.max():.0f}",
                }
            )
    publish("paper.md", "mnist", pd.DataFrame(lines))


if __name__ == "__main__":
    main()
