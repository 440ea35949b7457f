"""The data, scores and peers of Xie (2015), shared by the DDML benchmarks."""

import json
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import row_norms

from bayesdml.estimators.ddml import DDML
from bayesdml.evaluation import clustering_accuracy, clustering_nmi, knn_accuracy, pair_average_precision
from bayesdml.numerics.splits import sample_pairs
from benchmarks.common import ROOT, load_set, rows_per_class

WORDS = 5000


class Task(NamedTuple):
    name: str
    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def load_task(folder: Path, name: str) -> Task:
    data = load_set(folder, name)
    if name == "mnist":
        rows = rows_per_class(data["y_train"], 500, seed=0)
        data["X_train"], data["y_train"] = data["X_train"][rows], data["y_train"][rows]
    if name != "news20":
        return Task(name, data["X_train"], data["y_train"], data["X_test"], data["y_test"])
    train, test = (
        sparse.csr_array(
            (data[f"{X}_data"].astype(float), data[f"{X}_indices"].astype(np.int32), data[f"{X}_indptr"]),
            shape=tuple(data[f"{X}_shape"]),
        )[:, :WORDS]
        for X in ("X_train", "X_test")
    )
    # An empty document is at distance 1 from every other, and would be the nearest neighbour of most.
    has_words = np.diff(train.indptr) > 0
    tfidf = TfidfTransformer().fit(train[has_words])
    train, test = (sparse.csr_array(tfidf.transform(X)) for X in (train[has_words], test))
    return Task(name, train, data["y_train"][has_words], test, data["y_test"])


def from_recipe(name: str, **changes: Any) -> DDML:
    recipe = tomllib.loads((ROOT / "models" / "ddml" / f"{name}.toml").read_text())
    return DDML(**{**recipe["params"], **changes})


def pair_ap(task: Task, Z_test: Any) -> float:
    """Average precision in percent, on the same test pairs for every method."""
    count = 50_000 if task.name == "scenes15" else 100_000
    pairs = np.vstack(sample_pairs(task.y_test, count, np.random.default_rng(0)))
    distances = [row_norms(Z_test[part[:, 0]] - Z_test[part[:, 1]]) for part in np.array_split(pairs, 200)]
    return 100 * pair_average_precision(np.concatenate(distances), np.equal(*task.y_test[pairs].T))


def all_scores(task: Task, Z_train: Any, Z_test: Any) -> dict[str, float]:
    k_means = KMeans(len(np.unique(task.y_test)), init="random", n_init=10, random_state=0)
    clusters = k_means.fit_predict(Z_test)
    return {
        "pair AP": pair_ap(task, Z_test),
        "3-NN": 100 * knn_accuracy(Z_train, task.y_train, Z_test, task.y_test, 3),
        "10-NN": 100 * knn_accuracy(Z_train, task.y_train, Z_test, task.y_test, 10),
        "clustering": 100 * clustering_accuracy(task.y_test, clusters),
        "NMI": 100 * clustering_nmi(task.y_test, clusters),
    }


def fit_peer(
    python: Path, name: str, X: np.ndarray, y: np.ndarray, timeout: float, **params: Any
) -> dict[str, np.ndarray] | None:
    """Return a metric-learn estimator's components, seconds and n_iter, or None if it runs out of time."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "rows.npz", X=X.astype(float), y=y)
        command = [
            python,
            "-Wignore::FutureWarning",
            Path(__file__).with_name("ddml_peer.py"),
            folder,
            name,
            json.dumps(params),
        ]
        try:
            subprocess.run(command, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        with np.load(Path(folder) / "fit.npz") as fit:
            return dict(fit)
