"""From the arguments of an estimator's `fit` to a `Fit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._checks import as_generator, is_auto
from bayesdml._findings import Finding, announce
from bayesdml._types import TableLike
from bayesdml.diagnostics.answers import check_answers
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.validation import read_training
from bayesdml.evidence.labels import Labels
from bayesdml.evidence.reading import read_groups
from bayesdml.evidence.registry import by_position, read_evidence
from bayesdml.fitting.advice import columns_to_log, lost_spread
from bayesdml.fitting.processes import fit_together
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.numerics import index

_NO_WARM_START = Finding(
    "warning", "warm_start has no effect with kernel='rbf', whose features are new in each fit; leave it out."
)


@contextmanager
def learning(
    estimator: Estimator,
    settings: Settings,
    X: TableLike,
    *,
    groups: ArrayLike | None,
    classifies: bool = False,
    **arguments: ArrayLike | None,
) -> Iterator[Fit]:
    """Yield the fit for the estimator to adopt, then warn. If anything fails, the last fit is put back."""
    options = vars(estimator)
    rng = as_generator(options["random_state"])
    before = options.get("_columns_") if options.get("warm_start") else None
    start = None if before is None else estimator._result().head_start
    with estimator._all_or_nothing():
        table = read_training(estimator, X, arguments.get("y"), arguments.get("answers"))
        rows, of_columns = table.features, table.findings
        if before is not None and not (before.are_plain and estimator._columns_.are_plain):
            # A new level or word changes what the encoded columns mean.
            old, new = (np.asarray(each.encoded_names) for each in (before, estimator._columns_))
            start = start if np.array_equal(old, new) else None
        arguments = by_position(X, arguments)
        evidence = read_evidence(rows.shape[0], settings.fixed_rate, options.get("unlabeled"), **arguments)
        settings = settings.for_input(rows, evidence)
        settings.check_input(rows, evidence)
        if start is not None and settings.feature_kernel.makes_features:
            start, of_columns = None, (*of_columns, _NO_WARM_START)
        if start is not None and start.axes.shape[1] != rows.shape[1]:
            raise ValueError(
                f"warm_start needs the same features as the last fit, which had {start.axes.shape[1]}; "
                f"X has {rows.shape[1]}. Set warm_start=False."
            )
        early = [Finding("warning", index.NO_FAISS)] * index.lacks_faiss(rows.shape[0])
        announce(early)  # before the slow search, which the user may rather stop
        fit = fit_together(
            settings,
            rows,
            replace(evidence, needs_predictor=True)
            if classifies and isinstance(evidence, Labels)
            else evidence,
            rng,
            start,
            read_groups(groups, rows.shape[0]),
        )
        advice = columns_to_log(rows, fit, estimator._columns_.encoded_names)
        if is_auto(settings.max_dims) and estimator._columns_.are_plain:
            advice += lost_spread(rows, fit)
        advice += check_answers(fit)
        fit = replace(
            fit,
            findings=(*of_columns, *(each._replace(kind="note") for each in early), *fit.findings, *advice),
            seen=table.seen,
        )
        yield fit
        announce(fit.findings)
