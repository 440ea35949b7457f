"""Similarity studies: people, odd-one-out, rankings, ratings and chosen questions.

Rewrites the tables of docs/results/studies.md.

python -m benchmarks.studies --data FOLDER --peer-python PYTHON_WITH_CBLEARN
"""

import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from bayesdml import BLMNN
from bayesdml.queries.questions import most_informative
from benchmarks.common import argument_parser, cached, load_set, publish
from benchmarks.judgements import PEERS, answered, material_answers, peer, questions, scaled

PAGE = "studies.md"
PALETTES = ("shapecolor", "shapesize", "sizecolor", "color", "shape", "size")
KINDS, REPEATS = ("triplets", "odd_one_out", "rankings", "five levels", "continuous"), 8
FIRST_ANSWERS, BATCH, N_BATCHES, SEEDS = 500, 500, 3, 2


def fitted(n_items: int, **judgements: object) -> tuple[BLMNN, dict]:
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = BLMNN(progress=False).fit(np.eye(n_items), **judgements)
    return model, {"seconds": time.process_time() - start, "warned": [str(w.message)[:90] for w in caught]}


def kept(key: str, measure: Callable[..., dict], *arguments: object) -> dict:
    return cached("studies", key, partial(measure, *arguments))


def distance_draws(model: BLMNN) -> np.ndarray:
    """Return draws (1000, pairs) of the distances of all pairs of items."""
    first, second = np.triu_indices(model.n_features_in_, 1)
    X = np.eye(model.n_features_in_)
    return model.predict_distance(X[first], X[second]).sample(1000, 0)


def standardised(distances: np.ndarray) -> np.ndarray:
    """No answer fixes a shift of all distances, and few fix their scale."""
    return (distances - distances.mean(axis=-1, keepdims=True)) / distances.std(axis=-1, keepdims=True)


def held_out(
    kind: str, trials: np.ndarray, people: np.ndarray | None, train: np.ndarray, test: np.ndarray
) -> dict:
    given, tests = (
        {kind: trials[at], "people": None if people is None else people[at]} for at in (train, test)
    )
    model, cost = fitted(trials.max() + 1, **given)
    X, draws = np.eye(trials.max() + 1), distance_draws(model)
    found = {"log loss": -model.score(X, **tests), "sd": np.median(draws.std(axis=0) / draws.mean(axis=0))}
    return cost | found


def peer_loss(python: Path, method: str, training: np.ndarray, tests: np.ndarray) -> dict:
    return {"log loss": -np.log(peer(python, method, training.max() + 1, training)[0](tests)).mean()}


def side_by_side(key: str, kind: str, trials: np.ndarray, people: np.ndarray, *parts: np.ndarray) -> dict:
    pooled = kept(f"{key} pooled", held_out, kind, trials, None, *parts)
    own = kept(f"{key} people", held_out, kind, trials, people, *parts)
    return {
        "pooled": pooled["log loss"],
        "with `people`": own["log loss"],
        "sd / distance": f"{pooled['sd']:.0%}, {own['sd']:.0%}",
        "CPU seconds": f"{pooled['seconds']:.0f}, {own['seconds']:.0f}",
        "warns": ", ".join(name for name, run in (("pooled", pooled), ("people", own)) if run["warned"]),
    }


def faces(folder: Path, python: Path | None) -> pd.DataFrame:
    data, lines = load_set(folder, "faces_triplets"), []
    triplets, people = data["triplets"].astype(int), data["person"]
    train, test = (np.flatnonzero(data["split"] == part) for part in ("train", "test"))
    train = np.random.default_rng(0).permutation(train)
    turn = pd.Series(people[train]).groupby(people[train]).cumcount().to_numpy()
    for name, some in (("25", train[turn < 25]), ("100", train[turn < 100]), ("all (760)", train)):
        line = {"answers a person": name} | side_by_side(
            f"faces {name}", "triplets", triplets, people, some, test
        )
        for method in PEERS if python else ():
            if method == "TSTE" or some is not train:  # the others take minutes on all the answers
                found = kept(
                    f"faces {name} {method}", peer_loss, python, method, triplets[some], triplets[test]
                )
                line[f"cblearn's {method}"] = found["log loss"]
        lines.append(line)
    return pd.DataFrame(lines)


def odd_one_out(folder: Path, python: Path | None) -> pd.DataFrame:
    data, lines = load_set(folder, "perceptual_kernels"), []
    for palette in PALETTES:
        by_person = data[f"{palette}_td"].astype(int)
        trials, people = by_person.reshape(-1, 3), np.repeat(np.arange(20), by_person.shape[1])
        test = np.random.default_rng(0).random(len(trials)) < 0.2
        lines.append({"palette": palette} | side_by_side(palette, "odd_one_out", trials, people, ~test, test))
    return pd.DataFrame(lines)


