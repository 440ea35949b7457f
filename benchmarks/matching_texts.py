"""Thresholds and probabilities on text embeddings of new domains, classes and products."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import expit, logit
from sklearn.preprocessing import normalize

from bayesdml import BLMNN
from benchmarks.common import argument_parser, cached, load_set, publish, rows_per_class
from benchmarks.matching import PLDA, RATE, Split, all_pairs, calibrated_peer

SETS, N_SPLITS, ROWS_PER_CLASS = ("banking77", "clinc150", "abt_buy"), 3, 20
SCORED_PAIRS = 5000  # the closest, and as many of the rest
KERNELS = {"`BLMNN()`": "auto", "`kernel=None`": None}


def unseen_split(folder: Path, name: str, seed: int) -> Split:
    data, rng = load_set(folder, name), np.random.default_rng(seed)
    if name == "abt_buy":
        X = normalize(data["X"].astype(np.float32))
        parts = ("train", "valid", "test")
        matches = np.vstack([data[f"pairs_{part}"][data[f"match_{part}"] > 0] for part in parts])
        links = sparse.coo_array((np.ones(len(matches)), matches.T), (len(X), len(X)))
        n_products, y = connected_components(links, directed=False)
        seen = (rng.permutation(n_products) < 0.6 * n_products)[y]
        return X[seen], pd.factorize(y[seen])[0], X[~seen], y[~seen]
    kinds = data.get("class_domain", np.arange(data["y_train"].max() + 1)).astype(int)
    seen = (rng.permutation(kinds.max() + 1) < (kinds.max() + 1) // 2)[kinds]
    chosen, new = rows_per_class(data["y_train"], ROWS_PER_CLASS, seed), ~seen[data["y_test"]]
    chosen = chosen[seen[data["y_train"][chosen]]]
    X, T = normalize(data["X_train"][chosen]), normalize(data["X_test"][new])
    return X, pd.factorize(data["y_train"][chosen])[0], T, data["y_test"][new]


def rates(scores: np.ndarray, is_same: np.ndarray, threshold: float) -> dict[str, float]:
    exact = np.quantile(scores[~is_same], 1 - RATE)
    return {
        "false accepts": 100 * np.mean(scores[~is_same] >= threshold),
        "true accepts at exactly 1%": 100 * np.mean(scores[is_same] >= exact),
    }


def called_same(proba: np.ndarray, is_same: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    weights = weights * (proba > 0.5)
    return {"called": weights.sum(), "claimed": weights @ proba, "matched": weights @ is_same}


def measure_peers(X: np.ndarray, y: np.ndarray, T: np.ndarray, t: np.ndarray) -> list[dict]:
    seen, was_same = all_pairs(X @ X.T, y)
    cosine = rates(*all_pairs(T @ T.T, t), np.quantile(seen[~was_same], 1 - RATE))
    threshold, log_ratio = calibrated_peer(PLDA, X, y)
    scores, is_same = all_pairs(PLDA(X, y).pairs(T, T), t)
    proba = expit(log_ratio(scores) + logit(is_same.mean()))
    plda = rates(scores, is_same, threshold) | called_same(proba, is_same, np.ones(len(proba)))
    return [{"method": "cosine, training quantile"} | cosine, {"method": "PLDA"} | plda]


def measure(name: str, method: str, split: Split, seed: int) -> list[dict]:
    X, y, T, t = split
    model = BLMNN(kernel=KERNELS[method], progress=False, random_state=seed)
    if name == "abt_buy":
        model.fit(X, similar=np.argwhere(np.triu(y[:, None] == y, 1)))
    else:
        model.fit(X, y)
    mapped = model.transform(T)
    scores, is_same = all_pairs(-cdist(mapped, mapped), t)
    closest, rest = np.split(np.argsort(-scores), [SCORED_PAIRS])
    chosen = np.r_[closest, np.random.default_rng(0).permutation(rest)[:SCORED_PAIRS]]
    first, second = (side[chosen] for side in np.triu_indices(len(t), 1))
    proba = model.prob_same(T[first], T[second], base_rate=is_same.mean())
    tail = called_same(proba, is_same[chosen], np.repeat([1, len(rest) / SCORED_PAIRS], SCORED_PAIRS))
    return [{"method": method} | rates(scores, is_same, -model.match_threshold(RATE)) | tail]


def main() -> None:
    folder, rows = argument_parser(__doc__).parse_args().data, []
    for name in SETS:
        for seed in range(N_SPLITS):
            split = unseen_split(folder, name, seed)
            found = cached("matching_texts", f"{name} {seed} peers", lambda s=split: measure_peers(*s))
            for method in KERNELS:
                given = name, method, split, seed
                found += cached("matching_texts", f"{name} {seed} {method}", lambda g=given: measure(*g))
            rows += [{"set": name} | row for row in found]
    runs = pd.DataFrame(rows).groupby(["set", "method"], sort=False)
    means = runs.mean()
    means.insert(1, "their range", runs["false accepts"].agg(lambda r: f"{r.min():.2f} to {r.max():.2f}"))
    means[["claimed", "matched"]] = means[["claimed", "matched"]].div(means["called"], axis=0)
    means["called"] = means["called"].map(lambda count: "" if np.isnan(count) else f"{count:,.0f}")
    publish("matching.md", "texts", means.reset_index(), 2)


if __name__ == "__main__":
    main()
