"""Error bars: coverage over disjoint training sets, the reliability of prob_closer, and what they are for."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

from bayesdml import BLMNN
from bayesdml.diagnostics.coverage import coverage_of
from bayesdml.evaluation import flip_labels
from benchmarks.common import FIGURES, argument_parser, cached, load_set, publish, rows_per_class

PAGE, N_SETS, N_QUERIES = "calibration.md", 16, 500
CASES = [("mnist", rows, dims, rate) for rows in (500, 3000) for dims in (10, 100) for rate in (0.0, 0.3)]
CASES += [("har", 459, 100, 0.0), ("har", 459, 100, 0.3), ("cifar10n", 625, 100, None)]
BINS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1.0001])
KEPT = (1.0, 0.9, 0.8, 0.7, 0.5)


def near_ties(models: list[BLMNN], queries: np.ndarray) -> list[list[float]]:
    """Per bin of stated probability: its count, and sums of what is stated, implied and observed."""
    # Chosen by no fit: picking the closest calls of one would favour true ties, and bias the others down.
    near = NearestNeighbors(n_neighbors=20).fit(queries).kneighbors(return_distance=False)
    near = np.random.default_rng(0).permuted(near, axis=1)
    triples = np.tile(queries, (4, 1)), queries[near[:, :4].T.ravel()], queries[near[:, 4:8].T.ravel()]
    stated = np.array([model.prob_closer(*triples) for model in models])
    leads = np.array(
        [m.predict_distance(*triples[::2]).mean - m.predict_distance(*triples[:2]).mean for m in models]
    )
    others = (leads.sum(axis=0) - leads) / (len(models) - 1)
    says_first = leads > 0
    agreeing = (says_first[:, None] == says_first).sum(axis=1) - 1
    confidence = np.maximum(stated, 1 - stated)
    # Another fit errs as much as this one, which doubles the variance between them.
    implied = ndtr(ndtri(confidence) / np.sqrt(2))
    columns = (
        np.ones_like(stated),
        confidence,
        (others > 0) == says_first,
        implied,
        agreeing / (len(models) - 1),
    )
    bins = np.digitize(confidence, BINS).ravel() - 1
    return [np.bincount(bins, column.ravel(), len(BINS) - 1).tolist() for column in columns]


def run_case(folder: Path, name: str, n_rows: int, n_dims: int, rate: float | None) -> dict[str, Any]:
    data, rng = load_set(folder, name), np.random.default_rng(0)
    parts = rng.permutation(len(data["y_train"]))[: N_SETS * n_rows].reshape(N_SETS, n_rows)
    queries = rng.permutation(data["X_test"])[:N_QUERIES]
    variants = {
        "default": {},
        "laplace": {"calibrate": False},
        "paper": {"inference": "paper", "label_noise": None, "calibrate": False},
    }
    result: dict[str, Any] = {}
    for title, settings in variants.items():
        models = []
        for seed, part in enumerate(parts):
            y = flip_labels(data["y_train"][part], rate or 0, random_state=seed)
            models.append(BLMNN(max_dims=n_dims, random_state=seed, **settings).fit(data["X_train"][part], y))
        # Algorithm 1's variance costs a pass over its triplets for every pair.
        result[title] = coverage_of(models, queries[: 100 if title == "paper" else None], (0.9, 0.5)).to_dict(
            "list"
        )
        if title == "default":
            result["ties"] = near_ties(models, queries)
    return result


def publish_coverage(results: dict[tuple[Any, ...], dict[str, Any]]) -> None:
    records = []
    for (name, n_rows, n_dims, rate), result in results.items():
        record = {"set": name, "rows": n_rows, "D": n_dims}
        record["labels"] = "human" if rate is None else f"{rate:.0%} flips" if rate else "clean"
        for variant, level in [("default", 0.9), ("default", 0.5), ("laplace", 0.9), ("paper", 0.9)]:
            rows = pd.DataFrame(result[variant]).query("nominal == @level")
            cells = [f"{100 * value:.0f}" for value in rows["observed"]]
            if variant == "default":
                cells = [
                    f"{cell} ± {100 * error:.0f}"
                    for cell, error in zip(cells, rows["standard_error"], strict=True)
                ]
            title = "calibrated" if variant == "default" else f"raw {variant}"
            record[f"{title} {level:.0%}"] = " / ".join(cells)
        records.append(record)
    publish(PAGE, "coverage", pd.DataFrame(records))


def publish_ties(results: dict[tuple[Any, ...], dict[str, Any]]) -> None:
    count, *sums = np.sum([result["ties"] for result in results.values()], axis=0)
    titles = ["stated", "the other fits' average agrees", "implied for one other fit", "one other fit agrees"]
    table = pd.DataFrame(np.transpose(sums / count), columns=titles)
    publish(PAGE, "ties", table.assign(cases=count.astype(int)), 3)
    ax = plt.subplots(figsize=(5.4, 4), layout="constrained")[1]
    grid = np.linspace(0.5, 0.9995, 200)
    ax.plot(grid, grid, "--", color="C0", linewidth=1)
    ax.plot(grid, ndtr(ndtri(grid) / np.sqrt(2)), "--", color="C1", linewidth=1)
    for title, colour in [(titles[1], "C0"), (titles[3], "C1")]:
        ax.plot(table["stated"], table[title], "o", color=colour, label=title)
    ax.set(xlabel="prob_closer", ylabel="share of near ties", title="Observed (dots) and implied (dashes)")
    ax.legend(frameon=False)
    ax.figure.savefig(FIGURES / "prob_closer.png", dpi=110)


def abstention(folder: Path, name: str) -> list[dict[str, Any]]:
    """Precision of the 5 nearest rows, and accuracy of their vote, as uncertain queries are dropped."""
    data = load_set(folder, name)
    rows = rows_per_class(data["y_train"], 300, 0) if name == "mnist" else slice(None)
    truth, Q, y_query = (
        data.get("y_train_clean", data["y_train"])[rows],
        data["X_test"][:2000],
        data["y_test"][:2000],
    )
    y = data["y_train"] if name == "cifar10n" else flip_labels(truth, 0.3, random_state=0)
    X = data["X_train"][rows]
    model = BLMNN().fit(X, y)
    distances, found = model.kneighbors(Q)
    intervals = model.predict_distance(np.repeat(Q, 5, axis=0), X[found.ravel()])
    probabilities, candidates = model.neighbor_proba(Q, n_candidates=25)
    inferred = model.inferred_labels_
    vote = np.array([np.bincount(labels).argmax() for labels in inferred[found]])
    certainty = {
        "plain distance": -distances.mean(axis=1),
        "relative error bar": -(intervals.std / intervals.mean).reshape(-1, 5).mean(axis=1),
        "neighbor_proba": probabilities[:, :5].mean(axis=1),
        "plain vote": (inferred[found] == vote[:, None]).mean(axis=1) - 1e-6 * distances.mean(axis=1),
        "vote by neighbor_proba": (probabilities * (inferred[candidates] == vote[:, None])).sum(axis=1)
        - 1e-6 * distances.mean(axis=1),
    }
    precision, right = (truth[found] == y_query[:, None]).mean(axis=1), vote == y_query
    records = []
    for title, score in certainty.items():
        best = [np.argsort(-score, kind="stable")[: round(share * len(Q))] for share in KEPT]
        cells = {
            f"{share:.0%} kept": f"{100 * precision[b].mean():.1f} / {100 * right[b].mean():.1f}"
            for share, b in zip(KEPT, best, strict=True)
        }
        records.append({"set": name, "ranked by": title} | cells)
    return records


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore", ConvergenceWarning)
    results = {
        case: cached("calibration", str(case), lambda case=case: run_case(folder, *case)) for case in CASES
    }
    publish_coverage(results)
    publish_ties(results)
    names = ("mnist", "har", "cifar10n")
    records = [
        cached("calibration", f"abstention {name}", lambda n=name: abstention(folder, n)) for name in names
    ]
    publish(PAGE, "abstention", pd.DataFrame([record for group in records for record in group]))


if __name__ == "__main__":
    main()
