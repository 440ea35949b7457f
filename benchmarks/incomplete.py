"""Queries with blank cells on real tables: intervals, recall, false accepts and cost."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics.pairwise import nan_euclidean_distances
from sklearn.model_selection import train_test_split

from bayesdml import BLMNN
from benchmarks.common import argument_parser, cached, publish

PAGE, N_SPLITS, MOST_ROWS, N_PAIRS = "incomplete.md", 3, 1500, 3000
SHARES, SHARE_FOR_ACCEPTS, RATE = (0.1, 0.3, 0.5), 0.45, 0.01
DEVELOPMENT = ("wine", "breast_cancer", "ecoli", "sonar", "wine_red", "segment")
STARRED = ("glass", "ionosphere", "pima", "german", "abalone")
LARGE_ROWS, LARGE_COLUMNS = 100_000, 50


def load_table(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name in (bundled := {"wine": load_wine, "breast_cancer": load_breast_cancer}):
        X, y = bundled[name](return_X_y=True, as_frame=True)
        return X, y.to_numpy()
    frame = pd.read_csv(folder / "small_tables" / f"{name}.csv.gz")
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0).reset_index(drop=True)
    return frame.drop(columns="label"), pd.factorize(frame["label"])[0]


class Peers:
    """They see standardised numbers and one-hot categories, and hand back a table of the user's kind."""

    def __init__(self, X: pd.DataFrame) -> None:
        self.X, numbers = X, X.select_dtypes("number")
        self.mean, self.std = numbers.mean(), numbers.std().replace(0, 1)
        self.levels = {name: X[name].unique() for name in X.columns.difference(numbers.columns)}
        self.imputer = IterativeImputer(random_state=0).fit(self.encoded(X))

    def encoded(self, X: pd.DataFrame) -> np.ndarray:
        flags = [
            np.where(X[[name]].isna(), np.nan, X[[name]].to_numpy() == np.asarray(levels))
            for name, levels in self.levels.items()
        ]
        return np.hstack([(X[self.mean.index] - self.mean) / self.std, *flags])

    def median(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.fillna(self.X.median(numeric_only=True)).fillna(self.X.mode().iloc[0])

    def imputed(self, X: pd.DataFrame) -> pd.DataFrame:
        widths = [len(self.mean), *map(len, self.levels.values())]
        numbers, *flags, _ = np.split(self.imputer.transform(self.encoded(X)), np.cumsum(widths), axis=1)
        found = pd.DataFrame(numbers, X.index, self.mean.index) * self.std + self.mean
        for (name, levels), each in zip(self.levels.items(), flags, strict=True):
            found[name] = np.asarray(levels)[each.argmax(axis=1)]
        # Our model bends skewed columns, so a value outside their range would do this peer needless harm.
        found[self.mean.index] = found[self.mean.index].clip(
            *self.X[self.mean.index].agg(["min", "max"]).values
        )
        return X.fillna(found)


def measure(X: pd.DataFrame, y: np.ndarray, split: int) -> list[dict]:
    X, T, y, t = train_test_split(X, y, test_size=1 / 3, random_state=split)
    model, peers, rng = BLMNN(progress=False).fit(X, y), Peers(X), np.random.default_rng(split)
    model._columns_ = replace(model._columns_, ranges=None)  # an imputer's values may pass for other units
    gallery = model.gallery(X)
    asked, stored = rng.integers(len(T), size=N_PAIRS), rng.integers(len(X), size=N_PAIRS)
    Q, B = T.iloc[asked].reset_index(drop=True), X.iloc[stored]
    whole = model.predict_distance(Q, B)
    # One draw of the metric for each pair, so that the figure does not rest on a few of them.
    drawn = whole.sample(100, random_state=split)[np.arange(N_PAIRS) % 100, np.arange(N_PAIRS)]
    others = rng.permutation(N_PAIRS)
    is_stranger = t[asked] != t[asked[others]]

    def blanked(share: float) -> pd.DataFrame:
        return Q.mask(rng.random(Q.shape) < share)

    def coverage(rows: pd.DataFrame, truth: np.ndarray, chosen: np.ndarray) -> float:
        low, high = model.predict_distance(rows, B).interval(0.9)
        return 100 * np.mean(((low <= truth) & (truth <= high))[chosen])

    def recall(rows: pd.DataFrame) -> float:
        return np.mean(y[gallery.kneighbors(rows, 1)[1][:, 0]] == t[asked])

    def accepts(first: pd.DataFrame, second: pd.DataFrame) -> float:
        distances = np.sqrt(model.predict_distance(first, second.iloc[others]).mean)
        return 100 * np.mean(distances[is_stranger] <= model.match_threshold(RATE))

    results = []
    for share in SHARES:
        holed = blanked(share)
        filled = {"median": peers.median(holed), "imputer": peers.imputed(holed)}
        has_blank = holed.isna().any(axis=1).to_numpy()
        plain = np.nan_to_num(nan_euclidean_distances(peers.encoded(holed), peers.encoded(X)), nan=np.inf)
        results.append(
            {"blank": share, "held": coverage(holed, whole.mean, has_blank)}
            | {"held, drawn": coverage(holed, drawn, has_blank), "recall": recall(holed)}
            | {f"held, {name}": coverage(rows, whole.mean, has_blank) for name, rows in filled.items()}
            | {f"recall, {name}": recall(rows) for name, rows in filled.items()}
            | {"recall, nan_euclidean": np.mean(y[plain.argmin(axis=1)] == t[asked])}
            | {"recall, complete": recall(Q)}
        )
    sides = blanked(SHARE_FOR_ACCEPTS), blanked(SHARE_FOR_ACCEPTS)
    false = {"complete rows": accepts(Q, Q), "BLMNN": accepts(*sides)}
    false |= {"median": accepts(*map(peers.median, sides)), "imputer": accepts(*map(peers.imputed, sides))}
    return [each | {f"accepts, {name}": rate for name, rate in false.items()} for each in results]


def cost() -> list[dict]:
    """CPU time and peak memory on correlated columns, in 30% of whose cells the queries are blank."""
    rng = np.random.default_rng(0)
    mixing, centres = rng.normal(size=(2, LARGE_COLUMNS, LARGE_COLUMNS))
    y = rng.integers(10, size=LARGE_ROWS)
    X = pd.DataFrame((centres[y] / 2 + rng.normal(size=(LARGE_ROWS, LARGE_COLUMNS))) @ mixing).add_prefix("c")
    model, holed = BLMNN(progress=False).fit(X[:3000], y[:3000]), X.mask(rng.random(X.shape) < 0.3)
    queries: dict[str, Callable] = {
        "transform": model.transform,
        "predict_distance, with intervals": lambda rows: model.predict_distance(
            rows, X[len(rows) - 1 :: -1]
        ).interval(),
        "the same, with blanks on both sides": lambda rows: model.predict_distance(
            rows, rows[::-1]
        ).interval(),
        "kneighbors among 3,000": model.kneighbors,
        "prob_same": lambda rows: model.prob_same(rows, X[len(rows) - 1 :: -1]),
    }

    def seconds(query: Callable, rows: pd.DataFrame) -> float:
        started = time.process_time()
        query(rows)
        return time.process_time() - started

    def megabytes(query: Callable, rows: pd.DataFrame) -> float:
        tracemalloc.start()
        query(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    results = []
    for name, query in queries.items():
        query(holed[:100])  # the first call calibrates
        complete, blank = seconds(query, X), seconds(query, holed)
        memory = {f"MB, {n:,} rows": megabytes(query, holed[:n]) for n in (LARGE_ROWS // 4, LARGE_ROWS)}
        results.append(
            {"query": name, "complete, s": complete, "blanks, s": blank, "ratio": blank / complete} | memory
        )
    return results


def by_share(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    table = runs.pivot_table(column, "table", "blank", sort=False)
    return table.set_axis([f"{column}, {share:.0%}" for share in table.columns], axis=1)


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("table").reset_index()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--part", choices=("tables", "cost"), help="measure only this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.part != "tables":
        publish(PAGE, "cost", pd.DataFrame(cached("incomplete", "cost", cost)), 2)
    if arguments.part == "cost":
        return
    runs = pd.DataFrame(
        {"table": f"{name}*" if name in STARRED else name} | row
        for name in DEVELOPMENT + STARRED
        for split in range(N_SPLITS)
        for row in cached(
            "incomplete", f"{name} {split}", partial(measure, *load_table(arguments.data, name), split)
        )
    )
    means = runs.groupby("table", sort=False).mean()
    held = [by_share(runs, "held"), by_share(runs, "held, drawn"), means[["held, median", "held, imputer"]]]
    publish(PAGE, "intervals", with_mean(pd.concat(held, axis=1)))

    def columns(table: pd.DataFrame, start: str) -> pd.DataFrame:
        table = table.filter(regex=f"^{start}")
        return table.rename(columns=lambda name: name.removeprefix(start).lstrip(", ") or "BLMNN")

    shares = runs.drop(columns="table").groupby("blank").mean().rename(index="mean at {:.0%}".format)
    publish(
        PAGE, "recall", columns(pd.concat([means, shares]), "recall").rename_axis("table").reset_index(), 3
    )
    publish(PAGE, "accepts", with_mean(columns(means, "accepts")), 2)


if __name__ == "__main__":
    main()
