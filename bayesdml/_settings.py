"""Checks on settings, each with an error that says what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, include_low: bool = False
) -> float:
    """Accept a real number between low and high, both excluded unless said."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not is_real or not (low < value < high or (include_low and value == low)):
        bracket = "[" if include_low else "("
        raise ValueError(f"{name} must be a number in {bracket}{low:g}, {high:g}); got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def as_generator(random_state: Any) -> np.random.Generator:
    """Accept what scikit-learn accepts as a random_state, and NumPy generators."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_integer("random_state", random_state, 0))
