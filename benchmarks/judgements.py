"""Learning from triplet answers, real and simulated. Rewrites the tables of docs/results/judgements.md.

python -m benchmarks.judgements --data FOLDER --peer-python PYTHON_WITH_CBLEARN
"""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit

from bayesdml import BLMNN
from bayesdml.numerics.symmetric import pack_outer
from benchmarks.common import argument_parser, cached, load_set, publish

PAGE, DEFAULT, REGRESSION = "judgements.md", "`BLMNN()`", "logistic regression"
OURS = {
    DEFAULT: {},
    '`column_scaling="none"`': {"column_scaling": "none"},
    '`prior="low_rank"`': {"prior": "low_rank"},
    '`prior="gaussian"`': {"prior": "gaussian"},
}
PEERS, PEER_DIMS = ("SOE", "STE", "TSTE"), (2, 4, 8)
FEW_ANSWERS, LAPSE_RATE, N_ITEMS, N_TESTS = 2000, 0.1, 200, 20_000
# Six repeats cover the three ranks at both scales.
WIDTHS, SIZES, REPEATS = (5, 20), (200, 1000, 5000), 12

# From triplets (t, 3) to the probability of the answer that each states.
Chances = Callable[[np.ndarray], np.ndarray]


def ours(X: np.ndarray, triplets: np.ndarray, **settings: object) -> tuple[BLMNN, dict]:
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = BLMNN(progress=False, **settings).fit(X, triplets=triplets)
    return model, {"seconds": time.process_time() - start, "warned": bool(caught)}


def questions(triplets: np.ndarray) -> np.ndarray:
    """Number the distinct questions, so that the answers to one stay on one side of a split."""
    asked = np.column_stack([triplets[:, 0], np.sort(triplets[:, 1:])])
    return np.unique(asked, axis=0, return_inverse=True)[1].ravel()


def regression(X: np.ndarray, triplets: np.ndarray) -> Chances:
    """Logistic regression on the entries of the matrix, with a ridge chosen by five-fold cross-validation."""
    first, second = np.triu_indices(len(X), 1)
    edges = pack_outer((X[first] - X[second]) / np.sqrt(2 * X.var(axis=0).sum()))
    edges = sparse.csr_array(edges) if np.mean(edges == 0) > 0.9 else edges
    position = np.zeros((len(X), len(X)), int)
    position[first, second] = position[second, first] = np.arange(len(first))

    def features(triplets: np.ndarray) -> np.ndarray:
        return (
            edges[position[triplets[:, 0], triplets[:, 2]]] - edges[position[triplets[:, 0], triplets[:, 1]]]
        )

    flipped = np.arange(len(triplets)) % 2 == 1  # it wants two classes
    shown = np.where(flipped[:, None], triplets[:, [0, 2, 1]], triplets)
    model = LogisticRegression(fit_intercept=False, max_iter=2000)
    search = GridSearchCV(model, {"alpha": np.logspace(1, -3, 9)}, scoring="neg_log_loss", cv=GroupKFold(5))
    search.fit(features(shown), ~flipped, groups=questions(triplets))
    return lambda triplets: search.predict_proba(features(triplets))[:, 1]


def gaps(points: np.ndarray, triplets: np.ndarray) -> np.ndarray:
    anchor, closer, farther = points[triplets.T]
    return ((anchor - farther) ** 2).sum(axis=1) - ((anchor - closer) ** 2).sum(axis=1)


