"""The part of the page that shows what the prior's strength gains and costs."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from mmengine.config import Config

from reot_mm.core import class_shares
from reot_mm.workflows.compare.comparison import Comparison
from reot_mm.workflows.methods import correction_in

from .figures import as_data_url, plain_figure

STRENGTHS = tuple(step / 4 for step in range(7))


@dataclass(frozen=True)
class TradeOff:
    trained_at: int  # the strength of the model as it is
    top1: np.ndarray  # at each strength, the mean of the seeds
    balanced: np.ndarray


def trade_offs(comparison: Comparison) -> dict[str, TradeOff]:
    """For each arm with stored logits: what ``reot rebalance --strength`` would score."""
    by_arm, trained_at = defaultdict(list), {}
    for run in comparison.runs:
        stored = run.logits(comparison.split) if run.result() else None
        if stored is None or len(set(stored.counts)) < 2:
            continue
        cfg = Config(run.cfg.get("then") or run.cfg.to_dict())
        own = trained_at[run.arm] = int(bool(correction_in(cfg)))
        log_shares = class_shares(stored.counts.tolist()).log().float().numpy()
        by_arm[run.arm].append([stored.accuracies((own - x) * log_shares) for x in STRENGTHS])
    return {arm: TradeOff(trained_at[arm], *np.mean(by_arm[arm], axis=0).T) for arm in by_arm}


def trade_off_plot(curves: dict[str, TradeOff], arms: list[str]) -> str:
    with plain_figure(9, 3.8) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, title in zip(both, ("balanced", "top-1"), strict=True):
            lines = {}
            for arm, curve in curves.items():
                (lines[arm],) = axes.plot(
                    STRENGTHS,
                    curve.balanced if title == "balanced" else curve.top1,
                    "o-",
                    markevery=[STRENGTHS.index(curve.trained_at)],
                    color=f"C{arms.index(arm)}",
                )
            axes.set(title=f"{title} accuracy, %", xlabel="strength of the prior", xticks=STRENGTHS)
            axes.grid(axis="y", alpha=0.3)
        both[0].legend(lines.values(), [f" {arm}" for arm in lines], fontsize="small")
        return as_data_url(figure)
