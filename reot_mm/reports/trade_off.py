"""The part of the page that shows what the prior's strength gains and costs."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from reot_mm.core import class_shares
from reot_mm.data.counts import ClassCounts
from reot_mm.tasks import family_of
from reot_mm.workflows.compare.comparison import Comparison

from .figures import as_data_url, plain_figure

STRENGTHS = tuple(step / 4 for step in range(7))


@dataclass(frozen=True)
class TradeOff:
    trained_at: float  # the strength that is nearest to what its loss did
    top1: np.ndarray  # at each strength, the mean of the seeds
    balanced: np.ndarray


def trade_offs(comparison: Comparison) -> dict[str, TradeOff]:
    """What ``reot rebalance --strength`` would score, for each method that it can serve."""
    by_method, trained_at = defaultdict(list), {}
    for run in comparison.runs:
        stored = run.logits(comparison.split) if run.result() else None
        if stored is None or len(set(stored.counts)) < 2:
            continue
        counts = stored.counts.tolist()
        distinct = list((run.result() or {}).get("classes", {}).values()) or counts
        offsets = family_of(run.cfg).training_offsets(run.cfg, ClassCounts(distinct, counts))
        if offsets is None or not offsets.isfinite().all():
            continue
        own, log_shares = offsets.numpy(), class_shares(counts).log().numpy()
        trained_at[run.method] = float(np.polyfit(log_shares, own, 1)[0])
        by_method[run.method].append([stored.accuracies(own - x * log_shares) for x in STRENGTHS])
    return {x: TradeOff(trained_at[x], *np.mean(by_method[x], axis=0).T) for x in by_method}


def trade_off_plot(curves: dict[str, TradeOff], methods: list[str]) -> str:
    with plain_figure(9, 3.8) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, title in zip(both, ("balanced", "top-1"), strict=True):
            lines = {}
            for method, curve in curves.items():
                (lines[method],) = axes.plot(
                    STRENGTHS,
                    curve.balanced if title == "balanced" else curve.top1,
                    "o-",
                    markevery=[int(np.abs(np.subtract(STRENGTHS, curve.trained_at)).argmin())],
                    color=f"C{methods.index(method)}",
                )
            axes.set(title=f"{title} accuracy, %", xlabel="strength of the prior", xticks=STRENGTHS)
            axes.grid(axis="y", alpha=0.3)
        both[0].legend(lines.values(), [f" {method}" for method in lines], fontsize="small")
        return as_data_url(figure)
