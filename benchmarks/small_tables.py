"""Small real tables, as given and with wrong labels, beside a forest, logistic regression and cleanlab."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bayesdml import BLMNN, BLMNNClassifier
from bayesdml.diagnostics import check_coverage
from bayesdml.evaluation import flip_labels, knn_accuracy
from benchmarks.common import argument_parser, cached, publish

PAGE, N_SPLITS, RATE = "small-tables.md", 5, 0.2
MOST_OF_A_CLASS = 0.4  # of its rows are mislabelled one way, so that its own label stays the commonest
DEVELOPMENT = (
    *("ecoli", "sonar", "haberman", "wine_red", "mammography", "phoneme", "horse_colic", "segment"),
    *("colon", "lung_small", "prostate", "coffee_ftir"),
)
STARRED = (
    *("glass", "ionosphere", "pima", "oil_spill", "german", "abalone", "hypothyroid", "vote", "lymphoma"),
    *("yale", "madelon", "gunpoint"),
)
ERRORS = ("none", "uniform", "pair", "one-way")
FEWEST_FOR_COVERAGE, N_COVERAGE_SETS = 800, 6
PEERS = ("forest", "logistic", "cleanlab")


class Task(NamedTuple):
    """Training rows with their given and original labels, and test rows with their original ones."""

    X: pd.DataFrame
    given: np.ndarray
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def load_table(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    path = folder / "small_tables" / f"{name}.csv.gz"
    if not path.exists():
        raise SystemExit(f"{path} is missing; docs/results/data.md says how to make it.")
    frame = pd.read_csv(path)
    return frame.drop(columns="label"), np.unique(frame["label"], return_inverse=True)[1]


def one_way(y: np.ndarray, rate: float, seed: int) -> np.ndarray:
    """Rows of the largest class get the second's label, those of the third the fourth's, and so on."""
    by_size, target = np.argsort(-np.bincount(y), kind="stable"), np.arange(y.max() + 1)
    target[by_size[:-1:2]] = by_size[1::2]
    exposed = np.random.default_rng(seed).permutation(np.flatnonzero(target[y] != y))
    flipped, given = exposed[: round(min(rate * len(y), MOST_OF_A_CLASS * len(exposed)))], y.copy()
    given[flipped] = target[y[flipped]]
    return given


def with_errors(y: np.ndarray, errors: str, rate: float, seed: int) -> np.ndarray:
    if errors in ("uniform", "pair"):
        return flip_labels(y, rate, kind=errors, random_state=seed)
    return one_way(y, rate, seed) if errors == "one-way" else y


def task_of(X: pd.DataFrame, y: np.ndarray, errors: str, split: int) -> Task:
    X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=split)
    return Task(X, with_errors(y, errors, RATE, split), y, X_test, y_test)


def standardised(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The peers' features: numbers imputed and standardised, and categories one-hot."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(task.X)
    return encoder.transform(task.X), encoder.transform(task.X_test)


def audit_precision(task: Task, doubt: np.ndarray) -> float:
    wrong = task.given != task.y
    return average_precision_score(wrong, doubt) if wrong.any() else np.nan


def logistic_out_of_fold(X: np.ndarray, y: np.ndarray, strength: float) -> np.ndarray:
    proba = np.zeros((len(y), y.max() + 1))
    for kept, held in KFold(5, shuffle=True, random_state=0).split(X):
        model = LogisticRegression(alpha=strength, max_iter=300).fit(X[kept], y[kept])
        proba[np.ix_(held, model.classes_)] = model.predict_proba(X[held])
    return proba


def peers(task: Task, seed: int) -> dict[str, float]:
    (X, X_test), (classes, y) = standardised(task), np.unique(task.given, return_inverse=True)
    own = np.arange(len(y)), y
    forest = RandomForestClassifier(200, min_samples_leaf=3, oob_score=True, random_state=seed).fit(X, y)
    result = {
        "accuracy forest": np.mean(classes[forest.predict(X_test)] == task.y_test),
        "AP forest": audit_precision(task, -forest.oob_decision_function_[own]),
        "recall Euclidean": knn_accuracy(X, task.y, X_test, task.y_test, 1),
    }
    # A rotation into the span of the rows leaves a ridge-penalised model as it is, and makes it fast.
    axes = np.linalg.svd(X, full_matrices=False)[2].T
    X, X_test = X @ axes, X_test @ axes
    tried = {strength: logistic_out_of_fold(X, y, strength) for strength in (1000, 100, 10, 1)}
    strength = max(tried, key=lambda each: np.log(tried[each][own] + 1e-6).sum())
    proba = tried[strength]
    for name, kept in {"logistic": own[0], "cleanlab": ~find_label_issues(y, proba, n_jobs=1)}.items():
        model = LogisticRegression(alpha=strength, max_iter=300).fit(X[kept], y[kept])
        result[f"accuracy {name}"] = np.mean(classes[model.predict(X_test)] == task.y_test)
    margins = get_label_quality_scores(y, proba, method="normalized_margin")
    return result | {
        "AP logistic": audit_precision(task, -proba[own]),
        "AP cleanlab": audit_precision(task, -margins),
    }


def ours(task: Task, seed: int) -> dict[str, float]:
    model = BLMNNClassifier("map", random_state=seed).fit(task.X, task.given)
    mapped, mapped_test = (np.asarray(model.metric_.transform(X)) for X in (task.X, task.X_test))
    return {
        "accuracy ours": model.score(task.X_test, task.y_test),
        "AP ours": audit_precision(task, model.mislabel_proba_),
        "recall ours": knn_accuracy(mapped, task.y, mapped_test, task.y_test, 1),
    }


def runs(folder: Path) -> Iterator[dict[str, object]]:
    for name in (*DEVELOPMENT, *STARRED):
        X, y = load_table(folder, name)
        for errors, split in ((errors, split) for errors in ERRORS for split in range(N_SPLITS)):
            # Between two classes, pair flips are the uniform ones.
            kind = "uniform" if errors == "pair" and y.max() == 1 else errors
            task, record = task_of(X, y, kind, split), {"set": name, "errors": errors}
            for method in (peers, ours):
                key = f"{method.__name__} {name} {kind} {split}"
                record |= cached("small_tables", key, partial(method, task, split))
            yield record


def coverage(X: pd.DataFrame, y: np.ndarray) -> list[float]:
    return check_coverage(BLMNN(), X, y, n_sets=N_COVERAGE_SETS, levels=[0.9])["observed"].tolist()


def coverage_table(folder: Path) -> pd.DataFrame:
    records = []
    for name in (*DEVELOPMENT, *STARRED):
        X, y = load_table(folder, name)
        if len(y) < FEWEST_FOR_COVERAGE:
            continue
        record = {"set": name + " *" * (name in STARRED)}
        for title, labels in {"as given": y, "20% flips": flip_labels(y, RATE, random_state=0)}.items():
            found = cached("small_tables", f"ours coverage {name} {title}", partial(coverage, X, labels))
            record[title] = " / ".join(f"{100 * each:.0f}" for each in found)
        records.append(record)
    return pd.DataFrame(records)


def comparison(means: pd.DataFrame, measure: str, rivals: tuple[str, ...]) -> pd.DataFrame:
    """A line for each group of sets and kind of error, with our worst set beside the first rival."""
    records = []
    for (sets, errors), group in means.dropna(subset=f"{measure} ours").groupby(level=[0, 1], sort=False):
        lead = group[f"{measure} ours"] - group[f"{measure} {rivals[0]}"]
        record = {"sets": sets, "errors": errors}
        record |= {method: group[f"{measure} {method}"].mean() for method in (*rivals, "ours")}
        records.append(record | {"lead": lead.mean(), "worst set": f"{lead.min():.3f} {lead.idxmin()[2]}"})
    return pd.DataFrame(records)


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    table = pd.DataFrame(runs(folder))
    table["sets"] = np.where(table["set"].isin(STARRED), "starred", "development")
    means = table.groupby(["sets", "errors", "set"], sort=False).mean()
    publish(PAGE, "accuracy", comparison(means, "accuracy", PEERS), 3)
    publish(PAGE, "audit", comparison(means, "AP", PEERS), 3)
    publish(PAGE, "recall", comparison(means, "recall", ("Euclidean",)), 3)
    publish(PAGE, "coverage", coverage_table(folder))


if __name__ == "__main__":
    main()
