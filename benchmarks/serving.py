"""What it takes to load a model and answer one row."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.svm import SVC

from bayesdml import BLMNNClassifier, load
from benchmarks.common import argument_parser, cached, load_set, publish

N_ROWS, N_QUERIES, ROUNDS = 3000, 50, 7
SETS, BATCHED, N_BATCHED = ("har", "mnist"), ("banking77", "cifar10n", "mnist"), 2000
# Linux's ru_maxrss would include the peak of the parent.
FIRST_ANSWER = """
import json, pathlib, re, sys, time
import numpy as np
from bayesdml import load
model = load(sys.argv[1])
model.predict_proba(np.zeros((1, model.n_features_in_)))
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
found = {"CPU s": time.process_time(), "peak MB": peak // 1024, "imports JAX": "jax" in sys.modules}
print(json.dumps(found))
"""


def milliseconds(query: Callable[[np.ndarray], object], rows: np.ndarray) -> float:
    query(rows[:1])
    started = time.process_time()
    for row in rows:
        query(row[None])
    return 1000 * (time.process_time() - started) / len(rows)


def measure(folder: Path, name: str) -> dict[str, dict]:
    data = load_set(folder, name)
    chosen = np.random.default_rng(0).permutation(len(data["y_train"]))[:N_ROWS]
    X, Q = data["X_train"][chosen], data["X_test"][:N_QUERIES]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.npz")
        BLMNNClassifier(progress=False).fit(X, data["y_train"][chosen]).save(path, rows=True)
        process = json.loads(subprocess.check_output([sys.executable, "-c", FIRST_ANSWER, path]))
        process["file MB"], classifier = path.stat().st_size / 2**20, load(path)
    # The queries take turns, so that a busy moment of the machine slows them all.
    queries = classifier.metric_.kneighbors, classifier.metric_.neighbor_proba, classifier.predict_proba
    plain, *others = np.median([[milliseconds(query, Q) for query in queries] for _ in range(ROUNDS)], axis=0)
    times = {"kneighbors, ms": plain}
    for query, taken in zip(("neighbor_proba", "predict_proba"), others, strict=True):
        times |= {f"{query}, ms": taken, f"{query}, ratio": taken / plain}
    size = {"set": name, "features": X.shape[1]}
    return {"queries": size | times, "process": size | process}


def batch(folder: Path, name: str) -> dict[str, object]:
    data = load_set(folder, name)
    chosen = np.random.default_rng(0).permutation(len(data["y_train"]))[:N_ROWS]
    X, y, Q = data["X_train"][chosen], data["y_train"][chosen], data["X_test"][None, :N_BATCHED]
    ours, peer = (
        milliseconds(lambda rows, m=model: m.predict(rows[0]), Q) / 1000
        for model in (BLMNNClassifier(progress=False).fit(X, y), SVC().fit(X, y))
    )
    return {"set": name, "classes": len(np.unique(y)), "ours, s": ours, "SVM, s": peer, "ratio": ours / peer}


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    runs = [cached("serving", name, partial(measure, folder, name)) for name in SETS]
    for table in ("queries", "process"):
        publish("serving.md", table, pd.DataFrame([run[table] for run in runs]))
    batches = [cached("serving", f"batch {name}", partial(batch, folder, name)) for name in BATCHED]
    publish("serving.md", "batches", pd.DataFrame(batches), 2)


if __name__ == "__main__":
    main()
