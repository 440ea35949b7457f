"""The default fit on large sets, each in a new process: time, peak memory and quality."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from bayesdml import BLMNN
from bayesdml.evaluation import flip_labels, retrieval_map
from bayesdml.numerics import index, neighbours
from benchmarks.common import argument_parser, cached, load_set, publish
from benchmarks.simulated import NOISE_RATE, simulated_faces

SETS = {"simulated, 90,000 rows": 90_000, "MNIST, 60,000 rows": None}
HUGE = {"simulated, 900,000 rows": 900_000}
FEW_ROWS = 3000


def measure(folder: Path, n_rows: int | None) -> dict[str, Any]:
    if n_rows is None:
        data = load_set(folder, "mnist")
        data["y_train_clean"], data["y_train"] = (
            data["y_train"],
            flip_labels(data["y_train"], NOISE_RATE, random_state=0),
        )
        data["X_test"], data["y_test"] = data["X_test"][:5000], data["y_test"][:5000]
    else:
        data = simulated_faces(n_rows)
    start = time.perf_counter()
    model = BLMNN().fit(data["X_train"], data["y_train"])
    result = {"fit, s": time.perf_counter() - start}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result["peak memory, GB"] = peak / (1e9 if sys.platform == "darwin" else 1e6)
    start = time.perf_counter()
    model.predict_distance(data["X_test"][:1], data["X_test"][1:2])
    result["first error bar, s"], rows = time.perf_counter() - start, model.problem_.rows
    if len(rows) <= index.EXACT_LIMIT:
        start = time.perf_counter()
        NearestNeighbors(n_neighbors=20, algorithm="brute").fit(rows.astype(np.float32)).kneighbors()
        result["exact 20-NN graph, s"] = time.perf_counter() - start
    else:
        result |= recall(model)
    few = BLMNN().fit(data["X_train"][:FEW_ROWS], data["y_train"][:FEW_ROWS])
    return result | {
        "labels right, %": 100 * np.mean(model.inferred_labels_ == data["y_train_clean"]),
        "mAP, Euclidean": 100 * retrieval_map(data["X_test"], data["y_test"]),
        f"mAP, BLMNN on {FEW_ROWS:,} of the rows": 100
        * retrieval_map(few.transform(data["X_test"]), data["y_test"]),
        "mAP, BLMNN": 100 * retrieval_map(model.transform(data["X_test"]), data["y_test"]),
    }


def recall(model: BLMNN) -> dict[str, float]:
    """The share of the true nearest rows that the fit finds, for the label vote and for the impostors."""
    rows, triplets, some = model.problem_.rows, model.problem_.triplets, slice(1024)
    queries = triplets.anchors[some]
    searches = {
        "20 neighbours": (neighbours.nearest(rows, 20, queries), neighbours.nearest(rows, 20)[queries]),
        "10 impostors": (
            neighbours.nearest_of_other_class(rows, model.inferred_labels_, 10, queries),
            triplets.impostors[some],
        ),
    }
    return {
        f"recall of {title}, %": 100 * (exact[:, :, None] == found[:, None]).any(axis=2).mean()
        for title, (exact, found) in searches.items()
    }


def in_new_process(folder: Path, n_rows: int | None) -> dict[str, Any]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, folder, n_rows).result()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--huge", action="store_true", help="add 900,000 simulated rows")
    arguments = parser.parse_args()
    folder, sets = arguments.data, SETS | (HUGE if arguments.huge else {})
    results = {
        title: cached("scale", title, lambda n=n: in_new_process(folder, n)) for title, n in sets.items()
    }
    publish("speed.md", "scale", pd.DataFrame(results).rename_axis("").reset_index())


if __name__ == "__main__":
    main()
