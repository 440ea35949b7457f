"""Around a fit that several processes may share."""

import pickle
import zlib

import numpy as np

from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.fitting import stages
from bayesdml.fitting.plan import HeadStart, Plan
from bayesdml.fitting.result import Fit
from bayesdml.numerics import devices, peers


def fit_together(
    settings: Plan,
    X: Features,
    evidence: Evidence,
    rng: np.random.Generator,
    start: HeadStart | None,
    groups: np.ndarray | None = None,
) -> Fit:
    """Run the stages with one seed in every process, after checking that all hold the same input."""
    with devices.with_peers(True), peers.naming_lost_peers():
        seed = peers.agreed_seed(rng)
        peers.check_processes_agree(lambda: _fingerprint(settings, X, (evidence, groups)))
        return stages.fit(settings, X, evidence, seed, start, groups)


def _fingerprint(settings: Plan, X: Features, evidence: object) -> int:
    plain = {
        name: value
        for name, value in vars(settings).items()
        if isinstance(value, str | int | float | None) and name != "progress"
    }
    checksum = zlib.crc32(repr((X.shape, plain)).encode() + pickle.dumps(evidence))
    for array in (X,) if isinstance(X, np.ndarray) else (X.data, X.indices, X.indptr):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
