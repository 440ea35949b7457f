"""How annotators' answers come about. A fit infers this by held-out EM; here it is for any sampler."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp, softmax
from numpy.typing import ArrayLike

from bayesdml.models.base import SKILL_PSEUDO_COUNTS

_TINY = 1e-30


def annotator_model(
    class_proba: ArrayLike,
    rows: ArrayLike,
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    checked: ArrayLike | None = None,
    pooled_strength: float = 10.0,
    annotator_strength: float = 10.0,
    hardness_prior: tuple[float, float] = (0.5, 1.5),
) -> None:
    """The NumPyro model of true classes, annotators' confusions and hard rows.

    A row's true class is drawn from `class_proba`. With probability `hard_share` the row is hard, and appears
    as a class drawn afresh from the same probabilities. Each answer is drawn from its annotator's confusions
    for the class that the row appears to have. Both classes are summed out, so NUTS can run on it.

    The sites are `rate`, `pooled` (C, C), `error` (a,), `confusion` (a, C, C) and `hard_share`, and
    `label_proba` (n, C) is over each row's true class. With one annotator, `confusion` is `pooled`.

    Parameters
    ----------
    class_proba : (n, C)
        What a row's features say of its class, from a predictor that has not seen the row's answers.
    rows, annotators, labels : (m,) integers from 0
        One entry for each answer.
    checked : (n,) or None
        A row's verified class, or -1.
    pooled_strength, annotator_strength : float
        Pseudo-counts for each entry of the pooled matrix, and for each row of an annotator's.
    hardness_prior : (float, float)
        The Beta prior of `hard_share`. Only checked rows move it.

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro import handlers
    >>> from bayesdml.models import annotator_model
    >>> answers = [0, 0, 1], [0, 1, 1], [2, 2, 0]
    >>> trace = handlers.trace(handlers.seed(annotator_model, 0)).get_trace(np.ones((2, 3)) / 3, *answers)
    >>> trace["confusion"]["value"].shape
    (2, 3, 3)
    """
    prior, n_annotators = jnp.asarray(class_proba), int(np.asarray(annotators).max()) + 1
    (n_rows, n_classes), given = prior.shape, jnp.asarray(labels)
    shares, same = jnp.bincount(given, length=n_classes) + 1e-3, jnp.eye(n_classes)
    flips = (1 - same) * shares / (shares.sum() - shares[:, None])

    rate = numpyro.sample("rate", dist.Uniform(0, 1 - 1 / n_classes))
    centre = (1 - rate) * same + rate * flips
    pooled = numpyro.sample(
        "pooled", dist.Dirichlet(pooled_strength * n_classes * centre + _TINY).to_event(1)
    )
    confusion = pooled[None]
    if n_annotators > 1:
        skill = dist.Beta(SKILL_PSEUDO_COUNTS * rate, SKILL_PSEUDO_COUNTS * (1 - rate))
        with numpyro.plate("annotators", n_annotators):
            error = jnp.clip(numpyro.sample("error", skill), 1e-6, 1 - 1e-6)
            odds = error / (1 - error) * (1 - rate) / rate
            own = pooled * (same + (1 - same) * odds[:, None, None])
            own = annotator_strength * own / own.sum(axis=-1, keepdims=True)
            confusion = numpyro.sample("confusion", dist.Dirichlet(own + _TINY).to_event(1))
    else:
        numpyro.deterministic("confusion", confusion)
    hard_share = numpyro.sample("hard_share", dist.Beta(*hardness_prior))

    each = jnp.log(confusion[jnp.asarray(annotators), :, given] + _TINY)
    if_seen_as, log_prior = jnp.zeros(prior.shape).at[jnp.asarray(rows)].add(each), jnp.log(prior + _TINY)
    if_hard = logsumexp(log_prior + if_seen_as, axis=1, keepdims=True)
    joint = log_prior + jnp.logaddexp(jnp.log1p(-hard_share) + if_seen_as, jnp.log(hard_share) + if_hard)
    known = jnp.full((n_rows, 1), -1) if checked is None else jnp.asarray(checked)[:, None]
    joint = jnp.where((known < 0) | (known == jnp.arange(n_classes)), joint, -jnp.inf)
    numpyro.factor("answers", logsumexp(joint, axis=1).sum())
    numpyro.deterministic("label_proba", softmax(joint, axis=1))
