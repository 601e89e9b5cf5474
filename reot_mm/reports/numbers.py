"""How every table shows a metric, and a change in it."""

from collections.abc import Callable, Sequence

from reot_mm.metrics.names import is_fraction, is_percent, lower_is_better
from reot_mm.workflows.compare.summary import Row


def number_format(metric: str, values: Sequence[float | None]) -> Callable[..., str]:
    """Shares are in percent with one decimal, whatever unit their metric gives them in."""
    scale = 100 if is_fraction(metric) else 1
    large = any(abs(value or 0) > 1 for value in values)
    digits = 1 if scale == 100 or is_percent(metric) else 2 if large else 3
    return lambda value, sign="": f"{scale * value:{sign}.{digits}f}"


def direction(metric: str, change: float) -> str:
    """Spelt out where a rise is bad, since a plus sign reads as good."""
    if not (lower_is_better(metric) and change):
        return ""
    return " (worse)" if change > 0 else " (better)"


def change_text(row: Row, shown: Callable[..., str]) -> str:
    if row.difference is None:
        return "n/a"
    interval = "" if row.low is None else f" [{shown(row.low, '+')}, {shown(row.high, '+')}]"
    mark = "†" if images_only(row) else ""
    is_clear = row.low is not None and row.high is not None and not row.low <= 0 <= row.high
    word = direction(row.metric, row.difference) if is_clear else ""
    return shown(row.difference, "+") + interval + mark + word


def images_only(row: Row) -> bool:
    return row.covers_images and row.pairs == 1
