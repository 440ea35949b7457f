"""The names that select the built-in priors and likelihoods."""

import copy
import inspect
from typing import TypeVar

from bayesdml.models.base import Likelihood, Part, Prior
from bayesdml.models.functions import UserLikelihood, UserPrior, required_keywords
from bayesdml.models.likelihoods import Hinge, Logistic
from bayesdml.models.priors import Gaussian, Horseshoe, LowRank
from bayesdml.models.softmax import Softmax

PRIORS: dict[str, type[Prior]] = {"gaussian": Gaussian, "low_rank": LowRank, "horseshoe": Horseshoe}
LIKELIHOODS: dict[str, type[Likelihood]] = {"hinge": Hinge, "logistic": Logistic, "softmax": Softmax}

Kind = TypeVar("Kind", bound=Part)


def resolve_prior(prior: object) -> Prior:
    return _resolve("prior", prior, PRIORS, Prior, UserPrior, ("n_dims",))


def resolve_likelihood(likelihood: object) -> Likelihood:
    return _resolve("likelihood", likelihood, LIKELIHOODS, Likelihood, UserLikelihood, ("near", "far"))


def _resolve(
    name: str,
    value: object,
    known: dict[str, type[Kind]],
    base: type[Kind],
    wrap: type,
    takes: tuple[str, ...],
) -> Kind:
    if isinstance(value, str) and value in known:
        return known[value]()
    if isinstance(value, type):
        raise ValueError(f"{name} must be an instance, not a class: write {value.__name__}().")
    if isinstance(value, base):
        value.check_settings()
        return copy.copy(value)  # so that a later set_params cannot change a fit
    try:
        if callable(value) and not isinstance(value, Part):
            covariates = required_keywords(value) if base is Likelihood else ()
            inspect.signature(value).bind(*takes, **dict.fromkeys(covariates))
            return wrap(value)
    except TypeError:
        pass
    raise ValueError(
        f"{name} must be one of 'auto', {', '.join(map(repr, known))}, a {name} from bayesdml.models, or a "
        f"NumPyro function of ({', '.join(takes)}); got {value!r}."
    )
