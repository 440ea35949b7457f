"""How a Bayesian fit is saved: its settings, problem, posterior and labels."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdml._findings import Finding
from bayesdml.evidence.base import Study
from bayesdml.evidence.registry import JUDGEMENTS
from bayesdml.features.kernels import KERNELS
from bayesdml.features.scaling import FullWidth
from bayesdml.features.space import WorkingSpace
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.problem import Problem
from bayesdml.inference.registry import BACKENDS
from bayesdml.labels.forest import Forest
from bayesdml.labels.learners import ClassGaussians, KernelRidge
from bayesdml.labels.noise import Annotators, Confusion
from bayesdml.labels.result import LabelFit, Verdicts
from bayesdml.labels.stacking import ClassPredictor
from bayesdml.models.base import Likelihood, Prior
from bayesdml.models.likelihoods import KernelRegression
from bayesdml.models.model import PAPER_MODEL, Model
from bayesdml.models.priors import NearMean
from bayesdml.models.registry import LIKELIHOODS, PRIORS, UserLikelihood, UserPrior
from bayesdml.numerics.comparisons import Outcomes, Pools, Trials, Triplets
from bayesdml.posterior.base import ChainEnds, Draws, FactorDraws, PointEstimate, Posterior, Report
from bayesdml.posterior.gaussian import DenseGaussian, DowndatedPrior, StructuredGaussian
from bayesdml.storage.old_formats import FIRST_SETTINGS
from bayesdml.storage.schema.fields import (
    Array,
    Field,
    Items,
    Maybe,
    Named,
    OneOf,
    Plain,
    Record,
    SchemaError,
    Sizes,
    floats,
    names,
    positions,
)

_OF_JUDGEMENTS = {kind.likelihood.__name__.lower(): kind.likelihood for kind in JUDGEMENTS.values()}
# The options objects that a setting may hold, by the name that selects them.
_SEAMS: dict[str, Any] = {
    "backend": BACKENDS,
    "prior": PRIORS | {"near_mean": NearMean, "function": UserPrior},
    "likelihood": _OF_JUDGEMENTS | LIKELIHOODS | {"regression": KernelRegression, "function": UserLikelihood},
}
_OPTIONS = {f"{seam} {name}": kind for seam, kinds in _SEAMS.items() for name, kind in kinds.items()}
_OPTION_NAMES = {kind: name for name, kind in _OPTIONS.items()}


class Setting(Field):
    """A constructor's argument. An options object is saved as its registered name and its own arguments."""

    def dump(self, value: Any) -> object:
        if isinstance(value, pd.DataFrame):  # a prior mean, such as the inverse of X.cov()
            return value.to_numpy()
        if name := _OPTION_NAMES.get(type(value)):
            return {"options": name, "values": SETTINGS.dump(value.get_params(deep=False))}
        return value

    def build(self, node: Any, sizes: Sizes) -> Any:
        if not isinstance(node, dict) or node.keys() != {"options", "values"}:
            return node
        if node["options"] not in _OPTIONS:
            raise SchemaError(f"names the unknown {node['options']}")
        return _OPTIONS[node["options"]](**SETTINGS.build(node["values"], sizes))


SETTINGS = Named(Setting())

# As they were at the time of the fit, under the names of BLMNN's arguments.
FIT_SETTINGS = Record(
    Settings,
    **dict.fromkeys(FIRST_SETTINGS, Setting()),
    kernel=Setting().otherwise(None),
    prior=Setting().otherwise("auto"),
    likelihood=Setting().otherwise("auto"),
)


def _model(prior: Any, columns: np.ndarray | None, likelihood: Any, **layout: Any) -> Model:
    """A user's own subclass comes out of a model file as the placeholder of a function."""
    prior = prior if isinstance(prior, Prior) else UserPrior(prior)
    if columns is not None:
        prior.columns = columns
    likelihood = likelihood if isinstance(likelihood, Likelihood) else UserLikelihood(likelihood)
    return Model(prior, likelihood, **layout)


_MODEL = Record(
    _model,
    prior=Setting(),
    columns=Maybe(floats("_", "dims")),
    likelihood=Setting(),
    on_pairs=Plain(bool),
    angular=Plain(bool).at("is_angular").otherwise(False),
    people=Plain(int, "people").at("n_people").otherwise(0),
)

