"""What the benchmarks share: the data folder, a cache that makes them resumable, and result tables."""

import argparse
import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "benchmarks" / "cache"
RESULTS = ROOT / "docs" / "results"
FIGURES = RESULTS / "figures"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the data folder (docs/results/data.md)")
    return parser


def load_set(folder: Path, name: str) -> dict[str, np.ndarray]:
    """Return a data set's arrays, with dense features as float32 and labels as int64."""
    path = folder / f"{name}.npz"
    if not path.exists():
        raise SystemExit(f"{path} is missing; docs/results/data.md says how to make it.")
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    for key, value in arrays.items():
        if key in ("X_train", "X_test", "X_valid"):
            arrays[key] = value.astype(np.float32)
        elif key.startswith("y_"):
            arrays[key] = value.astype(np.int64)
    return arrays


def rows_per_class(y: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the shuffled positions of `count` random rows of each class."""
    rng = np.random.default_rng(seed)
    rows = [rng.choice(np.flatnonzero(y == label), count, replace=False) for label in np.unique(y)]
    return rng.permutation(np.concatenate(rows))


@cache
def code_version() -> str:
    """Return a digest of all that a figure depends on, so that no stale one is published."""
    sources = sorted(
        [*ROOT.glob("bayesdml/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("models/*/*.toml")]
    )
    digest = hashlib.blake2s(repr(sorted((each.name, each.version) for each in distributions())).encode())
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def cached(benchmark: str, key: str, measure: Callable[[], Any]) -> Any:
    """Measure once for this code and these libraries, and keep the JSON result."""
    path = CACHE / benchmark / code_version() / (re.sub(r"[^\w.=-]+", "_", key) + ".json")
    if not path.exists():
        text = json.dumps(measure(), default=lambda value: value.tolist())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(text)
        path.with_suffix(".part").replace(path)
        print(f"{benchmark}: {key}: {text[:400]}", flush=True)
    return json.loads(path.read_text())


def publish(page: str, name: str, table: pd.DataFrame, digits: int = 1, *, merge: bool = False) -> None:
    """Print a table, and put it between `<!-- name -->` and `<!-- /name -->` of docs/results/PAGE.

    With `merge` its rows replace those that start with the same cell, and the page's other rows stay.
    """

    def cell(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else f"{value:.{digits}f}"
        return str(value)

    lines = [list(map(str, table.columns)), ["---"] * table.shape[1]]
    lines += [[cell(value) for value in row] for row in table.itertuples(index=False)]
    text = "\n".join("| " + " | ".join(line) + " |" for line in lines)
    print(f"\n{name}\n{text}", flush=True)
    path = RESULTS / page
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    content = path.read_text() if path.exists() else ""
    if opening not in content:
        content += f"\n{opening}\n{closing}\n"
    before, rest = content.split(opening)
    if merge:
        rows = [*rest.split(closing)[0].strip().splitlines(), *text.splitlines()]
        text = "\n".join({row.split(" | ")[0]: row for row in rows}.values())
    path.write_text(f"{before}{opening}\n{text}\n{closing}{rest.split(closing)[1]}")
