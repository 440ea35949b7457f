"""The `svi` backend's options. A loaded model holds them, so they import no JAX."""

from bayesdml._checks import check_choice, check_dims, check_integer, check_memory, check_number, is_auto
from bayesdml._types import Key
from bayesdml.inference.base import Solver
from bayesdml.inference.paths import GUIDE_DRAWS, Guide
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.symmetric import packed_size
from bayesdml.posterior.base import Posterior

# A full-rank guide has the square of the matrix's size to learn: 9,000 numbers at 16, and 800,000 at 50.
_AUTO_FULL_RANK_DIMS, _MOST_FULL_RANK_DIMS = 16, 50


class SVI(Solver):
    """A variational posterior over (D, D) matrices, started at the posterior's centre and fitted by Adam.

    Parameters
    ----------
    guide : str or function
        "mean_field", "low_rank", "full_rank" (up to 50 working dimensions), or "auto", which is full-rank up
        to 16 and mean-field above. Your own is either a function from a model to a guide, such as a NumPyro
        autoguide class, or a guide function (rows, triplets, prior_mean, prior_variance) that samples the
        model's sites: for the paper's model, "gamma" (D (D + 1) / 2,). With your own guide, or another model,
        the posterior is kept as 2,000 draws.
    n_steps : int
        Optimiser steps, rounded up to a multiple of 50.
    learning_rate : float
        The first step size, which falls to 0. It is in posterior standard deviations, except for a guide
        function, whose parameters are its own. A large full-rank guide scales it down.
    subsample_size : "auto", int or None
        Anchors per step. None uses all, and "auto" enough for about 25,000 triplets.
    rank : int
        The rank of the low-rank guide.
    num_particles : int
        Draws per step.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(SVI(guide="mean_field", n_steps=1000), max_dims=2, calibrate=False).fit(X, y)
    >>> model.backend_posterior_.report.trace.shape
    (1000,)
    """

    def __init__(
        self,
        *,
        guide: Guide = "auto",
        n_steps: int = 3000,
        learning_rate: float = 0.02,
        subsample_size: int | str | None = "auto",
        rank: int = 10,
        num_particles: int = 1,
    ) -> None:
        self.guide = guide
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.subsample_size = subsample_size
        self.rank = rank
        self.num_particles = num_particles

    @property
    def is_general(self) -> bool:  # type: ignore[override]
        """Whether "auto" may choose any model. A guide function was written for the paper's."""
        from bayesdml.inference.svi_run import is_standardised

        return is_standardised(self.guide)

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        if callable(self.guide):
            from bayesdml.inference.svi_run import check_guide

            check_guide(self.guide)
        else:
            check_choice(
                "guide, if not a function,", self.guide, ("auto", "mean_field", "low_rank", "full_rank")
            )
        if self.subsample_size is not None and not is_auto(self.subsample_size):
            check_integer("subsample_size, if not 'auto' or None,", self.subsample_size)
        for name in ("n_steps", "rank", "num_particles"):
            check_integer(name, getattr(self, name))
        check_number("learning_rate", self.learning_rate)

    def guide_for(self, n_dims: int) -> Guide:
        if not is_auto(self.guide):
            return self.guide
        return "full_rank" if n_dims <= _AUTO_FULL_RANK_DIMS else "mean_field"

    refit = Solver.refit_at_mode

    def check_size(self, n_rows: int, n_dims: int) -> None:
        """Raise a ValueError if rows (n_rows, n_dims) are too wide for the guide."""
        guide, size = self.guide_for(n_dims), packed_size(n_dims)
        if guide == "full_rank":
            check_dims(
                "SVI(guide='full_rank')",
                n_dims,
                _MOST_FULL_RANK_DIMS,
                "SVI(guide='low_rank') or 'mean_field'",
            )
        elif guide == "low_rank":
            n_numbers = 4 * size * min(self.rank, size)  # with Adam's moments
            check_memory(
                "The low-rank guide", n_numbers, "Lower rank or max_dims, or use inference='laplace'"
            )

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError if the draws of a (n_dims, n_dims) matrix would be too many numbers."""
        if callable(self.guide) or not model.is_conjugate:
            n_numbers = GUIDE_DRAWS * model.prior.draw_size(n_dims)
            check_memory("The guide's draws", n_numbers, "Lower max_dims, or use inference='laplace'")

    def __call__(self, problem: Problem, key: Key) -> Posterior:
        self.check(problem)
        from bayesdml.inference.svi_run import Options, fit_guide

        options = Options(*(getattr(self, name) for name in Options._fields))
        return fit_guide(options._replace(guide=self.guide_for(problem.n_dims)), problem, key)