def peer(python: Path, method: str, n_items: int, triplets: np.ndarray) -> tuple[Chances, float]:
    """A fifth of the questions choose the dimension, and the slope that turns gaps into probabilities."""

    def embed(n_dims: int, triplets: np.ndarray) -> tuple[np.ndarray, float]:
        with tempfile.TemporaryDirectory() as folder:
            np.save(source := f"{folder}/triplets.npy", triplets)
            script, output = Path(__file__).with_name("judgements_peer.py"), f"{folder}/points.npz"
            subprocess.run([python, script, method, str(n_dims), str(n_items), source, output], check=True)
            with np.load(output) as file:
                return file["points"], float(file["seconds"])

    def scores(points: np.ndarray, triplets: np.ndarray) -> np.ndarray:
        """Squared distances suit some embeddings, and their logarithms those with heavy tails."""
        near, far = (((points[triplets[:, 0]] - points[triplets[:, k]]) ** 2).sum(axis=1) for k in (1, 2))
        unit = points.var(axis=0).sum()
        return np.column_stack([(far - near) / unit, np.log((far + 0.05 * unit) / (near + 0.05 * unit))])

    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
    kept, held = (triplets[part] for part in next(splitter.split(triplets, groups=questions(triplets))))
    trials, seconds = [], 0.0
    for n_dims in PEER_DIMS:
        points, taken = embed(n_dims, kept)
        x, seconds = scores(points, held), seconds + taken
        link = LogisticRegression(fit_intercept=False).fit(np.vstack([x, -x]), np.repeat([1, 0], len(x)))
        trials.append((link.predict_log_proba(x)[:, 1].mean(), n_dims, link))
    _, n_dims, link = max(trials)
    points, taken = embed(n_dims, triplets)
    return lambda triplets: link.predict_proba(scores(points, triplets))[:, 1], seconds + taken


def figures(chances: np.ndarray) -> dict[str, float]:
    """ECE is over ten equal bins of the probability of the likelier answer."""
    sure, right = np.maximum(chances, 1 - chances), np.heaviside(chances - 0.5, 0.5)
    excess = np.bincount(np.minimum(20 * (sure - 0.5), 9).astype(int), sure - right)
    return {
        "predicted, %": 100 * right.mean(),
        "log loss": -np.log(chances).mean(),
        "ECE": np.abs(excess).sum() / len(chances),
    }


def measure(name: str, X: np.ndarray, training: np.ndarray, tests: np.ndarray, python: Path | None) -> dict:
    if name in OURS:
        model, cost = ours(X, training, **OURS[name])
        return figures(model.prob_chosen(*X[tests.T])) | cost
    if name in PEERS:
        assert python is not None
        chances, seconds = peer(python, name, len(X), training)
        return figures(chances(tests)) | {"seconds": seconds}
    start = time.process_time()
    return figures(regression(X, training)(tests)) | {"seconds": time.process_time() - start}


