"""What a comparison shows, in a sentence."""

from collections.abc import Sequence

from reot_mm.metrics.names import lower_is_better
from reot_mm.workflows.compare.summary import Row

from .numbers import number_format

TITLES = {"balanced": "balanced accuracy", "top1": "top-1 accuracy", "roc_auc": "ROC-AUC"}
WORDS = {"segm": "mask", "bbox": "box", "ece": "calibration error"}


def title_of(metric: str) -> str:
    prefix, _, short = metric.rpartition("/")
    if prefix == "knn":  # a linear probe has metrics of the same short names
        return f"kNN {title_of(short)}"
    if short in ("many", "medium", "few"):
        return f"{short}-shot accuracy"
    return TITLES.get(short) or " ".join(WORDS.get(word, word) for word in short.split("_"))


def _side(row: Row) -> int:
    """1 for clearly better than the baseline, -1 for clearly worse, and else 0."""
    if row.low is None or row.high is None or row.low <= 0 <= row.high:
        return 0
    return -1 if (row.low > 0) == lower_is_better(row.metric) else 1


def verdict(summary: Sequence[Row], metrics: Sequence[str]) -> str:
    """By the first of ``metrics``; and in which others a winner loses."""
    rows = [row for row in summary if row.metric in metrics[:1]]
    if not any(row.mean is not None for row in rows):
        return "No run has a score."
    baseline, title = rows[0].method, title_of(metrics[0])
    shown = number_format(metrics[0], [row.mean for row in rows])
    if not (others := [row for row in rows if row.difference is not None]):
        scored = next(row for row in rows if row.mean is not None)
        score = shown(scored.mean)
        return f"{scored.method} has a {title} of {score}, and nothing to compare it with."
    others.sort(key=lambda row: row.difference or 0, reverse=not lower_is_better(metrics[0]))
    best = next((row for row in others if _side(row) > 0), others[0])
    scores = f"{shown(best.mean)} against {shown(rows[0].mean)}"
    if best.pairs < max(best.runs, rows[0].runs):  # the means could then point the other way
        gain = best.difference or 0
        side = "lower" if gain < 0 else "higher"
        scores = f"{shown(abs(gain))} {side} on the seeds that both finished"
    if best.pairs < 2:
        return (
            f"One seed cannot tell whether {best.method} beats {baseline}: its {title} is {scores}."
        )
    state = ("neither clearly better nor clearly worse", "better", "worse")[_side(best)]
    leads = len(others) > 1 and best is others[0]
    who = f"The best of the others, {best.method}," if leads else best.method
    sentence = f"{who} is {state} than {baseline} in {title}: {scores}"
    own = (row for row in summary if row.method == best.method and row.metric in metrics[1:])
    if costs := [title_of(row.metric) for row in own if _side(row) < 0]:
        sentence += f"; it is worse in {' and '.join(costs)}"
    return f"{sentence}."
