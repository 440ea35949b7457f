"""Several backends on one problem, in one table."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from bayesdml._findings import announce
from bayesdml._settings import as_generator, check_integer, check_number
from bayesdml._types import Features, RandomState, TableLike
from bayesdml.diagnostics.splits import Split, split_judgements, split_labels
from bayesdml.diagnostics.stopwatch import stopwatch
from bayesdml.estimators.blmnn import BLMNN
from bayesdml.estimators.settings import BLMNNSettings
from bayesdml.estimators.validation import read_training
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.reading import read_groups
from bayesdml.evidence.registry import read_evidence
from bayesdml.fitting import stages
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.base import Backend, Solver
from bayesdml.inference.chains import mixing
from bayesdml.inference.registry import backend_class, resolve_backend
from bayesdml.inspection.verdict import judge
from bayesdml.queries.distances import DistanceDistribution, Predictive
from bayesdml.storage.schema.table import Roster

Backends = Sequence[str | Backend] | Mapping[str, str | Backend]
Record = dict[str, float | str | bool]

_FIGURES = ["r_hat", "ess", "divergences", "pareto_k"]
_COLUMNS = [
    *("seconds", "accuracy", "mean_error", "width_ratio", *_FIGURES, "problems"),
    *("compile_seconds", "run_seconds", "ess_per_second", "log_loss", "model", "other_model"),
]
_BEST_REFERENCES = ("nuts", "gibbs", "svi", "laplace")
_PLOTTED_PAIRS = 20  # more do not fit in a figure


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
        Class labels.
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
        In place of y, as in `BLMNN.fit`: answers, triplets, quadruplets, similar, dissimilar and weights.

    Returns
    -------
    DataFrame
        Indexed by "backend", and with several seeds by "seed" too, with NaN where a figure does not apply.
        attrs["reference"] names the reference, and attrs["distances"] holds what `plot_comparison` draws.

        - seconds : the backend's time, the sum of compile_seconds and run_seconds
        - accuracy : the share of held-out judgements predicted, or of held-out labels that a 3-NN vote of the
          training rows' inferred labels gets
        - log_loss : of the held-out judgements, or of a held-out row being closer to a random classmate than
          to a random other row. It scores `prob_chosen` if the likelihood has it, and else `prob_closer`,
          kept within 0.001 of certainty.
        - mean_error : the median gap to the reference's mean distance, in its standard deviations
        - width_ratio : the median ratio of standard deviations to the reference's
        - r_hat, ess : the worst over the distances, for chains; for `importance`, ess is that of its weights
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
        raise ValueError(
            f"fits must be a dict, which is filled with the fitted models, or None; got {fits!r}."
        )
    share, n_pairs = check_number("test_size", test_size, 0, 1), check_integer("n_pairs", n_pairs)
    n_seeds, rng = check_integer("n_seeds", n_seeds), as_generator(random_state)
    base = BLMNN(**clone(estimator or BLMNN()).get_params(deep=False)).set_params(
        inference="map", calibrate=False
    )
    settings, seed = base._checked_settings(X if y is None else None), int(rng.integers(2**31))
    split = _split(base, settings, X, {"y": y, **evidence}, groups, share, rng)
    shared = stages.prepare(settings, split.X, split.evidence, seed, split.groups)
    pairs = split.pairs(shared.space.embed, n_pairs, rng)

    records: dict[tuple[str, int], Record] = {}
    results: dict[tuple[str, int], Fit] = {}
    for name, backend in named.items():
        for run in range(n_seeds):
            try:
                with stopwatch() as times:
                    fit = stages.finish(
                        replace(settings, inference=backend), replace(shared, seed=seed + run)
                    )
                records[name, run] = _record(fit, times, pairs) | split.score(fit)
                results[name, run] = fit
            except (ValueError, FloatingPointError, MemoryError) as error:
                records[name, run] = {"problems": str(error)}
    if fits is not None:
        fits |= {
            name: [_estimator(base, f) for (of, _), f in results.items() if of == name] for name in named
        }
    table = _tabulate(records, results, pairs, reference or _best_reference(named, results))
    return table if n_seeds > 1 else table.droplevel("seed")


def _split(
    base: BLMNN,
    settings: Settings,
    X: TableLike,
    arguments: dict[str, TableLike | None],
    groups: ArrayLike | None,
    share: float,
    rng: np.random.Generator,
) -> Split:
    rows, doubts = read_training(base, X, arguments["y"], arguments.get("answers"))
    announce(doubts)
    settings.check_shape(*rows.shape)
    evidence = read_evidence(rows.shape[0], settings.fixed_rate, base.unlabeled, **arguments)
    related = read_groups(groups, rows.shape[0])
    if isinstance(evidence, Judgements):
        return replace(split_judgements(rows, evidence, share, rng), groups=related)
    return split_labels(rows, evidence, related, share, rng)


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


def _estimator(base: BLMNN, fit: Fit) -> BLMNN:
    estimator = BLMNN()
    estimator.__dict__ = vars(base) | {"inference": fit.settings.inference}
    estimator._adopt(fit)
    estimator._enrol(Roster())
    return estimator


def _record(fit: Fit, times: dict[str, float], pairs: tuple[Features, Features]) -> Record:
    verdict = judge(fit.problem, fit.posterior, False, fit.seed)
    figures = {name: value for name, value in verdict.diagnostics.items() if name in _FIGURES}
    if (chains := fit.posterior.chains()) is not None and chains.packed.shape[1] >= 4:
        a = Predictive(fit).uncertain_part(_differences(fit, pairs))
        if len(a := a[a.any(axis=1)]):  # a repeated row is always at distance 0
            values = chains.deviations(a).T.reshape(*chains.packed.shape[:2], -1)
            figures["r_hat"], figures["ess"] = mixing(values)
    figures["ess_per_second"] = figures.get("ess", np.nan) / times["run_seconds"]
    return {**figures, **times, "model": str(fit.problem.model), "problems": " ".join(verdict.problems)}


def _differences(fit: Fit, pairs: tuple[Features, Features]) -> np.ndarray:
    return np.concatenate([block for _, block in fit.space.differences(*pairs)])


def _best_reference(named: dict[str, Solver], results: dict[tuple[str, int], Fit]) -> str | None:
    uncertain = [name for (name, run), fit in results.items() if run == 0 and fit.posterior.has_spread]
    # A backend that "auto" gave the hinge is no yardstick for those that ran the user's model.
    general = [name for name in uncertain if not results[name, 0].problem.model.is_conjugate] or uncertain
    best = [name for kind in _BEST_REFERENCES for name in general if type(named[name]) is backend_class(kind)]
    return next(iter(best + general), None)


def _tabulate(
    records: dict[tuple[str, int], Record],
    results: dict[tuple[str, int], Fit],
    pairs: tuple[Features, Features],
    reference: str | None,
) -> pd.DataFrame:
    yardstick, truth = results.get((reference or "", 0)), None
    if yardstick is not None and yardstick.posterior.has_spread:
        truth = DistanceDistribution(Predictive(yardstick), *pairs)
    if reference is not None and (truth is None or not truth.std.any()):
        advice = "As the reference it gave no spread, so mean_error and width_ratio are empty; name another."
        truth, records[reference, 0]["problems"] = (
            None,
            f"{records[reference, 0]['problems']} {advice}".strip(),
        )
    plotted: dict[str, list[list[float]]] = {}
    for (name, run), fit in results.items():
        record, predictive = records[name, run], Predictive(fit)
        mean = lower = upper = predictive.centre(_differences(fit, pairs))
        std: np.ndarray = np.full(len(mean), np.nan)
        if fit.posterior.has_spread:
            distances = DistanceDistribution(predictive, *pairs)
            std, (lower, upper) = distances.std, distances.interval(0.9)
        # Lists, because pandas compares and serialises attrs.
        plotted.setdefault(name, np.array([mean, lower, upper])[:, :_PLOTTED_PAIRS].tolist())
        if yardstick is not None:
            same_mean = np.array_equal(fit.problem.prior_mean, yardstick.problem.prior_mean)
            record["other_model"] = not same_mean or record["model"] != str(yardstick.problem.model)
        if truth is not None:
            spread = truth.std > 0
            record["mean_error"] = np.median(np.abs(mean - truth.mean)[spread] / truth.std[spread])
            record["width_ratio"] = np.median(std[spread] / truth.std[spread])
    index = pd.MultiIndex.from_tuples(list(records), names=["backend", "seed"])
    table = pd.DataFrame(list(records.values()), index, _COLUMNS)
    table.attrs.update(reference=reference, distances=plotted)
    return table
