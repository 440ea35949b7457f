"""The constructor that BLMNN and BLMNNClassifier share, and the way from `fit`'s arguments to a `Fit`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._checks import as_generator, check_choice, check_flag, is_auto
from bayesdml._findings import Finding, announce
from bayesdml._types import Features, RandomState, TableLike
from bayesdml.diagnostics.verdict import check_answers
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.validation import read_training, target_setting
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.reading import read_groups
from bayesdml.evidence.registry import TARGETS, by_position, read_evidence
from bayesdml.features.columns import EncodedRows
from bayesdml.fitting.advice import lost_spread
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import LikelihoodSetting, PriorSetting, Settings
from bayesdml.fitting.stages import fit_together
from bayesdml.inference.base import Backend
from bayesdml.numerics import index


class BLMNNSettings(Estimator):
    def __init__(
        self,
        inference: str | Backend = "laplace",
        *,
        label_noise: str | float | None = "auto",
        calibrate: bool = True,
        n_components: int | None = None,
        max_dims: int | str | None = "auto",
        column_scaling: str = "auto",
        n_targets: int = 10,
        n_impostors: int = 10,
        drop_satisfied: bool = False,
        triplet_weight: str | float = "auto",
        prior_mean: str | float | np.ndarray = "auto",
        prior_variance: float | str = "auto",
        unlabeled: object = "auto",
        warm_start: bool = False,
        progress: bool = True,
        random_state: RandomState = 0,
        kernel: str | None = "auto",
        column_types: Mapping[str, str] | None = None,
        prior: PriorSetting = "auto",
        likelihood: LikelihoodSetting = "auto",
        target: str = "auto",
    ) -> None:
        self.inference = inference
        self.label_noise = label_noise
        self.calibrate = calibrate
        self.n_components = n_components
        self.max_dims = max_dims
        self.column_scaling = column_scaling
        self.n_targets = n_targets
        self.n_impostors = n_impostors
        self.drop_satisfied = drop_satisfied
        self.triplet_weight = triplet_weight
        self.prior_mean = prior_mean
        self.prior_variance = prior_variance
        self.unlabeled = unlabeled
        self.warm_start = warm_start
        self.progress = progress
        self.random_state = random_state
        self.kernel = kernel
        self.column_types = column_types
        self.prior = prior
        self.likelihood = likelihood
        self.target = target

    @property
    def _target(self) -> str:
        return self.target

    def _checked_settings(self) -> Settings:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        settings.check()
        check_flag("warm_start", self.warm_start)
        check_choice("target", self.target, ("auto", *TARGETS))
        return settings

    def _read(self, X: TableLike, **arguments: Any) -> tuple[Features, Evidence]:
        """Return the checked rows and evidence, for those who fit on parts of them."""
        settings = self._checked_settings()
        arguments = by_position(X, arguments)
        table = read_training(self, X, *map(arguments.get, ("y", "answers", "similar")))
        rows = table.features
        announce(table.findings)
        evidence = read_evidence(
            rows.shape[0], settings.fixed_rate, self.unlabeled, None, self._target, **arguments
        )
        settings.resolved(rows, evidence)
        return rows, _in_table(evidence, table)


def _in_table(evidence: Evidence, table: EncodedRows) -> Evidence:
    encoder, groups = table.columns.encoder, read_groups(table.groups, table.features.shape[0])
    return evidence if encoder is None else evidence.in_table(groups, encoder.is_giveaway)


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
    start = None if before is None else estimator._result().warm_start
    with estimator._all_or_nothing():
        arguments = by_position(X, arguments)
        table = read_training(estimator, X, *map(arguments.get, ("y", "answers", "similar")))
        rows, of_columns = table.features, table.findings
        if before is not None and not (before.are_plain and estimator._columns_.are_plain):
            # A new level or word changes what the encoded columns mean.
            old, new = (np.asarray(each.encoded_names) for each in (before, estimator._columns_))
            start = start if np.array_equal(old, new) else None
        evidence = read_evidence(
            rows.shape[0],
            settings.fixed_rate,
            options.get("unlabeled", "auto"),
            None,
            target_setting(estimator),
            **arguments,
        )
        evidence = _in_table(evidence, table)
        plan = settings.resolved(rows, evidence)
        if start is not None and plan.kernel.makes_features:
            start, of_columns = None, (*of_columns, _NO_WARM_START)
        if start is not None and start.axes.shape[1] != rows.shape[1]:
            raise ValueError(
                f"warm_start needs the same features as the last fit, which had {start.axes.shape[1]}; "
                f"X has {rows.shape[1]}. Set warm_start=False."
            )
        early = [Finding("warning", index.NO_FAISS)] if index.lacks_faiss(rows.shape[0]) else []
        announce(early)  # before the slow search, which the user may rather stop
        fit = fit_together(
            plan,
            rows,
            evidence.for_classifier() if classifies else evidence,
            rng,
            start,
            read_groups(groups, rows.shape[0]),
        )
        advice = check_answers(fit)
        if is_auto(settings.max_dims) and estimator._columns_.are_plain:
            advice = lost_spread(rows, fit) + advice
        fit = replace(
            fit,
            findings=(*of_columns, *(each._replace(kind="note") for each in early), *fit.findings, *advice),
            seen=table.seen,
        )
        yield fit
        announce(fit.findings)
