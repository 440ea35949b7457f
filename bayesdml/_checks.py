"""Checks on settings and sizes, each with an error that says what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

_MOST_NUMBERS = 2**27  # 1 GB of float64


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, include_low: bool = False
) -> float:
    """Accept a real number between low and high, both excluded unless said."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (low < number < high or (include_low and number == low)):
        bracket = "[" if include_low else "("
        raise ValueError(f"{name} must be a number in {bracket}{low:g}, {high:g}); got {value!r}.")
    return number


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def as_generator(random_state: object) -> np.random.Generator:
    """Accept what scikit-learn accepts as a random_state, and NumPy generators."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if random_state is None:  # as in scikit-learn, np.random.seed then decides
        return np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_integer("random_state", random_state, 0))


def check_dims(what: str, n_dims: int, limit: int, other: str = "inference='svi' or 'laplace'") -> None:
    if n_dims > limit:
        raise ValueError(
            f"{what} is limited to {limit} working dimensions, but there are {n_dims}. "
            f"Set max_dims={limit} or lower, or use {other}."
        )


def check_memory(what: str, n_numbers: int, remedy: str) -> None:
    if n_numbers > _MOST_NUMBERS:
        raise ValueError(
            f"{what} would take {n_numbers / 2**27:.1f} GB, over the limit of {_MOST_NUMBERS / 2**27:g} GB. "
            f"{remedy}."
        )
