"""The time of one query: against a million rows, beside faiss alone at the same recall."""

import time

import faiss
import numpy as np
import pandas as pd

from bayesdml import BLMNN
from benchmarks.common import cached, publish
from benchmarks.serving import milliseconds

N_ROWS, N_FEATURES, N_QUERIES, K = 1_000_000, 100, 200, 10
N_FAMILIES = 1000
# Whether they come in families, rows per identity, and the noise in stored rows and in queries.
KINDS = {
    "in families": (True, 5, 0.5, 0.5),
    "unclustered": (False, 5, 0.5, 0.5),
    "tight": (False, 20, 0.15, 0.5),
}
SCALE = np.arange(1, N_FEATURES + 1) ** -0.5


def identities(n: int, clustered: bool, rng: np.random.Generator) -> np.ndarray:
    centres = rng.normal(size=(n, N_FEATURES))
    if clustered:
        families = np.random.default_rng(0).normal(size=(N_FAMILIES, N_FEATURES))
        centres += 1.5 * families[rng.integers(N_FAMILIES, size=n)]
    return centres


def observed(
    centres: np.ndarray, each: int, noise: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows, whose variance falls with the axis, and their identities."""
    y = np.repeat(np.arange(len(centres)), each)
    return (centres[y] + noise * rng.normal(size=(len(y), N_FEATURES))) * SCALE, y


def recall(found: np.ndarray, true: np.ndarray) -> float:
    return float(np.mean([np.isin(*each).mean() for each in zip(true, found, strict=True)]))


def measure(kind: str) -> dict[str, float | str]:
    (clustered, each, noise, query_noise), rng = KINDS[kind], np.random.default_rng(1)
    model = BLMNN(progress=False, random_state=0).fit(
        *observed(identities(300, clustered, rng), 10, 0.5, rng)
    )
    centres, half = identities(N_ROWS // each, clustered, rng), N_QUERIES // 2
    rows, ids = observed(centres, each, noise, rng)
    # Half of the queries are further rows of enrolled identities, and half are strangers.
    Q = observed(np.vstack([centres[:half], identities(half, clustered, rng)]), 1, query_noise, rng)[0]

    started = time.process_time()
    gallery = model.gallery(rows, ids)
    found = gallery.kneighbors(Q, K, return_distance=False)
    building = time.process_time() - started
    flat, queries = faiss.IndexFlatL2(len(model.components_)), model.transform(Q).astype(np.float32)
    flat.add(model.transform(rows).astype(np.float32))
    true, first = flat.search(queries, K)[1], gallery.kneighbors(Q[:half], 1, return_distance=False)

    index = gallery._search._index  # faiss alone is timed on the very same lists, with queries made ready
    ready, options = (
        index._narrowed(gallery._search.mapped(model._embed(Q).means)),
        faiss.SearchParametersIVF(),
    )
    fewest, most = 1, index._lists.nlist
    while fewest < most:
        options.nprobe = middle = (fewest + most) // 2
        is_enough = recall(index._lists.search(ready, K, params=options)[1], true) >= recall(found, true)
        fewest, most = (fewest, middle) if is_enough else (middle + 1, most)
    options.nprobe = most
    ours = milliseconds(lambda row: gallery.kneighbors(row, K), Q[::2])
    alone = milliseconds(lambda row: index._lists.search(row, K, params=options), ready[::2])
    return {
        "identities": kind,
        "build, s": building,
        "same identity": float(np.mean(ids[first[:, 0]] == ids[true[:half, 0]])),
        "recall at 10": recall(found, true),
        "kneighbors, ms": ours,
        "faiss, same recall, ms": alone,
        "ratio": ours / alone,
        "faiss, exact, ms": milliseconds(lambda row: flat.search(row, K), queries[:10]),
        "identify, ms": milliseconds(gallery.identify, Q[::10]),
    }


def main() -> None:
    large = [cached("gallery", kind, lambda k=kind: measure(k)) for kind in KINDS]
    publish("matching.md", "gallery", pd.DataFrame(large), 2)


if __name__ == "__main__":
    main()
