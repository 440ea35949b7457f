"""Wrong labels: the metric, the classifier and the audit, beside their peers on the same features."""

from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.classification import CleanLearning
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.svm import SVC

from bayesdml import BLMNN
from bayesdml.app.training import read_recipe
from bayesdml.evaluation import flip_labels, knn_accuracy, retrieval_map
from benchmarks.common import ROOT, argument_parser, cached, load_set, publish, rows_per_class

PAGE, SEEDS, RATE = "labels.md", (0, 1, 2), 0.3
RATES = ["true rate", "noise_rate_", "lower", "upper"]
INJECTED = ("mnist", "har", "scenes15")
HUMAN = {
    "cifar10n": ("cifar10n", "y_train"),
    "cifar10n worst": ("cifar10n", "y_train_worst"),
    "labelme_crowd": ("labelme_crowd", "y_train"),
    "music_crowd": ("music_crowd", "y_train"),
}


def features(folder: Path, name: str, seed: int) -> dict[str, np.ndarray]:
    """PCA-100, scaled to a mean squared 5-neighbour distance of 1, which suits logistic regression."""
    data = load_set(folder, name)
    data.setdefault("y_train_clean", data["y_train"])
    if name == "mnist":
        rows = rows_per_class(data["y_train"], 300, seed)
        data |= {key: data[key][rows] for key in ("X_train", "y_train", "y_train_clean")}
    X, X_test = data["X_train"].astype(float), data["X_test"].astype(float)
    if name == "music_crowd":
        X, X_test = X / X.std(axis=0), X_test / X.std(axis=0)
    pca = PCA(100, svd_solver="covariance_eigh").fit(X)
    X, X_test = pca.transform(X), pca.transform(X_test)
    unit = np.sqrt(np.mean(NearestNeighbors(n_neighbors=5).fit(X).kneighbors()[0] ** 2))
    return data | {"X_train": X / unit, "X_test": X_test / unit}


def clean_reference(model: BLMNN | None, data: dict[str, np.ndarray]) -> float:
    """3-NN accuracy with the true labels voting, which scores the metric alone."""
    X, X_test = (data[key] if model is None else model.transform(data[key]) for key in ("X_train", "X_test"))
    return 100 * knn_accuracy(X, data["y_train_clean"], X_test, data["y_test"])


def calibration_error(probabilities: np.ndarray, y: np.ndarray, n_bins: int = 15) -> float:
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(y)


def ours(data: dict[str, np.ndarray], y: np.ndarray) -> dict[str, float]:
    classifier = read_recipe(ROOT / "models" / "blmnn_latent_labels" / "classifier.toml").fit(
        data["X_train"], y
    )
    wrong, probabilities = y != data["y_train_clean"], classifier.predict_proba(data["X_test"])
    return {
        "BLMNN": clean_reference(classifier.metric_, data),
        "BLMNNClassifier": 100 * np.mean(probabilities.argmax(axis=1) == data["y_test"]),
        "mislabel_proba_": average_precision_score(wrong, classifier.metric_.mislabel_proba_)
        if wrong.any()
        else 0,
        "true rate": wrong.mean(),
        "noise_rate_": classifier.metric_.noise_rate_,
        **dict(zip(("lower", "upper"), classifier.noise_rate_interval_, strict=True)),
        "calibration error": calibration_error(probabilities, data["y_test"]),
        "BLMNN, labels trusted": clean_reference(BLMNN(label_noise=None).fit(data["X_train"], y), data),
        "Euclidean": clean_reference(None, data),
    }


