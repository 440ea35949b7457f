"""How the posterior over classes is saved."""

from bayesdml.features.scaling import FullWidth
from bayesdml.labels.confusions import Annotators, Confusion
from bayesdml.labels.ensemble import ClassPredictor
from bayesdml.labels.forest import Forest
from bayesdml.labels.learners import ClassGaussians
from bayesdml.labels.result import LabelFit, Verdicts
from bayesdml.labels.ridge import KernelRidge
from bayesdml.storage.schema.fields import Maybe, Plain, Record, floats, names, positions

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

_KERNEL = Record(
    KernelRidge,
    landmarks=floats("landmarks", "label dims"),
    gamma=Plain(float),
    coefficients=floats("landmarks", "modelled"),
    intercept=floats("modelled"),
    full_width=Maybe(
        Record(FullWidth, centre=floats("features"), weights=floats("features"), variance=Plain(float))
    ),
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
