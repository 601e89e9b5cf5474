"""Checks of the values that users write in configs."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_range(name: str, value: float, low: float = 0, high: float = math.inf) -> float:
    if not (is_number(value) and low <= value <= high):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a number {allowed}, got {value!r}.")
    return value


def check_integer(name: str, value: int, low: int, high: float = math.inf) -> int:
    if not isinstance(check_range(name, value, low, high), Integral):
        raise ValueError(f"{name} must be a whole number, got {value!r}.")
    return value


def check_positive(name: str, value: float) -> float:
    if not (is_number(value) and value > 0):
        raise ValueError(f"{name} must be a number above 0, got {value!r}.")
    return value


def check_choice(name: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")
    return value


def check_flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):  # the string 'false' would count as true
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return value