def tuned_svc(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> float:
    """Cross-validate C and gamma. A kernel that is computed once makes that several times as fast."""
    searches = {
        gamma: GridSearchCV(SVC(kernel="precomputed"), {"C": [0.3, 1, 3]}, cv=3).fit(
            rbf_kernel(X, gamma=gamma), y
        )
        for gamma in np.array([0.3, 1, 3]) / X.var(axis=0).sum()
    }
    gamma = max(searches, key=lambda each: searches[each].best_score_)
    return searches[gamma].score(rbf_kernel(X_test, X, gamma), y_test)


def peers(data: dict[str, np.ndarray], y: np.ndarray, seed: int) -> dict[str, float]:
    X, test, wrong = data["X_train"], (data["X_test"], data["y_test"]), y != data["y_train_clean"]
    result = {
        "Euclidean 15-NN": 100 * KNeighborsClassifier(15).fit(X, y).score(*test),
        "tuned SVC": 100 * tuned_svc(X, y, *test),
        "boosting": 100
        * HistGradientBoostingClassifier(early_stopping=True, random_state=seed).fit(X, y).score(*test),
    }
    for name, base in {
        "logistic": LogisticRegression(max_iter=1000),
        "15-NN": KNeighborsClassifier(15),
    }.items():
        cleaner = CleanLearning(base, seed=seed, find_label_issues_kwargs={"n_jobs": 1}).fit(X, y)
        result[f"cleanlab {name}"] = 100 * cleaner.score(*test)
        result[f"AP cleanlab {name}"] = average_precision_score(
            wrong, -cleaner.get_label_issues()["label_quality"]
        )
    return result


def noisy_runs(folder: Path) -> pd.DataFrame:
    cases = [(f"{name}, 30% flips", name, None, seed) for name in INJECTED for seed in SEEDS]
    cases += [(f"{title}, human", name, key, 0) for title, (name, key) in HUMAN.items()]
    records = []
    for title, name, key, seed in cases:
        data = features(folder, name, seed)
        y = data[key] if key else flip_labels(data["y_train"], RATE, random_state=seed)
        record = cached("label_noise", f"ours {title} {seed}", lambda d=data, y=y: ours(d, y))
        record |= cached("label_noise", f"peers {title} {seed}", lambda d=data, y=y, s=seed: peers(d, y, s))
        records.append({"set": title} | record)
    return pd.DataFrame(records).groupby("set", sort=False).mean()


def clean_runs(folder: Path) -> pd.DataFrame:
    def run(name: str, seed: int) -> dict[str, float]:
        data = features(folder, name, seed)
        return ours(data, data["y_train_clean"])

    names = dict.fromkeys([*INJECTED, *(name for name, _ in HUMAN.values())])
    records = [
        {"set": name} | cached("label_noise", f"ours clean {name} {seed}", lambda n=name, s=seed: run(n, s))
        for name in names
        for seed in (SEEDS if name == "mnist" else (0,))
    ]
    return pd.DataFrame(records).groupby("set", sort=False).mean()


def pair_flip_rate(folder: Path, name: str, seed: int) -> list[float]:
    data = features(folder, name, seed)
    y = flip_labels(data["y_train"], RATE, kind="pair", random_state=seed)
    model = BLMNN("map").fit(data["X_train"], y)
    return [model.noise_rate_, *model.noise_rate_interval_]


def retrieval(folder: Path, name: str, seed: int) -> dict[str, float]:
    data = features(folder, name, seed)
    y, X_test = flip_labels(data["y_train"], 0.2, random_state=seed), data["X_test"]
    models = {"BLMNN, labels trusted": BLMNN(label_noise=None), "BLMNN": BLMNN()}
    spaces = {title: model.fit(data["X_train"], y).transform(X_test) for title, model in models.items()}
    return {
        title: 100 * retrieval_map(X, data["y_test"]) for title, X in ({"Euclidean": X_test} | spaces).items()
    }


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    noisy, clean = noisy_runs(folder), clean_runs(folder)
    with_mean = pd.concat([noisy, noisy.mean().to_frame("mean").T]).rename_axis("set")
    metrics = ["Euclidean", "BLMNN, labels trusted", "BLMNN"]
    classifiers = [
        "Euclidean 15-NN",
        "cleanlab logistic",
        "cleanlab 15-NN",
        "tuned SVC",
        "boosting",
        "BLMNNClassifier",
    ]
    publish(PAGE, "metric", with_mean[metrics].reset_index())
    publish(PAGE, "classifier", with_mean[classifiers].reset_index())
    publish(PAGE, "clean", clean[[*metrics, "BLMNNClassifier"]].reset_index())
    audit = noisy[["AP cleanlab logistic", "AP cleanlab 15-NN", "mislabel_proba_"]]
    publish(PAGE, "audit", audit.rename(columns=lambda title: title.removeprefix("AP ")).reset_index(), 3)
    publish("calibration.md", "classifier", noisy[["calibration error"]].reset_index(), 3)

    rates = noisy[RATES].copy()
    for name in INJECTED:
        found = [
            cached("label_noise", f"ours pair {name} {s}", lambda n=name, s=s: pair_flip_rate(folder, n, s))
            for s in SEEDS
        ]
        rates.loc[f"{name}, 30% pair flips"] = RATE, *np.mean(found, axis=0)
    for name in clean.index:
        rates.loc[f"{name}, clean"] = clean.loc[name, RATES]
    publish(PAGE, "rates", rates.reset_index(), 3)

    records = [
        {"set": name}
        | cached("label_noise", f"ours {name} {seed}", lambda n=name, s=seed: retrieval(folder, n, s))
        for name in ("orl_faces", "omniglot_small")
        for seed in SEEDS
    ]
    publish(PAGE, "retrieval", pd.DataFrame(records).groupby("set", sort=False).mean().reset_index())


if __name__ == "__main__":
    main()
