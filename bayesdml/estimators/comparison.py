"""`compare_inference`: it checks its input as an estimator does, and hands back fitted ones."""

from collections.abc import Mapping, Sequence, Sized

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from bayesdml._checks import as_generator, check_integer, check_number
from bayesdml._types import RandomState, TableLike
from bayesdml.diagnostics.compare import compare_backends, split_evidence
from bayesdml.estimators.blmnn import BLMNN
from bayesdml.estimators.learning import BLMNNSettings
from bayesdml.evidence.reading import read_groups
from bayesdml.fitting.result import Fit
from bayesdml.inference.base import Backend, Solver
from bayesdml.inference.registry import resolve_backend

Backends = Sequence[str | Backend] | Mapping[str, str | Backend]


def compare_inference(
    X: TableLike,
    y: ArrayLike | None = None,
    backends: Backends = ("paper", "laplace", "cavi", "svi", "nuts"),
    *,
    estimator: BLMNNSettings | None = None,
    reference: str | None = None,
    test_size: float = 0.25,
    n_pairs: int = 200,
    random_state: RandomState = 0,
    n_seeds: int = 1,
    fits: dict[str, list[BLMNN]] | None = None,
    groups: ArrayLike | None = None,
    **evidence: TableLike,
) -> pd.DataFrame:
    """Run backends on the same rows, evidence and model, and compare their own, uncalibrated posteriors.

    Parameters
    ----------
    X : (n, n_features)
    y : (n,) or None
        Class labels, or a continuous target.
    backends : list or dict
        Anything that `BLMNN(inference=...)` takes, or a dict from row names to such things.
    estimator : BLMNN or None
        Its settings shape the problem, prior and likelihood included. Its inference, calibrate and
        random_state are not used.
    reference : str or None
        The row that the others are measured against. By default it is the first of nuts, gibbs, svi and
        laplace that ran, or else the first row with a posterior.
    test_size : float
        The share of each class, or of the judgements, that is held out.
    n_pairs : int
        Distances compared, from held-out rows to their nearest and to random training rows in turn.
    random_state : int, generator or None
    n_seeds : int
        Runs of each backend on the one problem. With several, the table has a row for each backend and seed.
    fits : dict or None
        Pass an empty dict to keep the fits: each backend's name gets a list of its fitted `BLMNN`s.
    groups : (n,) or None
        As in `BLMNN.fit`. With labels, whole groups are held out.
    **evidence
        In place of y, as in `BLMNN.fit`: answers, or judgements of any kind with their weights and people.

    Returns
    -------
    DataFrame
        Indexed by "backend", and with several seeds by "seed" too, with NaN where a figure does not apply.
        attrs["reference"] names the reference, and attrs["distances"] holds what `plot_comparison` draws.

        - seconds : the backend's time, the sum of compile_seconds and run_seconds
        - accuracy : the share of held-out judgements predicted, or of held-out labels that a 3-NN vote of the
          training rows' inferred labels gets. On a continuous target it is the R2 of five neighbours' mean,
          and log_loss that of a normal forecast around it, both on the targets' normal scores.
        - log_loss : of the held-out labels, under a vote of ten neighbours, averaged over the backend's
          draws. Of judgements, it is minus `score` under a likelihood of answers, and else scores
          `prob_closer`, kept within 0.001 of certainty.
        - log_loss_se : the standard error of its paired difference to the best row, and there of its own
        - mean_error : the median gap to the reference's mean distance, in its standard deviations
        - width_ratio : the median ratio of standard deviations to the reference's
        - r_hat, ess : the worst of what chains were judged by and of these distances;
          for `importance`, ess is that of its weights
        - ess_per_second : ess over run_seconds
        - divergences, pareto_k : as in `BLMNN.diagnose`
        - model, other_model : the prior and likelihood, and whether they or the prior's mean differ from the
          reference's, so that a gap is not the backend's error. `paper` has its own prior mean, and "auto"
          gives it, `cavi` and `gibbs` the hinge on judgements too.
        - problems : why not to trust the run, such as a Pareto k above 0.7, or why the backend refused or
          failed; "" if nothing

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> compare_inference(X, y, ["paper", "laplace"])["other_model"].tolist()
    [True, False]
    """
    named = _named(backends)
    if reference is not None and reference not in named:
        raise ValueError(f"reference must be the name of a row, one of {list(named)}; got {reference!r}.")
    if not isinstance(estimator, BLMNNSettings | None):
        raise ValueError(f"estimator must be a BLMNN with the settings to use, or None; got {estimator!r}.")
    if not isinstance(fits, dict | None):
        raise ValueError(f"fits must be a dict, to be filled with the fitted models, or None; got {fits!r}.")
    share, n_pairs = check_number("test_size", test_size, 0, 1), check_integer("n_pairs", n_pairs)
    n_seeds, rng = check_integer("n_seeds", n_seeds), as_generator(random_state)
    given = clone(estimator or BLMNN()).get_params(deep=False)
    base = BLMNN(**given | {"inference": "map", "calibrate": False})
    settings, seed = base._checked_settings(), int(rng.integers(2**31))
    rows, known = base._read(X, y=y, **evidence)
    related = known.units() if groups is None and y is not None else read_groups(groups, rows.shape[0])
    split, seeds = split_evidence(rows, known, related, share, rng), range(seed, seed + n_seeds)
    table, results = compare_backends(settings, split, named, reference, n_pairs, seeds, rng)
    if fits is not None:
        for name, backend in named.items():
            fits[name] = [_estimator(base, backend, fit) for (of, _), fit in results.items() if of == name]
    return table if n_seeds > 1 else table.droplevel("seed")


def _named(backends: Backends) -> dict[str, Solver]:
    if isinstance(backends, str) or not isinstance(backends, Sized) or not len(backends):
        raise ValueError(f"backends must be a list such as ['laplace', 'nuts'], or a dict; got {backends!r}.")
    if isinstance(backends, Mapping):
        named = {name: resolve_backend(backend) for name, backend in backends.items()}
    else:
        named = {_name(backend): resolve_backend(backend) for backend in backends}
    if len(named) < len(backends):
        raise ValueError(
            f"Two backends have the same name among {list(named)}. Drop the repeat, or name them in a dict."
        )
    return named


def _name(backend: str | Backend) -> str:
    if isinstance(backend, str):
        return backend
    if isinstance(backend, BaseEstimator):
        return " ".join(repr(backend).split())
    return getattr(backend, "__name__", type(backend).__name__)


def _estimator(base: BLMNN, backend: Solver, fit: Fit) -> BLMNN:
    estimator = base._snapshot()
    estimator.inference = backend
    estimator._adopt(fit)
    return estimator
