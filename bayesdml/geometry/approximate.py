"""Approximate neighbour search with faiss, for sets too large for the exact one."""

import math
import warnings
from importlib.util import find_spec

import jax
import numpy as np

from bayesdml.geometry.blocks import blocks

EXACT_LIMIT = 100_000
_PROBES = 12
_CANDIDATES = 64


def applies(n_rows: int) -> bool:
    """faiss serves one CPU. An accelerator, or several devices, keep the exact search."""
    if n_rows <= EXACT_LIMIT or jax.device_count() > 1 or jax.default_backend() != "cpu":
        return False
    if find_spec("faiss") is None:
        warnings.warn(
            f"The exact neighbour search is slow above {EXACT_LIMIT:,} rows. Install faiss-cpu "
            "(the package's `large` extra) to use an index.",
            stacklevel=2,
        )
        return False
    return True


def nearest_of_other_class(rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Keep each row's k nearest candidates of another label. A row deep inside its class gets fewer."""
    import faiss

    rows = np.ascontiguousarray(rows, dtype=np.float32)
    n_lists = max(1, round(2 * math.sqrt(len(rows))))
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(rows.shape[1]), rows.shape[1], n_lists)
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 64
    index.nprobe = _PROBES
    index.train(rows)
    index.add(rows)
    # Queries from one list probe the same lists, which then stay in the cache.
    order = np.argsort(index.quantizer.assign(rows, 1)[:, 0], kind="stable")
    n_candidates = max(_CANDIDATES, 2 * k)
    found = np.empty((len(rows), k), dtype=np.int32)
    for block in blocks(len(rows), n_candidates):
        queries = order[block]
        candidates = index.search(rows[queries], n_candidates)[1]
        candidates[labels[candidates] == labels[queries, None]] = -1
        first = np.argsort(candidates < 0, axis=1, kind="stable")[:, :k]
        found[queries] = np.take_along_axis(candidates, first, axis=1)
    return found
