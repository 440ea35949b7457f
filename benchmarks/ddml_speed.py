"""Time DDML with a fixed weight against metric-learn's ITML and MMC on har. Takes about two minutes.

taskset -c 1 python -m benchmarks.ddml_speed --data FOLDER --peer-python PYTHON_WITH_METRIC_LEARN
"""

import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from benchmarks.common import argument_parser, publish
from benchmarks.ddml_protocol import Task, fit_peer, from_recipe, load_task, pair_ap

TIME_CAP = 30
REPEATS = 3

# Estimator, principal components (None keeps every feature), pairs of each kind, iterations. Each peer
# runs at its defaults, and with the reduced features and early stops that bring it out best.
PEERS = [
    ("ITML", None, 720, 1000),
    ("ITML", None, 2000, 10),
    ("ITML", 200, 2000, 5),
    ("ITML", 200, 2000, 10),
    ("ITML", 200, 2000, 15),
    ("ITML", 200, 5000, 20),
    ("ITML", 300, 2000, 15),
    ("MMC", None, 720, 100),
    ("MMC", 50, 720, 10),
    ("MMC", 100, 720, 10),
]


def time_ddml(task: Task, **changes: Any) -> tuple[float, float]:
    """Return the pair AP and the median seconds of a whole fit, its held-out trials included."""
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        model = from_recipe("fixed", **changes).fit(task.X_train, task.y_train)
        seconds.append(time.process_time() - start)
    return pair_ap(task, model.transform(task.X_test)), statistics.median(seconds)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with metric-learn")
    args = parser.parse_args()
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1:
        parser.error("both sides must share one core: start this command with taskset -c 1")
    task = load_task(args.data, "har")

    rows = [
        (name, "all", 100_000, "", *time_ddml(task, **changes))
        for name, changes in (
            ("DDML, fixed prior", {}),
            ("DDML, prior searched", {"prior_precision": "auto"}),
        )
    ]
    for name, width, n_pairs, n_iter in PEERS:
        train, test = task.X_train, task.X_test
        if width:
            pca = PCA(width, random_state=0).fit(train)
            train, test = pca.transform(train), pca.transform(test)
        settings = {"n_constraints": n_pairs, "max_iter": n_iter}
        fit = fit_peer(args.peer_python, f"{name}_Supervised", train, task.y_train, TIME_CAP, **settings)
        if fit is None:
            name, outcome = f"{name}, unfinished at {TIME_CAP} s", (np.nan, np.nan)
        else:
            outcome = pair_ap(task, test @ fit["components"].T), float(fit["seconds"])
        rows.append((name, f"PCA {width}" if width else "all", n_pairs, n_iter, *outcome))

    table = pd.DataFrame(rows, columns=["method", "features", "pairs", "iterations", "pair AP", "fit, s"])
    table["time / row 1"] = table["fit, s"] / table["fit, s"][0]
    table["time / row 2"] = table["fit, s"] / table["fit, s"][1]
    publish("ddml.md", "speed", table)


if __name__ == "__main__":
    main()
