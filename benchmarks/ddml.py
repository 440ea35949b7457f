"""DML against DDML on the three tasks of Xie (2015), beside Euclidean distance, LDA and ITML.

python -m benchmarks.ddml --data FOLDER --peer-python PYTHON_WITH_METRIC_LEARN
"""

import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

from benchmarks.common import FIGURES, argument_parser, cached, publish
from benchmarks.ddml_protocol import Task, all_scores, fit_peer, from_recipe, load_task

SIZES = {"news20": (10, 100, 300), "har": (10, 50, 100, 200), "scenes15": (10, 50, 100, 200)}
LARGEST_SEARCH = 100  # larger k reuse the penalty chosen at this one
WEIGHTS, WEIGHT_SIZES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0), (10, 50)
SEEDS = range(5)
SCORES = ["pair AP", "3-NN", "10-NN", "clustering", "NMI"]

# The paper's Tables 2-21, in the order of SCORES.
PRINTED = {
    ("news20", "Euclidean", ""): (62.8, 42.6, 41.7, 36.5, 37.9),
    ("news20", "ITML", ""): (74.7, 50.9, 54.8, 34.5, 39.2),
    ("news20", "DML", 10): (72.4, 39.1, 39.4, 23.7, 34.1),
    ("news20", "DML", 100): (74.0, 48.0, 49.4, 25.1, 35.4),
    ("news20", "DML", 300): (74.9, 53.0, 54.3, 26.2, 36.8),
    ("news20", "DDML", 10): (76.7, 51.3, 54.2, 33.4, 42.5),
    ("news20", "DDML", 100): (81.0, 64.1, 66.6, 42.7, 49.7),
    ("news20", "DDML", 300): (81.1, 64.5, 66.8, 44.6, 51.1),
    ("har", "Euclidean", ""): (85.0, 88.7, 90.2, 61.6, 59.9),
    ("har", "ITML", ""): (94.2, 93.5, 94.0, 93.4, 87.0),
    ("har", "DML", 10): (93.2, 94.9, 95.3, 75.0, 83.6),
    ("har", "DML", 50): (94.3, 94.8, 95.0, 75.6, 83.5),
    ("har", "DML", 100): (94.5, 94.6, 95.2, 76.1, 84.0),
    ("har", "DML", 200): (94.5, 95.0, 95.3, 75.7, 83.5),
    ("har", "DDML", 10): (96.2, 94.3, 96.6, 94.9, 90.3),
    ("har", "DDML", 50): (95.5, 96.2, 96.8, 96.3, 91.9),
    ("har", "DDML", 100): (95.9, 96.5, 96.4, 96.6, 91.3),
    ("har", "DDML", 200): (95.1, 95.9, 96.1, 95.7, 91.1),
    ("scenes15", "Euclidean", ""): (65.3, 42.5, 44.9, 29.0, 28.7),
    ("scenes15", "ITML", ""): (79.1, 51.9, 54.3, 38.2, 41.5),
    ("scenes15", "DML", 10): (79.5, 47.7, 51.6, 33.9, 41.4),
    ("scenes15", "DML", 50): (80.2, 47.7, 51.7, 36.5, 41.0),
    ("scenes15", "DML", 100): (80.7, 50.8, 54.0, 40.1, 42.0),
    ("scenes15", "DML", 200): (80.8, 51.1, 54.9, 37.8, 41.6),
    ("scenes15", "DDML", 10): (82.4, 57.4, 59.2, 46.9, 46.7),
    ("scenes15", "DDML", 50): (83.6, 57.5, 60.9, 51.3, 48.9),
    ("scenes15", "DDML", 100): (83.3, 57.9, 60.5, 46.2, 47.3),
    ("scenes15", "DDML", 200): (82.8, 57.3, 59.6, 49.6, 47.1),
}


def run(task: Task, recipe: str, **changes: Any) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        start = time.process_time()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the table marks these fits
            model = from_recipe(recipe, **changes).fit(task.X_train, task.y_train)
        seconds = time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return all_scores(task, model.transform(task.X_train), model.transform(task.X_test)) | {
            "diversity": model.diversity_,
            "prior_precision": model.prior_precision_,
            "converged": model.converged_,
            "seconds": seconds,
            "peak GB": peak / 1e9,
        }

    key = "-".join([task.name, recipe, *(f"{name}={value}" for name, value in changes.items())])
    return cached("ddml", key, measure)


def run_at_size(task: Task, recipe: str, k: int) -> dict[str, Any]:
    if k <= LARGEST_SEARCH:
        return run(task, recipe, n_components=k)
    chosen = run(task, recipe, n_components=LARGEST_SEARCH)
    return run(task, recipe, n_components=k, **{key: chosen[key] for key in ("diversity", "prior_precision")})


def reduced(task: Task, width: int) -> tuple[np.ndarray, np.ndarray]:
    pca = PCA(width, svd_solver="covariance_eigh").fit(task.X_train)
    return pca.transform(task.X_train), pca.transform(task.X_test)


def lda_scores(task: Task) -> dict[str, dict[str, float]]:
    train, test = reduced(task, 1000) if sparse.issparse(task.X_train) else (task.X_train, task.X_test)
    train, test = train.astype(float), test.astype(float)
    scores = {}
    for name, params in {"LDA": {}, "LDA, shrunk": {"solver": "eigen", "shrinkage": "auto"}}.items():
        lda = LinearDiscriminantAnalysis(**params).fit(train, task.y_train)
        scores[name] = all_scores(task, lda.transform(train), lda.transform(test))
    return scores


