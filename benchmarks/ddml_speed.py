"""Time DDML with a fixed weight against metric-learn's ITML and MMC on har. Takes under three minutes.

python -m benchmarks.ddml_speed --data FOLDER --peer-python PYTHON_WITH_METRIC_LEARN
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from benchmarks.common import argument_parser, publish
from benchmarks.ddml_protocol import fit_peer, from_recipe, load_task, pair_ap

TIME_CAP = 40
COMPARABLE = 1.0  # points of pair AP below DDML's

# Estimator, principal components (None keeps every feature), pairs of each kind, iterations. The default
# of 720 pairs and 1,000 iterations spends its time on too few pairs, so the peers get several budgets.
PEERS = [
    ("ITML", None, 720, 10),
    ("ITML", 200, 5000, 4),
    ("ITML", 200, 5000, 20),
    ("ITML", 300, 5000, 10),
    ("ITML", None, 5000, 8),
    ("MMC", 50, 720, 10),
    ("MMC", None, 720, 3),
]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with metric-learn")
    args = parser.parse_args()
    task = load_task(args.data, "har")

    rows = []
    for name, changes in {
        "DDML, fixed weight and prior": {},
        "DDML, fixed weight": {"prior_precision": "auto"},
    }.items():
        start = time.perf_counter()
        model = from_recipe("fixed", **changes).fit(task.X_train, task.y_train)
        seconds = time.perf_counter() - start
        rows.append((name, "all", model.n_pairs, "", pair_ap(task, model.transform(task.X_test)), seconds))

    for name, width, n_pairs, n_iter in PEERS:
        train, test = task.X_train, task.X_test
        if width:
            pca = PCA(width, random_state=0).fit(train)
            train, test = pca.transform(train), pca.transform(test)
        settings = {"n_constraints": n_pairs, "max_iter": n_iter}
        fit = fit_peer(args.peer_python, f"{name}_Supervised", train, task.y_train, TIME_CAP, **settings)
        if fit is None:
            name, outcome = f"{name}, stopped at {TIME_CAP} s", (np.nan, np.nan)
        else:
            outcome = pair_ap(task, test @ fit["components"].T), float(fit["seconds"])
        rows.append((name, f"PCA {width}" if width else "all", n_pairs, n_iter, *outcome))

    table = pd.DataFrame(rows, columns=["method", "features", "pairs", "iterations", "pair AP", "fit, s"])
    table["time over first row's"] = table["fit, s"] / table["fit, s"][0]
    table["comparable AP"] = np.where(table["pair AP"] >= table["pair AP"][0] - COMPARABLE, "yes", "no")
    publish("ddml.md", "speed", table)


if __name__ == "__main__":
    main()