def material_answers(data: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The files put the majority's choice first, so the votes are expanded into single answers."""
    return [
        np.repeat(
            data[f"triplets_{part}"].astype(int)[:, [[0, 1, 2], [0, 2, 1]]].reshape(-1, 3),
            data[f"votes_{part}"].ravel(),
            axis=0,
        )
        for part in ("train", "test")
    ]


def materials(folder: Path, python: Path | None, all_peers: bool) -> pd.DataFrame:
    data = load_set(folder, "material_triplets")
    training, tests = material_answers(data)
    few = training[np.random.default_rng(0).permutation(len(training))[:FEW_ANSWERS]]
    tasks = {
        f"no features, {len(training):,}": (np.eye(len(data["X"])), training),
        f"PCA-30, {len(few):,}": (PCA(30, svd_solver="full").fit_transform(data["X"] / 255), few),
    }
    lines = []
    for task, (X, answers) in tasks.items():
        peers = PEERS if all_peers or answers is few else ()  # on all the answers they take many minutes
        for name in (*OURS, REGRESSION, *(peers if python else ())):
            found = cached("judgements", f"{task} {name}", partial(measure, name, X, answers, tests, python))
            lines.append(
                {
                    "features, answers": task * (name == DEFAULT),
                    "method": f"cblearn's {name}" if name in PEERS else name,
                    "predicted, %": f"{found['predicted, %']:.1f}",
                    "log loss": found["log loss"],
                    "ECE": found["ECE"],
                    "CPU seconds": f"{found['seconds']:.0f}",
                    "warns": "yes" * found.get("warned", False),
                }
            )
    return pd.DataFrame(lines)


def answered(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random triplets in the order of a simulated person's answers."""
    triplets = rng.integers(len(points), size=(2 * count, 3))
    triplets = triplets[np.diff(np.sort(triplets)).all(axis=1)][:count]
    agrees = rng.random(count) < LAPSE_RATE / 2 + (1 - LAPSE_RATE) * expit(gaps(points, triplets))
    return np.where(agrees[:, None], triplets, triplets[:, [0, 2, 1]])


def scaled(points: np.ndarray, mean_distance: float) -> np.ndarray:
    return points * np.sqrt(mean_distance / (2 * points.var(axis=0).sum()))


def simulation(width: int, size: int, repeat: int) -> dict:
    """The true metric's rank and scale change with the repeat."""
    rng = np.random.default_rng([width, size, repeat])
    X, rank = rng.normal(size=(N_ITEMS, width)), (2, (width + 1) // 2, width)[repeat % 3]
    points = scaled(X @ rng.normal(size=(width, rank)), (5.0, 10.0)[repeat % 2])
    training, tests = answered(points, size, rng), answered(points, N_TESTS, rng)
    model, cost = ours(X, training)
    first, second = tests[:500, :2].T
    truth = ((points[first] - points[second]) ** 2).sum(axis=1)
    distances = model.predict_distance(X[first], X[second])
    draws, (lower, upper) = distances.sample(1000, 0), distances.interval(0.9)
    low, high = np.quantile(draws / draws.mean(axis=1, keepdims=True), [0.05, 0.95], axis=0) * truth.mean()
    found, rival = figures(model.prob_chosen(*X[tests.T])), figures(regression(X, training)(tests))
    return cost | {
        "log loss": found["log loss"],
        "regression's": rival["log loss"],
        "ECE": found["ECE"],
        "regression's ECE": rival["ECE"],
        "covered up to scale": np.mean((low <= truth) & (truth <= high)),
        "covered": np.mean((lower <= truth) & (truth <= upper)),
        "lapse rate": model.backend_posterior_.hyperparameters["lapse_rate"].mean(),
    }


def simulations() -> pd.DataFrame:
    runs = pd.DataFrame(
        {"features": width, "answers": size}
        | cached("judgements", f"simulated {width} {size} {repeat}", partial(simulation, width, size, repeat))
        for width in WIDTHS
        for size in SIZES
        for repeat in range(REPEATS)
    )
    groups = runs.groupby(["features", "answers"])
    table = groups.mean().drop(columns=["seconds", "warned"])
    table["CPU seconds"] = groups.seconds.median().map("{:.0f}".format)
    table["warned"] = groups.warned.agg(lambda warned: f"{warned.sum()} of {len(warned)}")
    return table.reset_index()


def relevance(size: int, repeat: int) -> dict:
    rng = np.random.default_rng([size, repeat])
    X, relevant = rng.normal(size=(N_ITEMS, 50)), rng.permutation(50)[:5]
    points = scaled(X[:, relevant] * rng.uniform(0.7, 1.3, 5), 10.0)
    model, cost = ours(X * rng.lognormal(0, 2, 50), answered(points, size, rng), prior="horseshoe")
    anchors, chosen, others = points[answered(points, 100_000, rng).T]
    separation = ((anchors - others) ** 2 - (anchors - chosen) ** 2).sum(axis=0)
    table, truth = model.feature_relevance_, separation / separation.sum()
    return cost | {
        "relevant among the first 5": np.isin(table.relevance.nlargest(5).index, relevant).sum(),
        "their share": table.relevance[relevant].sum(),
        "covered": np.mean((table.lower[relevant] <= truth) & (truth <= table.upper[relevant])),
    }


def relevances() -> pd.DataFrame:
    runs = pd.DataFrame(
        {"answers": size}
        | cached("judgements", f"horseshoe {size} {repeat}", partial(relevance, size, repeat))
        for size in (500,)
        for repeat in range(2)
    )
    groups = runs.groupby("answers")
    table = groups.mean().drop(columns=["seconds", "warned"])
    table["CPU seconds"] = groups.seconds.mean().map("{:.0f}".format)
    return table.assign(warned=groups.warned.sum().map("{} of 2".format)).reset_index()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="a Python with cblearn; without it, no embeddings")
    parser.add_argument("--all-peers", action="store_true", help="run the embeddings on all the answers too")
    parser.add_argument("--only", choices=["materials", "simulated", "horseshoe"])
    args = parser.parse_args()
    if args.only in (None, "materials"):
        publish(PAGE, "materials", materials(args.data, args.peer_python, args.all_peers), digits=3)
    if args.only in (None, "simulated"):
        publish(PAGE, "simulated", simulations(), digits=3)
    if args.only in (None, "horseshoe"):
        publish(PAGE, "horseshoe", relevances(), digits=2)


if __name__ == "__main__":
    main()
