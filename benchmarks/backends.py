"""Every backend against the exact posterior, on real data. Rewrites the tables of docs/results/backends.md.

python -m benchmarks.backends --data DATA
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_iris, load_wine

from bayesdml import BLMNN, compare_inference
from bayesdml.diagnostics import plot_comparison
from bayesdml.inference import CAVI, NUTS, Importance, Laplace, Posterior, Problem
from bayesdml.inference.base import Solver
from bayesdml.inference.registry import resolve_backend
from benchmarks.common import FIGURES, argument_parser, cached, load_set, publish, rows_per_class

PAGE = "backends.md"
CLOSE = {name: name for name in ("nuts", "gibbs", "svi", "cavi", "laplace")}
CLOSE["importance, fitted"] = Importance(proposal="laplace")
FAR = {"paper": "paper", "importance": "importance", "cavi, Eq. 37": CAVI(scale_update="paper")}
WIDE = {name: name for name in ("laplace", "svi", "map", "paper")}
WIDE |= {
    "laplace, at the mode": Laplace(smoothing=0.3),
    "nuts": NUTS(num_chains=2, num_warmup=40, num_samples=500),
}


def some_rows(folder: Path, name: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    data = load_set(folder, name)
    rows = rows_per_class(data["y_train"], per_class, seed=0)
    return data["X_train"][rows], data["y_train"][rows]


def small_sets(folder: Path) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    yield "iris", 4, *load_iris(return_X_y=True)
    yield "har", 6, *some_rows(folder, "har", 100)
    yield "wine", 8, *load_wine(return_X_y=True)
    yield "mnist", 10, *some_rows(folder, "mnist", 100)


def formatted(values: pd.Series, digits: int) -> pd.Series:
    return values.map(lambda value: "" if np.isnan(value) else f"{value:.{digits}f}")


def for_print(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "CPU seconds": formatted(table["seconds"], 1),
        "3-NN %": formatted(100 * table["accuracy"], 1),
        "error": formatted(table["mean_error"], 2),
        "width": formatted(table["width_ratio"], 2),
        "R-hat": formatted(table["r_hat"], 3),
        "ESS": formatted(table["ess"], 0),
        "divergences": formatted(table["divergences"], 0),
        "Pareto k": formatted(table["pareto_k"], 2),
        "warns": table["problems"].map(lambda text: "yes" if text else ""),
    }
    return pd.DataFrame(columns).reset_index()


def draw(table: pd.DataFrame) -> None:
    figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
    plot_comparison(table.loc[list(CLOSE)], ax=ax)
    figure.savefig(FIGURES / "backends.png", dpi=110)


def compared(
    X: np.ndarray, y: np.ndarray, backends: dict[str, str | Solver], n_dims: int, is_drawn: bool = False
) -> dict:
    """Return the printed columns, with CPU time in place of the clock's, which a busy machine stretches."""
    seconds: dict[str, float] = {}

    def timed(name: str) -> Solver:
        backend = resolve_backend(backends[name])

        class Timed(type(backend)):
            def run(self, problem: Problem, seed: int, is_refit: bool = False) -> Posterior:
                start, posterior = time.process_time(), super().run(problem, seed, is_refit=is_refit)
                seconds[name] = time.process_time() - start
                return posterior

        return Timed(**backend.get_params())

    named, estimator = {name: timed(name) for name in backends}, BLMNN(max_dims=n_dims)
    table = compare_inference(X, y, named, estimator=estimator, reference="nuts")
    if is_drawn:
        draw(table)
    return for_print(table.assign(seconds=table.index.map(seconds))).to_dict("list")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=["narrow", "wide"])
    args = parser.parse_args()
    if args.only != "wide":
        parts = []
        for name, n_dims, X, y in small_sets(args.data):
            found = cached("backends", name, partial(compared, X, y, CLOSE | FAR, n_dims, name == "mnist"))
            parts.append(pd.DataFrame(found))
            parts[-1].insert(0, "data", [f"{name}, {len(X)} x {n_dims}"] + [""] * (len(parts[-1]) - 1))
        publish(PAGE, "backends", pd.concat(parts))
    if args.only != "narrow":
        found = cached("backends", "wide", partial(compared, *some_rows(args.data, "mnist", 400), WIDE, 100))
        publish(PAGE, "backends-wide", pd.DataFrame(found).drop(columns="Pareto k"))


if __name__ == "__main__":
    main()
