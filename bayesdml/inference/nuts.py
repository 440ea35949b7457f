"""The `nuts` backend's options. A loaded model holds them, so they import no JAX."""

from bayesdml._checks import check_choice, check_integer, check_number
from bayesdml._types import Key
from bayesdml.inference.base import Sampler, Solver, require_conjugate
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.posterior.base import Draws


class NUTS(Sampler):
    """Exact draws (num_chains, num_samples) of any model.

    Above 50 working dimensions the paper's model is whitened without a D^2 x D^2 matrix, and judged by some
    distances instead of by every entry. A draw then takes about half a second at 3,000 x 100, so ask for few.

    Parameters
    ----------
    num_chains : int
        Chains, run one after another from scattered points around the posterior's centre.
    num_warmup, num_samples : int
        The draws that each chain spends on tuning, and those that it keeps.
    model : {"integrated", "augmented"}
        "augmented" samples the paper's model with a latent scale per triplet, for up to 20,000 triplets. The
        matrix has the same posterior in both; the augmented one is slower and may diverge.
    target_accept_prob : float
        Higher values take smaller steps, which cures divergences.
    max_tree_depth : int
        A draw takes fewer than 2^max_tree_depth gradients.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(NUTS(num_chains=2), max_dims=2, calibrate=False).fit(X, y)
    >>> model.diagnose().diagnostics["r_hat"] < 1.05
    True
    """

    def __init__(
        self,
        *,
        num_chains: int = 4,
        num_warmup: int = 300,
        num_samples: int = 1000,
        model: str = "integrated",
        target_accept_prob: float = 0.8,
        max_tree_depth: int = 10,
    ) -> None:
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.model = model
        self.target_accept_prob = target_accept_prob
        self.max_tree_depth = max_tree_depth

    @property
    def is_general(self) -> bool:  # type: ignore[override]
        """Whether "auto" may choose any model. The augmented one is the paper's."""
        return self.model != "augmented"

    refit = Solver.refit_at_mode

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        super().check_settings()
        check_choice("model", self.model, ("integrated", "augmented"))
        check_number("target_accept_prob", self.target_accept_prob, 0, 1)
        check_integer("max_tree_depth", self.max_tree_depth)

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError if it cannot take this model of a (n_dims, n_dims) matrix."""
        if self.model == "augmented":
            require_conjugate("NUTS(model='augmented')", model)
        super().check_model(model, n_dims)

    def __call__(self, problem: Problem, key: Key) -> Draws:
        self.check(problem)
        from bayesdml.inference.nuts_run import Options, sample

        return sample(Options(*(getattr(self, name) for name in Options._fields)), problem, key)
