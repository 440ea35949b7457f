"""How far one bad triplet moves the metric as its norm grows, beside Eq. 53. Takes half a minute.

python -m benchmarks.paper.influence
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.svm import LinearSVC

from bayesdml import LMNN, theory
from bayesdml.evidence.classes import WEIGHT_BESIDE_CLASSES, Classes, from_neighbourhoods, weighed
from bayesdml.features.screening import Relations
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.fitting.result import Prepared
from bayesdml.inference.base import path_of
from bayesdml.inference.mode import ModeOptions
from bayesdml.inference.paper import run_algorithm_1
from bayesdml.inference.problem import Problem
from bayesdml.numerics.comparisons import Triplets, edges
from bayesdml.numerics.symmetric import pack_outer, unpack
from benchmarks.common import cached, publish
from benchmarks.paper.drawing import STYLES, save
from benchmarks.paper.methods import DEFAULT, PAPER, from_recipe

N_ROWS, N_DIMS, N_TRIALS, PASSES = 300, 10, 10, 3
# How far the bad triplet's target lies from its anchor, in neighbour distances.
LENGTHS = np.geomspace(3, 300, 9)
METHODS = ("LMNN", "wLMNN", PAPER, DEFAULT)
BOUND = "Eq. 53"
_TOL = 1e-9


def solver(
    name: str, rows: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return a method's own triplets (t, 3) for the labels, and a map from triplets to its raw matrix."""
    model = from_recipe(name)
    settings, space = model._checked_settings(), WorkingSpace(np.zeros(N_DIMS), np.eye(N_DIMS), N_DIMS)
    labels, sizes = Classes(y, np.ones(len(y))), (settings.n_targets, settings.n_impostors)
    labelled = from_neighbourhoods(rows[: len(y)], y, np.ones(len(y)), *sizes)
    weigh = partial(weighed, settings.design, rows, anchor_weight=WEIGHT_BESIDE_CLASSES)
    clean = weigh(labelled).to_indices()[0]
    # Both runs visit the clean triplets in the same order, so that they differ by the bad one alone.
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(clean) + 1) for _ in range(PASSES)])

    def solve(indices: np.ndarray) -> np.ndarray:
        triplets = weigh(Triplets.from_indices(indices))
        mapped, relations = Mapped(space, rows, rows), Relations.none(len(rows))
        problem = settings.resolved(rows, labels).problem(
            Prepared(mapped, rows, relations, labels, None, triplets, None, (), 0)
        )
        if isinstance(model, LMNN):
            return exact_lmnn(settings.backend.reweighted(problem), model.regularization)
        if name == DEFAULT:
            return path_of(problem.model).mode(problem, ModeOptions(tol=_TOL)).mean
        visits = order[order < len(indices)]
        return run_algorithm_1(problem, visits[:, None], 1 / (np.arange(len(visits)) + 2)).mean

    return clean, solve


def exact_lmnn(problem: Problem, regularization: float) -> np.ndarray:
    """Eq. 2 is a linear SVM. Its dual solver copes with triplets so long that L-BFGS stalls on them."""
    indices, weights = problem.triplets.to_indices()
    a, b = edges(problem.rows, indices)
    signs = (-1) ** np.arange(len(a))  # an SVM wants two classes
    svm = LinearSVC(C=0.5 / regularization, loss="hinge", fit_intercept=False, tol=1e-6, max_iter=10**7)
    svm.set_params(random_state=0).fit(signs[:, None] * (pack_outer(b) - pack_outer(a)), signs, weights)
    return unpack(svm.coef_[0])


def measure(name: str) -> list[dict]:
    X, y = load_digits(return_X_y=True)
    problem = from_recipe(PAPER, max_dims=N_DIMS).fit(X[:N_ROWS], y[:N_ROWS]).problem_
    violated, rng = problem.triplets.to_indices()[0], np.random.default_rng(0)
    # Each trial takes a real triplet, and swaps its target for a far row of the anchor's label.
    bad = np.repeat(rng.choice(violated, N_TRIALS, replace=False), len(LENGTHS), axis=0)
    directions = rng.normal(size=(N_TRIALS, 1, N_DIMS))
    offsets = LENGTHS[:, None] * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    rows = np.vstack([problem.rows, problem.rows[bad[:, 0]] + offsets.reshape(-1, N_DIMS)])
    bad[:, 1] = N_ROWS + np.arange(len(bad))

    clean, solve = solver(name, rows, y[:N_ROWS])
    before, records = solve(clean), []
    for triplet, length in zip(bad, np.tile(LENGTHS, N_TRIALS), strict=True):
        a, b = edges(rows, triplet)
        bound = theory.influence_bound(
            len(clean),
            n_parameters=before.size,
            max_entry=np.abs(before).max(),
            threshold=a @ a - b @ b,
            training_constant=1.0,  # with steps of 1 / t, every triplet has the same share of the mean
        )
        moved = np.linalg.norm(solve(np.vstack([clean, triplet])) - before)
        norm, percent = np.linalg.norm(np.outer(a, a) - np.outer(b, b)), 100 / np.linalg.norm(before)
        records.append({"length": length, "norm": norm, "moved": moved * percent, "bound": bound * percent})
    return [record | {"triplets": len(clean)} for record in records]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    runs = {name: pd.DataFrame(cached("paper_influence", name, partial(measure, name))) for name in METHODS}
    medians = {name: run.groupby("length").median() for name, run in runs.items()}
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, median in medians.items():
        axes.loglog(median.norm, median.moved, label=name, markersize=4, **STYLES[name])
    paper = medians[PAPER]
    axes.loglog(paper.norm, paper.bound, ":", color=STYLES[PAPER]["color"], label=BOUND)
    axes.set(xlabel="norm of the bad triplet", ylabel="change in the matrix, % of its norm")
    save(figure, "influence")

    curves = {name: median.moved for name, median in medians.items()} | {BOUND: paper.bound}
    table = pd.DataFrame(curves).set_axis([f"norm {norm:,.0f}" for norm in paper.norm]).iloc[::4].T
    table["triplets"] = [runs[name].triplets[0] for name in (*METHODS, PAPER)]
    publish("paper.md", "influence", table.rename_axis("change, %").reset_index(), digits=2)
    share = (runs[PAPER].moved / runs[PAPER].bound).max()
    print(f"Algorithm 1 reached {share:.0%} of its bound at most.")


if __name__ == "__main__":
    main()
