"""Finds metrics by their short names."""

import math
import re
from collections.abc import Iterable, Sequence

FRACTION = re.compile(r"^(coco|lvis|molecule)/|(/|_|^)(m?A[PR]|macro_F1)")
OF_A_CLASS = re.compile(r"/recall/|^(coco|lvis)/.*_precision$")
PERCENT = re.compile(r"^(accuracy|knn)/")
LOWER_IS_BETTER = re.compile(r"(/|_|^)(ece|alignment|reasonability|loss)$")


def is_percent(name: str) -> bool:
    return bool(PERCENT.search(name))


def lower_is_better(name: str) -> bool:
    return bool(LOWER_IS_BETTER.search(name)) and "/recall/" not in name


def is_fraction(name: str) -> bool:
    """Whether a metric runs from 0 to 1, and a table should show it in percent."""
    return (
        bool(FRACTION.search(name))
        and not name.endswith("_threshold")
        and not name.startswith("accuracy/")
    )


def is_defined(name: str, value: float | None) -> bool:
    """The official APIs give -1 for a group without objects."""
    return value is not None and math.isfinite(value) and not (value == -1 and is_fraction(name))


def matching(names: Sequence[str], short_names: Sequence[str]) -> list[str]:
    """A short name may leave out the prefix."""
    return [name for short in short_names for name in names if f"/{name}".endswith(f"/{short}")]


def headline_metrics(names: Sequence[str], groups: Iterable[Sequence[str]]) -> list[str]:
    """Those of the first group whose leading metric is there; or else all."""
    names = [name for name in names if not OF_A_CLASS.search(name)] or names  # one may be "medium"
    found = (matching(names, group) for group in groups if matching(names, group[:1]))
    return next(found, list(names))
