"""Measures of time and memory that several benchmarks share."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def median_seconds(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The calls take turns, so that a slow moment of the machine meets them all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values[1:]) for name, values in times.items()}  # 0 warms up


class Usage:
    """Seconds and peak extra megabytes from its creation on. Linux only."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        self.resident, self.started = _megabytes("VmRSS"), time.perf_counter()

    def so_far(self) -> tuple[float, float]:
        return time.perf_counter() - self.started, _megabytes("VmHWM") - self.resident


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that no memory freed earlier hides what the function needs."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
