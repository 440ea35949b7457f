"""A first fit, on the digits that come with scikit-learn."""

from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from bayesdml.app.training import metric_of
from bayesdml.estimators.classifier import BLMNNClassifier
from bayesdml.evaluation import flip_labels, knn_accuracy, retrieval_map

FLIPPED, INTERVAL = 0.3, 0.9


def run_demo() -> Iterator[str]:
    """Yield the lines to print."""
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
    given = flip_labels(y_train, FLIPPED, random_state=0)
    classifier = BLMNNClassifier().fit(X_train, given)
    metric = metric_of(classifier)
    rankings = {"Euclidean distance": X_test, "BLMNN distance": metric.transform(X_test)}
    accuracies = {
        "3-NN on the given labels": knn_accuracy(X_train, given, X_test, y_test),
        "BLMNNClassifier": classifier.score(X_test, y_test),
    }
    yield f"{len(X_train):,} training digits, with {FLIPPED:.0%} of their labels flipped at random."
    yield f"\nHow well each of {len(X_test):,} other digits ranks the rest (mean average precision)"
    yield from (f"  {name:<28}{retrieval_map(rows, y_test):6.1%}" for name, rows in rankings.items())
    yield "\nAccuracy on them"
    yield from (f"  {name:<28}{accuracy:6.1%}" for name, accuracy in accuracies.items())

    wrong, flagged = given != y_train, metric.mislabel_proba_ > 0.5
    yield "\nWrong labels"
    yield f"  {flagged.sum()} flagged, among them {(wrong & flagged).sum()} of the {wrong.sum()} flipped"

    yield f"\nDistances between test digits, with {INTERVAL:.0%} intervals"
    for a, b in [(3, 3), (3, 8), (7, 7), (7, 1), (0, 0), (0, 4)]:
        squared = metric.predict_distance(X_test[y_test == a][:1], X_test[y_test == b][1:2])
        distance, lower, upper = np.sqrt([squared.mean, *squared.interval(INTERVAL)]).ravel()
        yield f"  {a} to {b}  {distance:5.2f}  [{lower:.2f}, {upper:.2f}]"
