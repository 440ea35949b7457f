"""Many annotators: wrong labels left, what is claimed of them, and what a hundred reviews mend."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cleanlab import multiannotator
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from bayesdml import BLMNN, LongAnswers
from benchmarks.common import argument_parser, cached, publish
from benchmarks.label_noise import features
from benchmarks.simulated import simulated_faces

PAGE, MOST_ROWS, N_REVIEWS = "crowds.md", 3000, 100
REAL = ("labelme_crowd", "music_crowd", "cifar10n")
SIMULATED = {"guessers": (12, 0), "biased": (0, 12), "guessers and biased": (7, 7)}


class Crowd(NamedTuple):
    """Rows, answers (n, a) with -1 for none, and the true classes."""

    X: np.ndarray
    answers: np.ndarray
    truth: np.ndarray


def crowd_of(folder: Path, name: str, seed: int = 0) -> Crowd:
    """A simulated crowd is 20 people, three to a row of scenes15. Most err on a fifth of their rows."""
    data = features(folder, name if name in REAL else "scenes15", 0)
    X, truth = data["X_train"][:MOST_ROWS], data["y_train_clean"][:MOST_ROWS]
    if name in REAL:
        answers = data["answers"][:MOST_ROWS].astype(int)
        return Crowd(X, answers[:, (answers >= 0).any(axis=0)], truth)
    (n_guessers, n_biased), rng, n_classes = SIMULATED[name], np.random.default_rng(seed), truth.max() + 1
    answers = np.tile(truth[:, None], 20)
    for who in range(n_guessers, n_guessers + n_biased):  # each takes a third of the classes for others
        habit, confused = np.arange(n_classes), rng.permutation(n_classes)[: n_classes // 3]
        habit[confused] = np.roll(confused, 1)
        answers[:, who] = habit[truth]
    guesses = rng.random(answers.shape) < np.where(np.arange(20) < n_guessers, 1, 0.2)
    answers[guesses] = rng.integers(n_classes, size=guesses.sum())
    return Crowd(X, np.where(rng.random(answers.shape).argsort(axis=1) < 3, answers, -1), truth)


def dawid_skene(marks: np.ndarray) -> np.ndarray:
    """EM on one-hot answers (n, a, C). Five pseudo-counts shrink a row towards its owner's accuracy."""
    proba, same = marks.sum(axis=1) / marks.sum(axis=(1, 2))[:, None], np.eye(marks.shape[2])
    for _ in range(50):
        counts = np.einsum("nt,nag->atg", proba, marks, optimize=True) + 1e-6
        accuracy = ((np.einsum("att->a", counts) + 1) / (counts.sum(axis=(1, 2)) + 2))[:, None, None]
        errors = counts.sum(axis=0) * (1 - same)
        counts += 5 * (accuracy * same + (1 - accuracy) * errors / errors.sum(axis=1, keepdims=True))
        logs = np.log(counts / counts.sum(axis=2, keepdims=True))
        proba = softmax(
            np.log(proba.mean(axis=0)) + np.einsum("nag,atg->nt", marks, logs, optimize=True), axis=1
        )
    return proba