_TRIPLETS = Record(
    Triplets,
    anchors=positions("anchors", below="compared rows"),
    closer=positions("anchors", "targets", below="compared rows").at("targets"),
    farther=positions("anchors", "impostors", below="compared rows").at("impostors"),
    weights=floats("anchors", "targets", "impostors"),
)

_TRIALS = Record(
    Trials,
    pairs=positions("trials", "options", "2", below="compared rows", least=-1),
    answers=floats("trials", "_"),
    weights=floats("trials"),
    covariates=Named(Array("biuf", "trials")),
)

_POOLS = Record(
    Pools,
    anchors=positions("pools", "anchors", below="compared rows"),
    options=positions("pools", "options", below="compared rows"),
    roles=Array("i", "pools", "anchors", "options"),
    weights=floats("pools", "anchors"),
)

_OUTCOMES = Record(
    Outcomes,
    anchors=positions("pools", "anchors", below="compared rows"),
    units=Array("i", "pools", "anchors"),
    values=floats("pools", "anchors"),
    weights=floats("pools", "anchors"),
)

PROBLEM = Record(
    Problem,
    rows=floats("compared rows", "dims"),
    comparisons=OneOf(triplets=_TRIPLETS, trials=_TRIALS, pools=_POOLS, outcomes=_OUTCOMES).at("triplets"),
    prior_mean=floats("dims", "dims"),
    prior_variance=Plain(float),
    start=Maybe(floats("dims", "dims")),
    progress=Plain(bool),
    model=_MODEL.otherwise(_MODEL.dump(PAPER_MODEL)),
)

_REPORT = Record(
    Report,
    steps=Plain(int).at("n_iter"),
    trace=Array("biuf", "_"),
    trace_name=Plain(str),
    figures=Named(Plain(float)).at("diagnostics"),
    sample_stats=Named(Field()),
    problems=Items(Plain(str)),
    chain_ends=Maybe(Record(ChainEnds, vectors=floats("_", "latent"), steps=floats("latent"))).at("_ends"),
)


def posterior(side: str) -> OneOf:
    """Return the field for a distribution over matrices with this named side."""
    matrix, packed, each_draw = floats(side, side), f"packed {side}", floats("chains", "draws")
    sites = Maybe(Named(Field()))
    of_draws = {"weights": Maybe(each_draw), "report": _REPORT, "hyperparameters": sites}
    return OneOf(
        Posterior,
        point=Record(PointEstimate, mean=matrix, report=_REPORT, hyperparameters=sites),
        gaussian=Record(
            DenseGaussian,
            mean=matrix,
            factor=floats(packed, "_"),
            scale=Maybe(floats(packed)),
            report=_REPORT,
        ),
        entrywise=Record(
            StructuredGaussian,
            mean=matrix,
            entry_variance=matrix,
            diagonal_factor=floats(side, "_"),
            shift=Maybe(matrix),
            basis=Maybe(matrix),
            hyperparameters=sites,
            report=_REPORT,
        ),
        draws=Record(Draws, packed=floats("chains", "draws", packed), **of_draws),
        factors=Record(
            FactorDraws, factors=floats("chains", "draws", "_", side), isotropy=each_draw, **of_draws
        ),
        downdated=Record(
            DowndatedPrior,
            mean=matrix,
            prior_variance=Plain(float),
            rows=floats("visited rows", side),
            triplets=positions("terms", "3", below="visited rows").at("indices"),
            mass=floats("terms"),
            inverse_b=floats("terms"),
            report=_REPORT,
        ),
    )


_CONFUSION = Record(
    Confusion,
    counts=floats("classes", "classes"),
    shares=floats("classes"),
    rate=Plain(float),
    fixed=Plain(bool).at("is_fixed"),
    strength=Plain(float),
    rate_strength=Maybe(Plain(float)),
)

_ANNOTATORS = Record(
    Annotators,
    names=names("annotators"),
    answers=floats("annotators").at("n_answers"),
    accuracy=floats("annotators"),
    interval=floats("2", "annotators"),
    counts=floats("annotators", "_"),
    strength=Plain(float),
    own_strengths=Maybe(floats("annotators")),
)

