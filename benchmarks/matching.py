"""Matching on classes that the fit never saw, beside Euclidean distance, cosine and PLDA."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bayesdml import BLMNN
from bayesdml.evaluation import flip_labels
from benchmarks.common import argument_parser, cached, load_set, publish, rows_per_class

RATE, EPISODES, ENROLLED_ROWS, FLIPPED = 0.01, 10, (1, 5), 0.2
# Name: file, the number of training classes, rows per class, and splits.
SETS = {
    "ORL": ("orl_faces", 25, 10, 8),
    "Omniglot": ("omniglot_small", 136, 20, 2),
    "scenes15": ("scenes15", 8, 100, 5),
}

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def unseen_split(folder: Path, name: str, seed: int) -> Split:
    """The first split trains on the first classes. The others start evenly further on, and wrap around."""
    file, n_classes, count, n_splits = SETS[name]
    data = load_set(folder, file)
    X, y = np.vstack([data["X_train"], data["X_test"]]), np.r_[data["y_train"], data["y_test"]]
    chosen = rows_per_class(y, count, seed)
    X, y = X[chosen], (y[chosen] - seed * (y.max() + 1) // n_splits) % (y.max() + 1)
    return X[y < n_classes], y[y < n_classes], X[y >= n_classes], y[y >= n_classes]


class Distance:
    """Minus a distance, to the nearest row of an identity. Cosine is taken about the training mean."""

    def __init__(self, X: np.ndarray, y: np.ndarray, metric: str = "euclidean") -> None:
        self.mean, self.metric = X.mean(axis=0), metric

    def pairs(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return -cdist(A - self.mean, B - self.mean, self.metric)

    def identify(self, G: np.ndarray, ids: np.ndarray, Q: np.ndarray, rate: float) -> pd.DataFrame:
        scores = self.pairs(Q, G)
        best = scores.max(axis=1)
        return pd.DataFrame({"label": ids[scores.argmax(axis=1)], "proba": best, "unknown_proba": -best})


class PLDA:
    """The two-covariance model on 100 principal components, the within-class one shrunk by 10%."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.pca = PCA(100, random_state=0).fit(X)
        rows = self.pca.transform(X).astype(float)
        means = pd.DataFrame(rows).groupby(y).transform("mean").to_numpy()
        within = (rows - means).T @ (rows - means) / (len(rows) - len(np.unique(y)))
        within = 0.9 * within + 0.1 * np.trace(within) / len(within) * np.eye(len(within))
        between, self.axes = eigh(means.T @ means / len(rows), within)
        self.between = np.maximum(between, 0)

    def ratios(self, Q: np.ndarray, means: np.ndarray, count: int) -> np.ndarray:
        """The log likelihood ratio of each query against the mean of each identity's `count` rows."""
        Q, means = (self.pca.transform(rows) @ self.axes for rows in (Q, means))
        pull = count * self.between / (1 + count * self.between)
        same, other = 1 + pull / count, 1 + self.between
        misfit = cdist(Q / np.sqrt(same), pull * means / np.sqrt(same), "sqeuclidean")
        return (np.sum(Q**2 / other, axis=1)[:, None] - misfit + np.log(other / same).sum()) / 2

    def pairs(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return self.ratios(A, B, 1)

    def identify(self, G: np.ndarray, ids: np.ndarray, Q: np.ndarray, rate: float) -> pd.DataFrame:
        names = np.unique(ids)
        means = np.array([G[ids == name].mean(axis=0) for name in names])
        odds = self.ratios(Q, means, len(G) // len(names)) + np.log((1 - rate) / rate / len(names))
        total = np.logaddexp(logsumexp(odds, axis=1), 0)
        proba, unknown = np.exp(odds.max(axis=1) - total), np.exp(-total)
        return pd.DataFrame({"label": names[odds.argmax(axis=1)], "proba": proba, "unknown_proba": unknown})


PEERS = {"Euclidean": Distance, "cosine": lambda X, y: Distance(X, y, "cosine"), "PLDA": PLDA}


def calibration_error(proba: np.ndarray, truth: np.ndarray) -> float:
    bins = np.minimum((proba * 10).astype(int), 9)
    return float(np.abs(np.bincount(bins, proba - truth)).sum() / len(proba))


def all_pairs(scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(len(y), 1)
    return scores[first, second], y[first] == y[second]


def balanced(is_same: np.ndarray) -> np.ndarray:
    rng, count = np.random.default_rng(0), min(is_same.sum(), 10_000)
    return np.concatenate([rng.permutation(np.flatnonzero(kind))[:count] for kind in (is_same, ~is_same)])


def verification(scores: np.ndarray, is_same: np.ndarray, threshold: float, proba: np.ndarray) -> dict:
    exact = np.quantile(scores[~is_same], 1 - RATE)
    return {
        "false accepts": 100 * np.mean(scores[~is_same] >= threshold),
        "true accepts": 100 * np.mean(scores[is_same] >= threshold),
        "true accepts at exactly 1%": 100 * np.mean(scores[is_same] >= exact),
        "ECE": calibration_error(proba, is_same[balanced(is_same)]),
    }


def calibrated_peer(make: Callable, X: np.ndarray, y: np.ndarray) -> tuple[float, Callable]:
    """A peer's threshold and log ratios come from held-out classes too, in three rounds of three folds."""
    rng, held = np.random.default_rng(0), []
    for _ in range(3):
        fold = (rng.permutation(y.max() + 1) % 3)[y]
        for out in (fold == each for each in range(3)):
            held.append(all_pairs(make(X[~out], y[~out]).pairs(X[out], X[out]), y[out]))
    seen, was_same = map(np.concatenate, zip(*held, strict=True))
    chosen, unit = balanced(was_same), seen.std()
    platt = LogisticRegression(alpha=1e-4).fit(seen[chosen, None] / unit, was_same[chosen])
    return np.quantile(seen[~was_same], 1 - RATE), lambda new: platt.decision_function(new[:, None] / unit)


def verify_peer(make: Callable, X: np.ndarray, y: np.ndarray, T: np.ndarray, t: np.ndarray) -> dict:
    threshold, log_ratio = calibrated_peer(make, X, y)
    scores, is_same = all_pairs(make(X, y).pairs(T, T), t)
    return verification(scores, is_same, threshold, expit(log_ratio(scores[balanced(is_same)])))


def verify(model: BLMNN, T: np.ndarray, t: np.ndarray) -> dict:
    mapped = model.transform(T)
    scores, is_same = all_pairs(-cdist(mapped, mapped), t)
    first, second = (side[balanced(is_same)] for side in np.triu_indices(len(t), 1))
    return verification(
        scores, is_same, -model.match_threshold(RATE), model.prob_same(T[first], T[second], 0.5)
    )


def episodes(t: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Enrol `count` rows of two thirds of the classes, and ask for as many other rows of every class."""
    classes = np.unique(t)
    for seed in range(EPISODES):
        rng = np.random.default_rng(seed)
        rows = np.array([rng.permutation(np.flatnonzero(t == label))[: count + 20] for label in classes])
        yield rng.permutation(rows)[: round(2 * len(rows) / 3), :count].ravel(), rows[:, count:].ravel()


def identification(identify: Callable, T: np.ndarray, t: np.ndarray, count: int) -> dict:
    parts = []
    for enrolled, asked in episodes(t, count):
        known = np.isin(t[asked], t[enrolled])
        found = identify(T[enrolled], t[enrolled], T[asked], 1 - known.mean())
        parts.append(found.assign(known=known, right=found["label"] == t[asked]))
    found = pd.concat(parts)
    known, has_proba = found[found["known"]], found["proba"].between(0, 1).all()
    return {
        "accuracy": known["right"].mean(),
        "wrong matches": roc_auc_score(known["right"], known["proba"]),
        "strangers": roc_auc_score(~found["known"], found["unknown_proba"]),
        "ECE": calibration_error(found["proba"].to_numpy(), found["right"]) if has_proba else np.nan,
    }


def measure(X: np.ndarray, y: np.ndarray, T: np.ndarray, t: np.ndarray, seed: int) -> dict:
    started = time.process_time()
    model = BLMNN(progress=False, random_state=seed).fit(X, y)
    fitted = time.process_time()
    model.match_threshold(RATE)
    cost = (time.process_time() - fitted) / (fitted - started)
    noisy = BLMNN(progress=False, random_state=seed).fit(X, flip_labels(y, FLIPPED, random_state=seed))
    ours = {"BLMNN": model, "BLMNN, 20% wrong labels": noisy}
    pairs = {name: verify_peer(make, X, y, T, t) for name, make in PEERS.items()}
    pairs |= {name: verify(each, T, t) for name, each in ours.items()}

    mapped = model.transform(T)
    methods = {name: (make(X, y).identify, T) for name, make in PEERS.items()}
    methods["BLMNN's nearest distance"] = Distance(mapped, t).identify, mapped
    for name, each in ours.items():
        methods[name] = lambda G, ids, Q, rate, m=each: m.gallery(G, ids).identify(Q, stranger_rate=rate), T
    return {
        "cost": cost,
        "pairs": [{"method": name} | figures for name, figures in pairs.items()],
        "identities": [
            {"method": name, "rows": count} | identification(identify, rows, t, count)
            for name, (identify, rows) in methods.items()
            for count in ENROLLED_ROWS
        ],
    }


def summary(runs: dict[tuple[str, int], dict], key: str) -> pd.DataFrame:
    found = pd.DataFrame([{"set": name} | row for (name, _), run in runs.items() for row in run[key]])
    by_set = found.drop(columns="rows", errors="ignore").groupby(["set", "method"], sort=False)
    means = by_set.mean().reset_index()
    overall = means.drop(columns="set").groupby("method", sort=False).mean().reset_index()
    if key == "pairs":
        ranges = by_set["false accepts"].agg(lambda rates: f"{rates.min():.2f} to {rates.max():.2f}")
        means.insert(3, "their range", ranges.to_numpy())
    return pd.concat([means, overall.assign(set="mean")])


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    runs = {
        (name, seed): cached(
            "matching", f"{name} {seed}", lambda n=name, s=seed: measure(*unseen_split(folder, n, s), s)
        )
        for name in SETS
        for seed in range(SETS[name][-1])
    }
    pairs = summary(runs, "pairs")
    publish("matching.md", "pairs", pairs.assign(ECE=pairs["ECE"].map("{:.3f}".format)), 2)
    publish("matching.md", "identities", summary(runs, "identities"), 3)
    costs = {name: np.median([runs[name, seed]["cost"] for seed in range(SETS[name][-1])]) for name in SETS}
    publish("matching.md", "cost", pd.DataFrame([costs]), 2)


if __name__ == "__main__":
    main()
