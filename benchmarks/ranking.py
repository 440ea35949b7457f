"""Ranking: mean average precision and recall at 1 among test rows, beside the usual linear metrics."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import normalize

from bayesdml import BLMNN, DDML
from bayesdml.evaluation import flip_labels, knn_accuracy, recall_at_k, retrieval_map
from bayesdml.numerics.symmetric import tapered_factor
from benchmarks.common import argument_parser, cached, load_set, publish
from benchmarks.ddml_protocol import Task, load_task, pair_ap
from benchmarks.processes import Interpreter, add_interpreters, fit_in_process

PAGE, SEEDS, MOST_TRAINING, MOST_TEST = "ranking.md", (0, 1, 2), 3000, 1500
SETS = ("mnist", "har", "scenes15", "cifar10n", "omniglot_small", "orl unseen", "scenes unseen")
Method = Callable[[np.ndarray, np.ndarray, int], Callable[[np.ndarray], np.ndarray]]


def ranking_task(folder: Path, name: str, seed: int) -> Task:
    data = load_set(folder, {"orl unseen": "orl_faces", "scenes unseen": "scenes15"}.get(name, name))
    X, y = data["X_train"], data.get("y_train_clean", data["y_train"])
    X_test, y_test = data["X_test"], data["y_test"]
    if name == "orl unseen":
        X, y = X_test, y_test = np.vstack([X, X_test]), np.append(y, y_test)
    known = {"orl unseen": 25, "scenes unseen": 8}.get(name)
    rng = np.random.default_rng(seed)
    train = rng.permutation(np.flatnonzero(y < (known or np.inf)))[:MOST_TRAINING]
    test = rng.permutation(np.flatnonzero(y_test >= (known or 0)))[:MOST_TEST]
    pca = PCA(100, svd_solver="covariance_eigh").fit(X[train].astype(float))
    return Task(name, pca.transform(X[train]), y[train], pca.transform(X_test[test]), y_test[test])


def plda(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whiten the within-class covariance, shrunk by 10%, and weigh each between-class axis by its share."""
    means = pd.DataFrame(X).groupby(y).transform("mean").to_numpy()
    within = np.cov((X - means).T)
    values, axes = np.linalg.eigh(0.9 * within + 0.1 * np.trace(within) / len(within) * np.eye(len(within)))
    whitening = axes / np.sqrt(values)
    between, axes = np.linalg.eigh(np.cov((means @ whitening).T))
    between = np.maximum(between, 0)
    return (whitening @ axes * np.sqrt(between / (1 + between))).T


def methods(peers: Interpreter) -> dict[str, Method]:
    def linear(components: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda X: X @ components.T

    def nca(X: np.ndarray, y: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        # Its softmax needs distances of about 1: on raw pixels it does not move from its start.
        unit = np.sqrt(X.var(axis=0).sum() / 10)
        return linear(NeighborhoodComponentsAnalysis(random_state=seed).fit(X / unit, y).components_)

    def fitted(X: np.ndarray, y: np.ndarray, seed: int, **settings: object) -> BLMNN:
        return BLMNN(calibrate=False, random_state=seed, **settings).fit(X, y)

    def ours(kernel: str | None) -> Method:
        return lambda X, y, seed: fitted(X, y, seed, kernel=kernel).transform

    def prior_mean(X: np.ndarray, y: np.ndarray, seed: int, **settings: object) -> Callable:
        fit = fitted(X, y, seed, inference="map", **settings)._fit_
        return linear(tapered_factor(fit.problem.prior_mean) @ fit.space.projection[: fit.space.n_dims])

    return {
        "Euclidean": lambda X, y, seed: lambda rows: rows,
        "cosine": lambda X, y, seed: normalize,
        "LDA": lambda X, y, seed: LinearDiscriminantAnalysis().fit(X, y).transform,
        "PLDA": lambda X, y, seed: linear(plda(X, y)),
        "NCA": nca,
        "pylmnn": lambda X, y, seed: linear(fit_in_process(peers, "pylmnn", X, y)["components"]),
        "prior mean, labels trusted": partial(prior_mean, label_noise=None),
        "prior mean, labels inferred": prior_mean,
        "BLMNN()": ours(None),
        'kernel="cosine"': ours("cosine"),
        'kernel="angular"': ours("angular"),
        'kernel="rbf"': ours("rbf"),
    }


def scores(folder: Path, name: str, seed: int, rate: float, method: Method) -> list[float]:
    task = ranking_task(folder, name, seed)
    mapped = method(task.X_train, flip_labels(task.y_train, rate, random_state=seed), seed)(task.X_test)
    return [100 * retrieval_map(mapped, task.y_test), 100 * recall_at_k(mapped, task.y_test, k=1)]


def table(folder: Path, rate: float, chosen: dict[str, Method]) -> pd.DataFrame:
    lines = []
    for title, method in chosen.items():
        owner = "ours " if title.startswith(("BLMNN", "kernel", "prior")) else ""
        found = np.mean(
            [
                [
                    cached(
                        "ranking",
                        f"{owner}{title} {name} {rate} {seed}",
                        partial(scores, folder, name, seed, rate, method),
                    )
                    for name in SETS
                ]
                for seed in SEEDS
            ],
            axis=0,
        )
        lines.append([title, *(f"{a:.1f} / {b:.1f}" for a, b in [*found, found.mean(axis=0)])])
    return pd.DataFrame(lines, columns=["method", *SETS, "mean"])


def text(folder: Path, title: str) -> dict[str, float]:
    task = load_task(folder, "news20")
    estimator = {"BLMNN()": BLMNN(calibrate=False), "DDML()": DDML()}.get(title)
    train, test = task.X_train, task.X_test
    if estimator is not None:
        train, test = estimator.fit(train, task.y_train).transform(train), estimator.transform(test)
    some = np.random.default_rng(0).permutation(len(task.y_test))[:MOST_TEST]
    return {
        "mAP": 100 * retrieval_map(test[some], task.y_test[some]),
        "pair AP": pair_ap(task, test),
        "3-NN": 100 * knn_accuracy(train, task.y_train, test, task.y_test),
    }


def main() -> None:
    arguments = add_interpreters(argument_parser(__doc__)).parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    every = methods(arguments.peer_python)
    trusting = "prior mean, labels trusted"
    publish(PAGE, "clean", table(arguments.data, 0.0, {k: v for k, v in every.items() if k != trusting}))
    under_flips = ("Euclidean", "PLDA", trusting, "prior mean, labels inferred", "BLMNN()", 'kernel="rbf"')
    publish(PAGE, "flips", table(arguments.data, 0.3, {title: every[title] for title in under_flips}))
    records = [
        {"method": title} | cached("ranking", f"ours news20 {title}", partial(text, arguments.data, title))
        for title in ("Euclidean", "DDML()", "BLMNN()")
    ]
    publish(PAGE, "text", pd.DataFrame(records))


if __name__ == "__main__":
    main()
