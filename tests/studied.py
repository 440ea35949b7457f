"""A small study of three people, whose posterior is two known draws."""

from functools import cache

import numpy as np
from judged import X
from scipy.special import expit, logit, softmax

from bayesdml import BLMNN
from bayesdml.models import LowRank
from bayesdml.posterior.base import FactorDraws

_rng = np.random.default_rng(0)
ASKED, NAMES = _rng.random((24, len(X))).argsort()[:, :5], np.array(["p1", "p2", "p3"])
WHO = np.arange(24) % 3
KINDS = {
    "triplets": {"triplets": ASKED[:, :3]},
    "odd_one_out": {"odd_one_out": ASKED[:, :3]},
    "rankings": {"rankings": ASKED, "n_ranked": 2},
    "ratings": {"pairs": ASKED[:, :2], "ratings": 10 * (np.arange(24) % 4)},
}
SITES = {
    "lapse_rate": np.array([[0.05, 0.3]]),
    "threshold": np.array([[2.0, 4.0]]),
    "gaps": _rng.uniform(0.5, 2, (1, 2, 2)),
    "person_weights": _rng.lognormal(size=(1, 2, 3, 2)),
    **{f"person_{trait}": _rng.lognormal(size=(1, 2, 3)) for trait in ("lapse", "threshold", "stretch")},
    **{f"{trait}_spread": np.full((1, 2), 0.7) for trait in ("weights", "lapse", "threshold", "stretch")},
}
DRAWS = FactorDraws(
    hyperparameters=SITES,
    factors=0.3 * _rng.normal(size=(1, 2, 2, 3)),
    isotropy=np.array([[0.1, 0.02]]),
)


@cache
def given_draws(kind):
    """Return a model whose posterior is two known draws."""
    return BLMNN(lambda problem, key: DRAWS, prior=LowRank(2)).fit(X, people=NAMES[WHO], **KINDS[kind])


def literal(kind, rows, factor, isotropy, sites):
    """Return each answer's probability, written out as the model cards have it."""
    chances = []
    for trial, (items, p) in enumerate(zip(ASKED, WHO, strict=True)):

        def d(i, j, items=items, p=p):
            a = rows[items[i]] - rows[items[j]]
            return sites["person_weights"][p] @ (factor @ a) ** 2 + isotropy * a @ a

        lapse, chance = expit(logit(sites["lapse_rate"]) + np.log(sites["person_lapse"][p])), 1.0
        if kind == "ratings":
            cuts = -np.cumsum([0, *sites["gaps"]])
            cuts = sites["person_stretch"][p] * (cuts - cuts.mean())
            at_least = [1, *expit(sites["threshold"] * sites["person_threshold"][p] + cuts - d(0, 1)), 0]
            chance = lapse / 4 + (1 - lapse) * (at_least[trial % 4] - at_least[trial % 4 + 1])
        elif kind == "rankings":
            for first in (1, 2):
                left = [-d(0, option) for option in range(first, 5)]
                chance *= lapse / len(left) + (1 - lapse) * softmax(left)[0]
        else:
            pairs = [-d(0, 1), -d(0, 2), -d(1, 2)][: 2 if kind == "triplets" else 3]
            chance = lapse / len(pairs) + (1 - lapse) * softmax(pairs)[0]
        chances.append(chance)
    return np.array(chances)


def under_given_draws(kind):
    rows = given_draws(kind).problem_.rows
    each = ({name: site[0, at] for name, site in SITES.items()} for at in (0, 1))
    return np.array(
        [literal(kind, rows, *draw) for draw in zip(DRAWS.factors[0], DRAWS.isotropy[0], each, strict=True)]
    )
