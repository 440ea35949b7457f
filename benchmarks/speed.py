"""Speed on small and medium data: whole processes beside the peers, and queries."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from bayesdml import BLMNN
from bayesdml.evaluation import flip_labels, knn_accuracy
from benchmarks.common import ROOT, argument_parser, cached, load_set, publish
from benchmarks.label_noise import features
from benchmarks.processes import Interpreter, add_interpreters, fit_in_process
from benchmarks.simulated import simulated_faces

PAGE, PEER_PATIENCE, ROUNDS, SUBSETS = "speed.md", 60, 5, 5
MODE = json.dumps({"inference": "map", "label_noise": None})


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median time, after one untimed call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def one_process(
    data: dict[str, np.ndarray], y: np.ndarray, interpreter: Interpreter, method: str, repeats: int
) -> dict[str, float]:
    try:
        found = fit_in_process(interpreter, method, data["X_train"], y, repeats, PEER_PATIENCE)
    except subprocess.TimeoutExpired:
        return {"whole process": np.inf}
    train, test = (data[key] @ found["components"].T for key in ("X_train", "X_test"))
    return {
        "whole process": found["process"],
        "first fit": found["seconds"][0],
        "repeated fit": np.median(found["seconds"][1:]) if repeats else np.nan,
        "3-NN": 100 * knn_accuracy(train, data["y_train"], test, data["y_test"]),
    }


def fits(data: dict[str, np.ndarray], peers: Interpreter, all_peers: bool) -> list[dict[str, Any]]:
    """The quick methods take turns, so that a slow spell of the machine falls on all alike."""
    quick = {
        'BLMNN("map", label_noise=None)': (Interpreter(), MODE, 2),
        "BLMNN()": (Interpreter(), "{}", 2),
        "BLMNN() and its first error bar": (Interpreter(), "calibrated", 0),
        "the same, diagnose and save": (Interpreter(), "whole job", 0),
        "pylmnn": (peers, "pylmnn", 0),
    }
    slow = {"mlpack": (Interpreter(), "mlpack", 0), "metric-learn": (peers, "metric-learn", 0)}
    runs = [
        {"labels": labels, "method": title}
        | cached(
            "speed",
            f"{'ours ' * (title in quick)}{title} {labels} {turn}",
            partial(one_process, data, y, *how),
        )
        for labels, y in {
            "clean": data["y_train"],
            "30% flips": flip_labels(data["y_train"], 0.3, random_state=0),
        }.items()
        for turn, methods in enumerate([quick] * ROUNDS + [slow] * all_peers)
        for title, how in methods.items()
    ]
    table = pd.DataFrame(runs).groupby(["labels", "method"], sort=False).median().reset_index()
    return table.replace(np.inf, f"over {PEER_PATIENCE}").to_dict("records")


def commands(data: dict[str, np.ndarray]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        table, output = Path(folder) / "table.csv", Path(folder) / "suspects.csv"
        labels = flip_labels(data["y_train"][:1000], 0.2, random_state=0)
        pd.DataFrame(data["X_train"][:1000]).add_prefix("x").assign(label=labels).to_csv(table, index=False)
        arguments = {
            "import bayesdml": ["-c", "import bayesdml"],
            "bayesdml --help": ["-m", "bayesdml", "--help"],
            "from bayesdml import BLMNN": ["-c", "from bayesdml import BLMNN"],
            "bayesdml audit, 1,000 rows": ["-m", "bayesdml", "audit", table, "--label", "label"],
            "cleanlab with logistic regression, the same": [
                ROOT / "benchmarks" / "cleanlab_audit.py",
                table,
                output,
            ],
        }
        return {title: seconds(partial(Interpreter().seconds, *tail)) for title, tail in arguments.items()}


def queries(data: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    model, rng = BLMNN().fit(data["X_train"], data["y_train"]), np.random.default_rng(0)
    A, B = (data["X_test"][rng.integers(len(data["X_test"]), size=10**6)] for _ in range(2))
    large = simulated_faces(30_000)
    large_model = BLMNN("map", label_noise=None).fit(large["X_train"], large["y_train_clean"])

    def point_distances() -> np.ndarray:
        mapped = (A - B) @ model.components_.T
        return np.einsum("nd,nd->n", mapped, mapped)

    races = {
        "a million distances with error bars; NumPy without": (
            lambda: model.predict_distance(A, B),
            point_distances,
        )
    }
    for fitted, rows in ((model, data), (large_model, large)):
        brute, Q = NearestNeighbors(algorithm="brute").fit(fitted.transform(rows["X_train"])), rows["X_test"]
        races[f"kneighbors, {len(Q):,} queries among {len(rows['X_train']):,} rows; scikit-learn"] = (
            lambda fitted=fitted, Q=Q: fitted.kneighbors(Q),
            lambda fitted=fitted, brute=brute, Q=Q: brute.kneighbors(fitted.transform(Q)),
        )
    times = {title: (seconds(ours), seconds(theirs)) for title, (ours, theirs) in races.items()}
    return [{"task; reference": t, "ours": a, "reference": b, "ratio": a / b} for t, (a, b) in times.items()]


def judgements(folder: Path) -> list[dict[str, Any]]:
    """Each fit has another 29th of the training triplets of faces, and another seed."""
    data = load_set(folder, "faces_triplets")
    triplets, X = data["triplets"][data["split"] == "train"].astype(int), np.eye(len(data["names"]))
    records = []
    for title, settings in {"BLMNN()": {}, "n_components=2": {"n_components": 2}}.items():
        methods = [json.dumps(settings | {"random_state": seed}) for seed in range(SUBSETS)]
        runs = [fit_in_process(Interpreter(), each, X, triplets[at::29]) for at, each in enumerate(methods)]
        times = [run["process"] for run in runs]
        records.append({"method": title, "median": np.median(times), "slowest": max(times)})
    return records


def main() -> None:
    parser = add_interpreters(argument_parser(__doc__))
    parser.add_argument(
        "--all-peers", action="store_true", help="add mlpack and metric-learn, which take minutes"
    )
    arguments = parser.parse_args()
    data = features(arguments.data, "mnist", 0)
    publish(PAGE, "fits", pd.DataFrame(fits(data, arguments.peer_python, arguments.all_peers)), 2)
    chosen = cached("speed", "ours judgements", partial(judgements, arguments.data))
    publish(PAGE, "judgements", pd.DataFrame(chosen))
    started = cached("speed", "ours start", partial(commands, data))
    publish(PAGE, "start", pd.DataFrame(started.items(), columns=["process", "seconds"]), 2)
    publish(PAGE, "queries", pd.DataFrame(cached("speed", "ours queries", partial(queries, data))), 2)


if __name__ == "__main__":
    main()
