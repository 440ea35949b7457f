"""The `cavi` backend: the batch variational inference of Appendix B of Wang and Tan (2018)."""

import numpy as np
from scipy.linalg import solve_triangular

from bayesdml._checks import check_choice, check_dims, check_integer, check_number
from bayesdml._findings import progress_bar
from bayesdml._types import Key
from bayesdml.inference.base import Solver, path_of, require_conjugate
from bayesdml.inference.conjugate import Conjugate
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.symmetric import pack, unpack
from bayesdml.posterior.base import Report
from bayesdml.posterior.gaussian import DenseGaussian

_MOST_DIMS = 50  # a sweep then factorises a matrix of side 1,275


class CAVI(Solver):
    """A full-covariance Gaussian over (D, D) matrices, by coordinate ascent on the augmented model.

    It takes the matrix and the latent scales to be independent, so its spread is too narrow. A sweep costs
    O(N (k + m) D^4 + D^6), and it takes up to 50 working dimensions.

    Parameters
    ----------
    scale_update : {"exact", "paper"}
        "exact" uses E[1 / lambda] = 1 / sqrt(E[u^2]), with which the ELBO never falls. "paper" uses
        1 / (1 + |E[u]|), Eq. 37, whose fixed point is far from the posterior.
    max_iter : int
        The most sweeps.
    tol : float
        Stop when a sweep changes the fit by less than this many nats per parameter.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(CAVI(), max_dims=2, calibrate=False).fit(X, y)
    >>> model.backend_posterior_.report.trace_name
    'ELBO'
    """

    def __init__(self, *, scale_update: str = "exact", max_iter: int = 1000, tol: float = 1e-5) -> None:
        self.scale_update = scale_update
        self.max_iter = max_iter
        self.tol = tol

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        check_choice("scale_update", self.scale_update, ("exact", "paper"))
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError unless the model is the paper's."""
        require_conjugate("inference='cavi'", model)

    def check_size(self, n_rows: int, n_dims: int) -> None:
        """Raise a ValueError if rows (n_rows, n_dims) are too wide."""
        check_dims("inference='cavi'", n_dims, _MOST_DIMS)

    def __call__(self, problem: Problem, key: Key) -> DenseGaussian:
        self.check(problem)
        is_exact, max_iter, tol = self.scale_update == "exact", self.max_iter, self.tol
        model = Conjugate(problem, "cavi")
        mean, factor = path_of(problem.model).gaussian_at_mode(problem)
        curvatures, elbo = _update_scales(problem, model, mean, factor, is_exact)
        trace, converged = [elbo], False
        with progress_bar("CAVI", None, problem.progress) as bar:
            while not converged and len(trace) <= max_iter:
                previous, (mean, root) = mean, model.gaussian(curvatures)
                factor = solve_triangular(root, np.eye(len(root)))
                curvatures, elbo = _update_scales(problem, model, mean, factor, is_exact)
                # Under Eq. 37 the ELBO can turn, so a small change in it alone would prove nothing.
                change = max(abs(elbo - trace[-1]), np.sum((root @ (mean - previous)) ** 2) / 2)
                converged = change < tol * len(mean)
                trace.append(elbo)
                bar.update()
        message = (
            f"CAVI did not converge in {max_iter} sweeps. Raise max_iter, as in "
            f"inference=CAVI(max_iter={10 * max(max_iter, 100)}), or use inference='svi'."
        )
        report = Report(
            n_iter=len(trace) - 1,
            trace=np.array(trace),
            trace_name="ELBO",
            diagnostics={"elbo": elbo},
            problems=() if converged else (message,),
        )
        return DenseGaussian(unpack(mean), factor, report=report)

    def refit(self, problem: Problem, key: Key) -> np.ndarray:
        """Return a matrix (D, D) for calibration: the mode, unless Eq. 37 leads away from it."""
        return problem.mode.mean if self.scale_update == "exact" else self(problem, key).mean


def _update_scales(
    problem: Problem, model: Conjugate, mean: np.ndarray, factor: np.ndarray, is_exact: bool
) -> tuple[list[np.ndarray], float]:
    """Return w^2 / lambda for each group, and the ELBO of this Gaussian with the best q(lambda).

    With that q(lambda), a triplet contributes -w (E[u] + sqrt(E[u^2])). `factor` is triangular.
    """
    spread = np.sum((mean - pack(problem.prior_mean)) ** 2) + np.sum(factor**2)
    log_ratio = np.log(np.diag(factor) ** 2 / problem.prior_variance).sum()
    elbo = (log_ratio + len(mean) - spread / problem.prior_variance) / 2
    curvatures = []
    for group in model.groups:
        w, u = group.weights, group.margins(mean)
        size = np.sqrt(u**2 + group.margin_variances(factor))
        elbo -= (w * (u + size)).sum()
        curvatures.append(w / size if is_exact else w**2 / (1 + np.abs(w * u)))
    return curvatures, float(elbo)