def itml_scores(task: Task, python: Path) -> dict[str, float]:
    train, test = reduced(task, 200)
    fit = fit_peer(python, "ITML_Supervised", train, task.y_train, 120, n_constraints=5000, max_iter=40)
    if fit is None:
        raise SystemExit("ITML did not finish within 120 seconds.")
    return all_scores(task, train @ fit["components"].T, test @ fit["components"].T)


def comparison(task: Task, peer_python: Path | None) -> pd.DataFrame:
    # DDML goes first, so that the process's peak memory is its own.
    ours = {
        (method, k): run_at_size(task, recipe, k)
        for k in SIZES[task.name]
        for method, recipe in (("DML", "dml"), ("DDML", "default"))
    }
    ours["Algorithm 1, DML", 10] = run(task, "paper", diversity=0.0)
    ours["Algorithm 1, DDML", 10] = run(task, "paper")
    euclidean = partial(all_scores, task, task.X_train, task.X_test)
    peers = {"Euclidean": cached("ddml", f"{task.name}-euclidean", euclidean)}
    peers |= cached("ddml", f"{task.name}-lda", partial(lda_scores, task))
    if peer_python:
        peers["ITML"] = cached("ddml", f"{task.name}-itml", partial(itml_scores, task, peer_python))

    rows = []
    for (method, k), result in ({(name, ""): scores for name, scores in peers.items()} | ours).items():
        row = {"method": method + ("" if result.get("converged", True) else " †"), "k": k}
        printed = dict(zip(SCORES, PRINTED.get((task.name, method, k), ()), strict=False))
        for score in SCORES:
            row[score] = f"{result[score]:.1f}" + (f" ({printed[score]})" if printed else "")
        row["weight, prior"] = f"{result['diversity']:g}, {result['prior_precision']:g}" if k else ""
        rows.append(row | {"fit, s": result.get("seconds", np.nan)})
    return pd.DataFrame(rows)


def weight_curve(task: Task, k: int) -> list[dict[str, Any]]:
    precision = run_at_size(task, "default", 10)["prior_precision"]
    return [run(task, "default", n_components=k, diversity=w, prior_precision=precision) for w in WEIGHTS]


def column_scaling(tasks: list[Task]) -> pd.DataFrame:
    rows = []
    for task in tasks:
        scaled, plain = run_at_size(task, "default", 10), run(task, "default", scale_columns=False)
        rows.append([task.name, *(result[score] for score in SCORES[:2] for result in (scaled, plain))])
    columns = [f"{score}, {kind}" for score in SCORES[:2] for kind in ("scaled", "unscaled")]
    return pd.DataFrame(rows, columns=["data", *columns])


def draw(tasks: list[Task]) -> None:
    by_weight, by_size = (
        plt.subplots(2, 3, figsize=(10, 5.2), sharex="col", layout="constrained") for _ in "ab"
    )
    for column, task in enumerate(tasks):
        sizes = SIZES[task.name]
        for row, score in enumerate(("pair AP", "3-NN")):
            axes = by_weight[1][row, column]
            for k in WEIGHT_SIZES:
                axes.plot([result[score] for result in weight_curve(task, k)], "o-", label=f"k = {k}")
            axes.set_xticks(range(len(WEIGHTS)), [f"{weight:g}" for weight in WEIGHTS])
            axes = by_size[1][row, column]
            for method, recipe in (("DDML", "default"), ("DML", "dml")):
                axes.plot(sizes, [run_at_size(task, recipe, k)[score] for k in sizes], "o-", label=method)
            axes.set_xticks(sizes)
    for (figure, grid), name, label in ((by_weight, "weight", "diversity weight"), (by_size, "size", "k")):
        for column, task in enumerate(tasks):
            grid[0, column].set_title(task.name)
            grid[1, column].set_xlabel(label)
        for axes in grid.flat:
            low, high = axes.get_ylim()
            margin = max(4 - (high - low), 0) / 2  # or a tenth of a point would fill the panel
            axes.set_ylim(low - margin, high + margin)
            axes.grid(alpha=0.3)
        grid[0, 0].set_ylabel("pair AP, %")
        grid[1, 0].set_ylabel("3-NN accuracy, %")
        grid[0, 0].legend()
        figure.savefig(FIGURES / f"ddml_{name}.png", dpi=100)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="a Python with metric-learn; without it, no ITML")
    args = parser.parse_args()
    news, har, scenes = tasks = [load_task(args.data, name) for name in SIZES]
    for task in tasks:
        publish("ddml.md", task.name, comparison(task, args.peer_python))

    seeds = pd.DataFrame([run(har, "default", random_state=seed) for seed in SEEDS])
    summary = seeds[SCORES].agg(["min", "mean", "max"]).rename_axis(f"over {len(SEEDS)} seeds")
    publish("ddml.md", "har-seeds", summary.reset_index())
    peaks = [(k, run_at_size(news, "default", k)["peak GB"]) for k in SIZES["news20"]]
    publish("ddml.md", "memory", pd.DataFrame(peaks, columns=["k", "peak memory of the process, GB"]), 2)
    publish("ddml.md", "scaling", column_scaling([load_task(args.data, "mnist"), scenes, har, news]))
    FIGURES.mkdir(exist_ok=True)
    draw([har, news, scenes])


if __name__ == "__main__":
    main()
