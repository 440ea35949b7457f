"""The constructor that BLMNN and BLMNNClassifier share. BLMNN documents its arguments."""

from typing import Any


class BLMNNSettings:
    def __init__(
        self,
        inference: Any = "laplace",
        *,
        label_noise: str | float | None = "auto",
        calibrate: bool = True,
        n_components: int | None = None,
        max_dims: int | None = 100,
        column_scaling: str = "auto",
        n_targets: int = 10,
        n_impostors: int = 10,
        drop_satisfied: bool = False,
        triplet_weight: str | float = "auto",
        prior_mean: str | float = "auto",
        prior_variance: float = 0.1,
        unlabeled: Any = None,
        warm_start: bool = False,
        progress: bool = True,
        random_state: Any = 0,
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