def crowdlab(crowd: Crowd, checked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return CROWDLAB's labels and ActiveLab's scores. Its classifier is told the `checked` rows."""
    table = pd.DataFrame(np.where(crowd.answers < 0, np.nan, crowd.answers))
    labels = multiannotator.get_majority_vote_label(table)
    for _ in range(2):  # the second classifier learns from the first consensus, as cleanlab advises
        labels[checked] = crowd.truth[checked]
        proba = cross_val_predict(LogisticRegression(max_iter=1000), crowd.X, labels, method="predict_proba")
        found = multiannotator.get_label_quality_multiannotator(
            table, proba, return_detailed_quality=False, return_annotator_stats=False, verbose=False
        )
        labels = found["label_quality"]["consensus_label"].to_numpy().copy()
    labels[checked] = crowd.truth[checked]
    return labels, multiannotator.get_active_learning_scores(table, proba)[0]


def ours(crowd: Crowd, checked: np.ndarray | None = None) -> BLMNN:
    verified = (
        {} if checked is None else {"y": crowd.truth, "trusted": np.isin(np.arange(len(crowd.X)), checked)}
    )
    return BLMNN("map", unlabeled=-1).fit(crowd.X, answers=crowd.answers, **verified)


def measure(folder: Path, name: str, seed: int) -> dict[str, float]:
    crowd = crowd_of(folder, name, seed)
    marks = 1.0 * (crowd.answers[:, :, None] == np.arange(crowd.truth.max() + 1))
    votes, model, (consensus, scores) = marks.sum(axis=1), ours(crowd), crowdlab(crowd, np.arange(0))
    tied = votes == votes.max(axis=1, keepdims=True)

    def wrong(labels: np.ndarray) -> float:
        return 100 * np.mean(labels != crowd.truth)

    result = {
        "majority": 100 - 100 * np.mean(tied[np.arange(len(tied)), crowd.truth] / tied.sum(axis=1)),
        "Dawid-Skene": wrong(dawid_skene(marks).argmax(axis=1)),
        "CROWDLAB": wrong(consensus),
        "BLMNN": wrong(model.inferred_labels_),
        "BLMNN claims": 100 * np.mean(1 - model.label_proba_.max(axis=1)),
    }
    if name not in REAL:
        return result
    choices = {
        "random rows": np.random.default_rng(seed).permutation(len(tied))[:N_REVIEWS],
        "highest mislabel_proba_": np.argsort(-model.mislabel_proba_)[:N_REVIEWS],
        "ActiveLab's rows": np.argsort(scores)[:N_REVIEWS],
        "suggest_review": model.suggest_review(N_REVIEWS),
    }
    result["ActiveLab with CROWDLAB"] = wrong(crowdlab(crowd, choices["ActiveLab's rows"])[0])
    return result | {title: wrong(ours(crowd, rows).inferred_labels_) for title, rows in choices.items()}


def cost(n_each: int) -> dict[str, float]:
    """100,000 simulated rows in 20 classes, with answers of which a fifth are guesses."""
    data, rng = simulated_faces(100_000), np.random.default_rng(0)
    truth = data["y_train_clean"] % 20
    X = data["X_train"] + rng.standard_normal((20, 100), dtype=np.float32)[truth] / 2
    rows = np.tile(np.arange(len(X)), n_each)
    labels = np.where(rng.random(len(rows)) < 0.2, rng.integers(20, size=len(rows)), truth[rows])
    evidence = {"answers": LongAnswers(rows, rng.integers(2000, size=len(rows)), labels)}
    start = time.perf_counter()
    BLMNN().fit(X, **({"y": labels} if n_each == 1 else evidence))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"fit, s": time.perf_counter() - start, "peak memory, GB": peak / 1e6}


def in_new_process(n_each: int) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(cost, n_each).result()


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.filterwarnings("ignore", module="cleanlab")
    records = [
        {"crowd": name} | cached("crowds", f"{name} {seed}", partial(measure, folder, name, seed))
        for name in (*REAL, *SIMULATED)
        for seed in range(1 if name in REAL else 3)
    ]
    table = pd.DataFrame(records).groupby("crowd", sort=False).mean()
    publish(PAGE, "wrong", table.iloc[:, :5].reset_index())
    publish(PAGE, "reviews", table.iloc[: len(REAL), 5:].reset_index())
    costs = [
        {"evidence": title} | cached("crowds", f"cost {n_each}", partial(in_new_process, n_each))
        for title, n_each in {"one label per row": 1, "300,000 answers from 2,000 annotators": 3}.items()
    ]
    publish(PAGE, "cost", pd.DataFrame(costs))


if __name__ == "__main__":
    main()