def from_ratings(data: dict[str, np.ndarray], palette: str) -> dict:
    """A pair that nobody rated gets the mean of all ratings. A tie counts as half right."""
    rated, triplets = data[f"{palette}_l9"].astype(int), data[f"{palette}_tm"].reshape(-1, 3).astype(int)
    n_items = rated.shape[1]
    every = np.array([(person, *pair) for person in range(20) for pair in combinations(range(n_items), 2)])
    some = np.random.default_rng(0).permutation(every)[: len(every) // 10]
    ratings, pairs, X = rated[tuple(some.T)], some[:, 1:], np.eye(n_items)
    model, cost = fitted(n_items, pairs=pairs, ratings=-ratings, people=some[:, 0])
    means = np.full((n_items, n_items), ratings.mean())
    for (i, j), mean in pd.Series(ratings).groupby([*pairs.T]).mean().items():
        means[i, j] = means[j, i] = mean

    def predicted(table: np.ndarray) -> float:
        return 100 * np.heaviside(table[*triplets[:, ::2].T] - table[*triplets[:, :2].T], 0.5).mean()

    return cost | {
        "ratings": len(some),
        "mean ratings, %": predicted(means),
        "`BLMNN()`, %": predicted(squareform(pdist(model.transform(X)))),
        "means of all ratings, %": predicted(rated.mean(axis=0)),
        "log loss": -model.score(X, triplets=triplets),
    }


def ratings(folder: Path, python: Path | None) -> pd.DataFrame:
    data = load_set(folder, "perceptual_kernels")
    runs = [{"palette": name} | kept(f"ratings {name}", from_ratings, data, name) for name in PALETTES]
    table = pd.DataFrame(runs).assign(warns=["yes" * bool(run["warned"]) for run in runs])
    percents = {name: table[name].map("{:.1f}".format) for name in table if name.endswith("%")}
    return table.assign(**percents).drop(columns=["seconds", "warned"])


def halves(rankings: np.ndarray, units: np.ndarray) -> dict:
    is_first = np.isin(units, np.random.default_rng(0).permutation(np.unique(units))[::2])
    runs = [fitted(rankings.max() + 1, rankings=rankings[half]) for half in (is_first, ~is_first)]
    one, other = (distance_draws(model) for model, _ in runs)
    agree = {}
    for name, gaps in (
        ("agree, standardised", standardised(one) - standardised(other)[::-1]),
        ("agree", one - other[::-1]),
    ):
        low, high = np.quantile(gaps, [0.05, 0.95], axis=0)
        agree[name] = np.mean((low <= 0) & (high >= 0))
    warns = "yes" * any(cost["warned"] for _, cost in runs)
    return agree | {"CPU seconds": round(runs[0][1]["seconds"]), "warns": warns}


def animals(folder: Path, python: Path | None) -> pd.DataFrame:
    data = load_set(folder, "animal_rankings")
    rankings, units = data["rankings"].astype(int), {"trials": np.arange(1110), "questions": data["question"]}
    return pd.DataFrame(
        {"halves of the": name} | kept(f"animals {name}", halves, rankings, unit)
        for name, unit in units.items()
    )


def simulated_trials(kind: str, points: np.ndarray, rng: np.random.Generator) -> dict:
    """One answer in ten is a guess. These simulators share no code with the package."""
    if kind == "triplets":
        return {kind: answered(points, 1000, rng)}
    table, count = squareform(pdist(points, "sqeuclidean")), 400 if kind == "rankings" else 1000
    asked, attentive = rng.random((count, len(points))).argsort()[:, :6], rng.random((count, 1)) > 0.1
    if kind == "odd_one_out":
        opposite = table[asked[:, [1, 0, 0]], asked[:, [2, 2, 1]]]
        order = np.argsort(rng.gumbel(size=(count, 3)) - attentive * opposite)
        return {kind: np.take_along_axis(asked, order, 1)}
    if kind == "rankings":
        order = np.argsort(attentive * table[asked[:, :1], asked[:, 1:]] - rng.gumbel(size=(count, 5)))
        return {kind: np.c_[asked[:, 0], np.take_along_axis(asked[:, 1:], order, 1)], "n_ranked": 2}
    felt = rng.logistic(size=count) - table[asked[:, 0], asked[:, 1]]
    if kind == "five levels":
        given, guesses = np.digitize(felt, [-8, -5, -3, -1]), rng.integers(5, size=count)
    else:
        given, guesses = 100 / (1 + np.exp(-(felt + 5) / 3)), rng.uniform(0, 100, count)
    return {"pairs": asked[:, :2], "ratings": np.where(attentive[:, 0], given, guesses)}


def simulation(kind: str, repeat: int) -> dict:
    rng = np.random.default_rng([KINDS.index(kind), repeat])
    points = scaled(rng.normal(size=(20, 2 + repeat % 4)), 6.0)
    model, cost = fitted(20, **simulated_trials(kind, points, rng))
    truth = standardised(pdist(points, "sqeuclidean"))
    low, high = np.quantile(standardised(distance_draws(model)), [0.05, 0.95], axis=0)
    return cost | {"covered": np.mean((low <= truth) & (truth <= high))}


def simulations(folder: Path, python: Path | None) -> pd.DataFrame:
    lines = []
    for kind in KINDS:
        runs = pd.DataFrame(
            kept(f"simulated {kind} {repeat}", simulation, kind, repeat) for repeat in range(REPEATS)
        )
        lines.append(
            {
                "trials": kind,
                "covered": runs.covered.mean(),
                "standard error": runs.covered.sem(),
                "CPU seconds": f"{runs.seconds.median():.0f}",
                "warned": f"{runs.warned.map(bool).sum()} of {REPEATS}",
            }
        )
    return pd.DataFrame(lines)


def learning_curve(pool: np.ndarray, tests: np.ndarray, is_chosen: bool, seed: int) -> dict:
    """Only questions that the study put have answers, so those are the candidates, each once a batch."""
    pool, X = np.random.default_rng(seed).permutation(pool), np.eye(pool.max() + 1)
    asked, question, losses = np.arange(FIRST_ANSWERS), questions(pool), []
    for batch in range(N_BATCHES + 1):
        model = fitted(len(X), triplets=pool[asked])[0]
        losses.append(-model.score(X, triplets=tests))
        left = np.setdiff1d(np.arange(len(pool)), asked)
        if is_chosen and batch < N_BATCHES:
            left = left[np.unique(question[left], return_index=True)[1]]
            pairs = np.stack([pool[left][:, [0, 0]], np.sort(pool[left, 1:])], axis=2)  # hides the answer
            left = left[most_informative(model._result(), pairs, BATCH)]
        asked = np.r_[asked, left[:BATCH]]
    return {"losses": losses}


def chosen(folder: Path, python: Path | None) -> pd.DataFrame:
    data, sizes, lines = (
        load_set(folder, "faces_triplets"),
        FIRST_ANSWERS + BATCH * np.arange(N_BATCHES + 1),
        [],
    )
    studies = {
        "materials": material_answers(load_set(folder, "material_triplets")),
        "faces": [data["triplets"][data["split"] == part].astype(int) for part in ("train", "test")],
    }
    for name, parts in studies.items():
        for seed in range(SEEDS):
            curves = [
                kept(f"chosen {name} {way} {seed}", learning_curve, *parts, way, seed)["losses"]
                for way in (False, True)
            ]
            needed = np.interp(-curves[0][-1], -np.minimum.accumulate(curves[1]), sizes, right=np.nan)
            saved = "none" if np.isnan(needed) else f"{1 - needed / sizes[-1]:.0%}"
            cells = {f"{size:,}": f"{a:.3f}, {b:.3f}" for size, a, b in zip(sizes, *curves, strict=True)}
            lines.append({"study": name, "seed": seed} | cells | {"answers saved": saved})
    return pd.DataFrame(lines)


def many_items() -> dict:
    rng = np.random.default_rng(0)
    points = scaled(rng.normal(size=(1000, 5)), 6.0)
    model, cost = fitted(1000, triplets=answered(points, 100_000, rng))
    return (
        cost
        | {
            "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "correlation": np.corrcoef(pdist(points), pdist(model.transform(np.eye(1000))))[0, 1],
        }
        | model.backend_posterior_.report.diagnostics
    )


def large(folder: Path, python: Path | None) -> pd.DataFrame:
    """Run it alone, as the peak is the whole process's."""
    found = kept("large", many_items)
    line = {"CPU seconds": round(found["seconds"]), "warns": "yes" * bool(found["warned"])}
    return pd.DataFrame([line | {name: found[name] for name in ("peak GB", "correlation", "r_hat")}])


def main() -> None:
    parts = {f.__name__: f for f in (large, faces, odd_one_out, ratings, animals, simulations, chosen)}
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="a Python with cblearn; without it, no embeddings")
    parser.add_argument("--only", choices=list(parts), nargs="+", default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        publish(PAGE, name, parts[name](args.data, args.peer_python), digits=3)


if __name__ == "__main__":
    main()
