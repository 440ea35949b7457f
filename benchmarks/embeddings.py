"""Pretrained embeddings: retrieval from labels and from matches, its cost, and its error bars."""

import resource
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from bayesdml import BLMNN
from bayesdml.diagnostics import check_coverage
from bayesdml.numerics.symmetric import tapered_factor
from benchmarks.adapter import adapter, from_labels, from_matches
from benchmarks.common import argument_parser, cached, load_set, publish
from benchmarks.embeddings_tasks import TASKS, Map, Task
from benchmarks.ranking import plda

PAGE, SEEDS, WRONG = "embeddings.md", (0, 1, 2), 0.2
ANGULAR, LINEAR = {"kernel": "angular"}, {"kernel": None}
Method = Callable[[Task, int], Map]


def adapted(task: Task, seed: int, steps: int) -> Map:
    draw = from_matches(task.similar) if task.y is None else from_labels(task.y)
    W = adapter(task.X, draw, seed, steps)
    return lambda X: normalize(X @ W)


def by_plda(task: Task, seed: int) -> Map:
    assert task.y is not None
    root = plda(task.X, task.y)
    return lambda X: X @ root.T


def by_probe(task: Task, seed: int) -> Map:
    """The distance between the probe's class probabilities. alpha=0.1 is what unit rows need."""
    probe = LogisticRegression(alpha=0.1, max_iter=1000).fit(task.X, task.y)
    return lambda X: np.sqrt(softmax(probe.decision_function(X), axis=1))


def ours(task: Task, seed: int, **settings: Any) -> Map:
    return BLMNN(random_state=seed, **settings).fit(task.X, task.y, similar=task.similar).transform


