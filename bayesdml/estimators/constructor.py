"""The constructor that BLMNN and BLMNNClassifier share. BLMNN documents its arguments."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from bayesdml._checks import check_flag
from bayesdml._findings import announce
from bayesdml._types import Features, RandomState, TableLike
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.validation import read_training
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.registry import by_position, read_evidence
from bayesdml.fitting.settings import LikelihoodSetting, PriorSetting, Settings
from bayesdml.inference.base import Backend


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
        unlabeled: object = None,
        warm_start: bool = False,
        progress: bool = True,
        random_state: RandomState = 0,
        kernel: str | None = None,
        column_types: Mapping[str, str] | None = None,
        prior: PriorSetting = "auto",
        likelihood: LikelihoodSetting = "auto",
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

    def _checked_settings(self) -> Settings:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        settings.check()
        check_flag("warm_start", self.warm_start)
        return settings

    def _read(self, X: TableLike, **arguments: Any) -> tuple[Features, Evidence]:
        """Return the checked rows and evidence, for those who fit on parts of them."""
        settings = self._checked_settings()
        table = read_training(self, X, arguments.get("y"), arguments.get("answers"))
        rows, arguments = table.features, by_position(X, arguments)
        announce(table.findings)
        evidence = read_evidence(rows.shape[0], settings.fixed_rate, self.unlabeled, **arguments)
        settings.check_input(rows, evidence)
        return rows, evidence
