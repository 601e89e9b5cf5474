"""Checks of the values that users write in configs, and what is said to them meanwhile."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import TypeVar

from mmengine.logging import MMLogger, print_log

from .errors import BadValue

SECONDS_BETWEEN_LOGS = 30
Step = TypeVar("Step")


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


def tell(message: str) -> None:
    """As ``warn``, of news. The terminal shows only the lines that come from this package."""
    MMLogger.get_current_instance().info(message)


def logged(steps: Iterable[Step], total: int, say: Callable[[str], None]) -> Iterator[Step]:
    """Says now and then how far reading has got."""
    started = last = time.monotonic()
    for done, step in enumerate(steps):
        if done and time.monotonic() - last > SECONDS_BETWEEN_LOGS:
            last = time.monotonic()
            left = (last - started) * (total / done - 1) / 60
            say(f"Read {done / total:.0%} of the pictures; {left:.0f} min left.")
        yield step


def some_of(names: Sequence[object]) -> str:
    """For a message: the first few."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
