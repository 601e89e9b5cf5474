"""Checks of the values that users write in configs."""

import logging
import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

from mmengine.logging import print_log

from .errors import BadValue


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_range(name: str, value: float, low: float = 0, high: float = math.inf) -> float:
    if not (is_number(value) and low <= value <= high):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise BadValue(f"{name} must be a number {allowed}, got {value!r}.")
    return value


def check_integer(name: str, value: int, low: int, high: float = math.inf) -> int:
    if not isinstance(check_range(name, value, low, high), Integral):
        raise BadValue(f"{name} must be a whole number, got {value!r}.")
    return value


def check_positive(name: str, value: float) -> float:
    if not (is_number(value) and value > 0):
        raise BadValue(f"{name} must be a number above 0, got {value!r}.")
    return value


def check_choice(name: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise BadValue(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")
    return value


def check_flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):  # the string 'false' would count as true
        raise BadValue(f"{name} must be True or False, got {value!r}.")
    return value


def warn(message: str) -> None:
    """Into the present run's log, and onto the terminal."""
    print_log(message, "current", logging.WARNING)


def some_of(names: Sequence[Any]) -> str:
    """For a message: the first few."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
