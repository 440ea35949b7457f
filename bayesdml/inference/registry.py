"""The names that select the built-in backends."""

from bayesdml.inference.base import Solver, UserBackend
from bayesdml.inference.cavi import CAVI
from bayesdml.inference.gibbs import Gibbs
from bayesdml.inference.importance import Importance
from bayesdml.inference.laplace import MAP, Laplace
from bayesdml.inference.nuts import NUTS
from bayesdml.inference.paper import Paper
from bayesdml.inference.svi import SVI

BACKENDS: dict[str, type[Solver]] = {
    kind.__name__.lower(): kind for kind in (Laplace, MAP, Paper, CAVI, SVI, NUTS, Gibbs, Importance)
}


def resolve_backend(inference: object) -> Solver:
    if isinstance(inference, str) and inference in BACKENDS:
        return BACKENDS[inference]()
    if isinstance(inference, type):
        raise ValueError(f"inference must be an instance, not a class: write {inference.__name__}().")
    if not callable(inference):
        raise ValueError(
            f"inference must be one of {', '.join(map(repr, BACKENDS))}, an options object from "
            f"bayesdml.inference, or a function (problem, key) -> Posterior; got {inference!r}."
        )
    return inference if isinstance(inference, Solver) else UserBackend(inference)