def with_negatives(task: Task, seed: int, **settings: Any) -> Map:
    assert task.similar is not None
    others = np.column_stack([task.similar[:, 0], np.roll(task.similar[:, 1], len(task.similar) // 2)])
    return BLMNN(random_state=seed, **settings).fit(task.X, similar=task.similar, dissimilar=others).transform


def prior_mean(task: Task, seed: int, **settings: Any) -> Map:
    fit = BLMNN(random_state=seed, **settings).fit(task.X, task.y, similar=task.similar)._fit_
    root = tapered_factor(fit.problem.prior_mean) @ fit.space.projection[: fit.space.n_dims]
    finish = normalize if fit.problem.model.is_angular else np.asarray
    return lambda X: finish((fit.space.encode(X) - fit.space.centre) @ root.T)


PEERS: dict[str, Method] = {
    "cosine": lambda task, seed: np.asarray,
    "adapter, 30 steps": partial(adapted, steps=30),
    "adapter, 100 steps": partial(adapted, steps=100),
}
OF_ANGLES: dict[str, Method] = {
    "`BLMNN()`": ours,
    "its prior mean alone": partial(prior_mean, **ANGULAR),
}
FROM_LABELS: dict[str, Method] = PEERS | {
    "PLDA": by_plda,
    "probe": by_probe,
    "`kernel=None`": partial(ours, **LINEAR),
    "with `max_dims=None`": partial(ours, max_dims=None, **LINEAR),
    "that prior mean alone": partial(prior_mean, max_dims=None, **LINEAR),
    'with `likelihood="softmax"`': partial(ours, likelihood="softmax", **LINEAR),
    **OF_ANGLES,
}
FROM_MATCHES: dict[str, Method] = PEERS | {
    "`kernel=None`": partial(ours, **LINEAR),
    **OF_ANGLES,
    "`kernel=None`, with random negatives": partial(with_negatives, **LINEAR),
    'the same, `inference="map"`': partial(with_negatives, inference="map", **LINEAR),
}


def retrieval(folder: Path, names: tuple[str, str], methods: dict[str, Method]) -> pd.DataFrame:
    def scores(name: str, wrong: float, seed: int, title: str) -> list[float]:
        task = TASKS[name](folder, name, seed, wrong)
        return task.score(methods[title](task, seed))

    table = pd.DataFrame({"method": list(methods)})
    for wrong in (0.0, WRONG):
        for name in names:
            cases = [[(name, wrong, seed, title) for seed in SEEDS] for title in methods]
            found = [[cached("embeddings", str(c), partial(scores, *c)) for c in each] for each in cases]
            heading = name + (f", {wrong:.0%} wrong" if wrong else "")
            table[heading] = ["{:.1f} / {:.1f}".format(*np.mean(each, axis=0)) for each in found]
    return table


def false_accepts(folder: Path, name: str) -> dict[str, Any]:
    """The share of pairs of different new classes that lie within the default's threshold for 1%."""
    record: dict[str, Any] = {"set": name}
    for seed in SEEDS:
        task = TASKS[name](folder, name, seed, 0)
        assert task.new is not None
        model, (rows, labels) = BLMNN(random_state=seed).fit(task.X, task.y), task.new
        distances = pdist(model.transform(rows))[pdist(labels[:, None]) > 0]
        record[f"seed {seed}"] = 100 * np.mean(distances <= model.match_threshold(0.01))
    return record


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def cost(folder: Path, name: str) -> dict[str, Any]:
    task, model = TASKS[name](folder, name, 0, 0), BLMNN(random_state=0, **ANGULAR)
    peer = seconds(lambda: adapted(task, 0, 100))
    fit = seconds(lambda: model.fit(task.X, task.y, similar=task.similar))
    bars = seconds(lambda: model.predict_distance(task.queries[:9], task.queries[9:18]).std)
    return {"set": name, "adapter": peer, "fit": fit, "first error bar": bars, "ratio": (fit + bars) / peer}


def coverage(folder: Path, name: str) -> dict[str, Any]:
    task = TASKS[name](folder, name, 0, 0)
    X, y = task.X, task.y
    if y is not None:
        data = load_set(folder, name)
        X, y = np.vstack([data["X_train"], data["X_test"]]), np.append(data["y_train"], data["y_test"])
        X, y = (each[y < 38][:3800] for each in (normalize(X), y))
    evidence = {} if task.similar is None else {"similar": task.similar}
    record: dict[str, Any] = {"set": name}
    for title, settings in {"angular": ANGULAR, "linear": LINEAR | {"max_dims": None}}.items():
        found = check_coverage(BLMNN(**settings), X, y, n_sets=4, levels=[0.9], **evidence)["observed"]
        record[title] = "{:.0f} / {:.0f}".format(*100 * found)
    return record


def simulated(n_rows: int, n_dims: int, n_centres: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows scatter around their centres, and more so along 20 directions that a metric should discount."""
    rng, centres = np.random.default_rng(0), np.arange(n_rows) % n_centres
    sizes, nuisance = np.arange(1, n_dims + 1, dtype=np.float32) ** -0.4, rng.normal(0, 0.05, (20, n_dims))
    X = rng.standard_normal((n_centres, n_dims), np.float32)[centres]
    for block in np.array_split(X, 20):
        block += 1.5 * rng.standard_normal(block.shape, np.float32)
        block *= sizes
        block += rng.normal(size=(len(block), 20)) @ nuisance
    return X, centres


def of_width(n_dims: int) -> dict[str, Any]:
    X, y = simulated(3000, n_dims, 100)
    fits = {"`max_dims=None`": BLMNN(max_dims=None, **LINEAR), '`kernel="angular"`': BLMNN(**ANGULAR)}
    return {"dimensions": n_dims} | {title: seconds(partial(each.fit, X, y)) for title, each in fits.items()}


def of_size(n_matches: int) -> dict[str, Any]:
    X, pairs = simulated(2 * n_matches, 768, n_matches)[0], np.arange(2 * n_matches).reshape(2, -1).T
    spent = seconds(lambda: BLMNN(**ANGULAR).fit(X, similar=pairs))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"matches": f"{n_matches:,}", "CPU s": spent, "peak GB, X included": peak}


def alone(n_matches: int) -> dict[str, Any]:
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(of_size, (n_matches,))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "tables", nargs="*", help="labels, matches, accepts, coverage, cost, width or size; else all"
    )
    arguments = parser.parse_args()
    folder = arguments.data

    def records(title: str, measure: Callable[[Any], dict[str, Any]], cases: Any) -> pd.DataFrame:
        return pd.DataFrame([cached("embeddings", f"{title} {c}", partial(measure, c)) for c in cases])

    tables = {
        "labels": lambda: retrieval(folder, ("banking77", "clinc150"), FROM_LABELS),
        "matches": lambda: retrieval(folder, ("medquad", "abt_buy"), FROM_MATCHES),
        "accepts": lambda: records("accepts", partial(false_accepts, folder), ("banking77", "clinc150")),
        "coverage": lambda: records("coverage", partial(coverage, folder), TASKS),
        "cost": lambda: records("cost", partial(cost, folder), TASKS),
        "width": lambda: records("width", of_width, (100, 384, 1024)),
        "size": lambda: records("size", alone, (10_000, 100_000)),
    }
    for name in arguments.tables or tables:
        publish(PAGE, name, tables[name](), 2 if name in ("size", "accepts") else 1)


if __name__ == "__main__":
    main()