_VERDICTS = Record(
    Verdicts,
    inferred=positions("rows", below="classes"),
    wrong=floats("rows").at("mislabel_proba"),
    proba=Maybe(floats("rows", "classes")),
    first_copy=Maybe(positions("rows", below="rows")),
)

_GAUSSIANS = Record(
    ClassGaussians,
    whitening=floats("label dims", "label dims"),
    means=floats("modelled", "label dims"),
    counts=floats("modelled"),
)

_FULL_WIDTH = Record(FullWidth, centre=floats("features"), weights=floats("features"), variance=Plain(float))
_KERNEL = Record(
    KernelRidge,
    landmarks=floats("landmarks", "label dims"),
    gamma=Plain(float),
    coefficients=floats("landmarks", "modelled"),
    intercept=floats("modelled"),
    full_width=Maybe(_FULL_WIDTH),
    wide_landmarks=Maybe(floats("landmarks", "features")),
)

_FOREST = Record(
    Forest,
    columns=positions("nodes", below="features"),
    thresholds=floats("nodes"),
    children=positions("nodes", "2", below="nodes"),
    values=floats("nodes", "modelled"),
    roots=positions("_", below="nodes"),
)

_PREDICTOR = Record(
    ClassPredictor,
    beliefs=floats("rows", "modelled"),
    gaussians=_GAUSSIANS,
    kernel=Maybe(_KERNEL),
    forest=Maybe(_FOREST),
    weights=floats("_"),
    offset=Maybe(floats("modelled")),
    floor=Plain(float).otherwise(1.0),
)

LABELS = Record(
    LabelFit,
    classes=names("classes"),
    modelled=Maybe(positions("modelled", below="classes")),
    noise_rate=Plain(float),
    noise_interval=Maybe(floats("2")),
    confusion=Maybe(_CONFUSION),
    annotators=Maybe(_ANNOTATORS),
    verdicts=Maybe(_VERDICTS),
    predictor=Maybe(_PREDICTOR),
)


def _map(kind: Any) -> Record:
    """Each map declares its own fields."""
    return Record(
        kind, **{name: floats(*dims) if dims else Plain(float) for name, dims in kind.SHAPES.items()}
    )


class _Space(Record):
    def build(self, node: object, sizes: Sizes) -> WorkingSpace:
        space = super().build(node, sizes)
        try:
            space.embed(np.zeros((1, sizes["features"])))
        except ValueError:
            raise SchemaError("has maps that do not fit the columns, or one another") from None
        return space


_SPACE = _Space(
    WorkingSpace,
    centre=floats("encoded"),
    axes=floats("axes", "encoded").at("projection"),
    dims=Plain(int, "dims").at("n_dims"),
    maps=Items(OneOf(**{kind.NAME: _map(kind) for kernel in KERNELS.values() for kind in kernel.MAPS})),
)

_STUDY = Record(
    Study,
    layout=Maybe(Array("iu", "_", "2")),
    people=Maybe(names("people")),
    answers=Maybe(floats("people")).at("n_answers"),
    edges=Maybe(floats("_")),
    scale=Maybe(Items(Plain(str))),
)

FIT = Record(
    Fit,
    settings=FIT_SETTINGS,
    feature_map=OneOf(linear=_SPACE).at("space"),
    rows=Maybe(floats("rows", "axes")),
    problem=PROBLEM,
    posterior=posterior("dims"),
    root=floats("components", "dims").at("factor"),
    kept=Maybe(floats("dims", "dims")),
    calibrated=Maybe(posterior("axes")),
    labels=Maybe(LABELS),
    findings=Items(Record(Finding, level=Plain(str).at("kind"), message=Plain(str))),
    seed=Plain(int),
    groups=Maybe(floats("rows")),
    seen=Maybe(Array("b", "rows", "columns")),
    judged_pairs=Maybe(Array("iu", "_", "3", below="rows")),
    study=Maybe(_STUDY),
    centred=Plain(bool).at("is_centred").otherwise(False),
    variances=Maybe(floats("axes")).at("kept_variances"),
    relevance=Maybe(floats("3", "columns")).at("kept_relevance"),
)
