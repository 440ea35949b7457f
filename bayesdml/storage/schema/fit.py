"""How a Bayesian fit is saved."""

import numpy as np

from bayesdml._findings import Finding
from bayesdml.evidence.judgements import Study
from bayesdml.features.registry import KERNELS
from bayesdml.features.space import WorkingSpace
from bayesdml.fitting.result import Fit
from bayesdml.storage.schema.fields import (
    Array,
    Items,
    Maybe,
    OneOf,
    Plain,
    Record,
    SchemaError,
    Sizes,
    floats,
    names,
)
from bayesdml.storage.schema.inference import FIT_SETTINGS, PROBLEM, posterior
from bayesdml.storage.schema.labels import LABELS

# Each map declares its own fields.
_MAP = OneOf(
    **{
        kind.NAME: Record(
            kind, **{name: floats(*dims) if dims else Plain(float) for name, dims in kind.SHAPES.items()}
        )
        for kernel in KERNELS.values()
        for kind in kernel.MAPS
    }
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
    maps=Items(_MAP),
)

_STUDY = Record(
    Study,
    layout=Maybe(Array("iu", "_", "2")),
    people=Maybe(names("people")),
    answers=Maybe(floats("people")).at("n_answers"),
    edges=Maybe(floats("_")),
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
)
