"""The parts of a page that show what a model gets wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from reot_mm.metrics.mistakes import THRESHOLDS

from .figures import as_data_url, as_jpeg_url, plain_figure, thumbnail

PAIRS = 8
ByMethod = dict[str, list[tuple[int, dict[str, Any]]]]  # each seed with its mistakes


def confused_pairs(
    runs: list[tuple[int, dict[str, Any]]], count: int = PAIRS
) -> list[tuple[str, str, float, int]]:
    """The true class, the predicted one, how often in a run, and the true class's examples."""
    times = Counter[tuple[str, str]]()
    for _, mistakes in runs:
        times.update({(true, said): count for true, said, count in mistakes["confusions"]})
    examples = runs[0][1]["examples"]
    return [(*pair, n / len(runs), examples[pair[0]]) for pair, n in times.most_common(count)]


def gallery(errors: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    pictures = ((x, thumbnail(x["path"], x["box"], x["size"])) for x in errors)
    return [error | {"url": as_jpeg_url(image)} for error, image in pictures if image]


def threshold_plot(by_method: ByMethod, methods: list[str]) -> str | None:
    groups = list(
        dict.fromkeys(g for runs in by_method.values() for g in runs[0][1].get("curves", ()))
    )
    if not groups:
        return None
    with plain_figure(4.6 * len(groups), 3.6) as figure:
        for axes, group in zip(
            figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True
        ):
            lines = {}
            for method, runs in by_method.items():
                curves = [each["curves"][group] for _, each in runs if group in each["curves"]]
                for name, style in (("recall", "--"), ("precision", "-")) if curves else ():
                    mean = 100 * np.array([each[name] for each in curves], float).mean(axis=0)
                    (lines[method],) = axes.plot(
                        THRESHOLDS, mean, style, color=f"C{methods.index(method)}"
                    )
            axes.set(title=f"{group} classes", xlabel="score threshold", xlim=(0, 1), ylim=(0, 102))
            axes.set_ylabel("precision (solid), recall (dashed), %")
            if any(lines):
                axes.legend(lines.values(), [f" {method}" for method in lines], fontsize="small")
        return as_data_url(figure)
