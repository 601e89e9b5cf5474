"""The scores of one results file, or of two with their difference."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reot_mm.data.drafts import unreviewed_warning
from reot_mm.metrics.detector_scores import GROUPS
from reot_mm.metrics.thresholds import ENOUGH_OBJECTS, NEVER, Price, Thresholds
from reot_mm.workflows.compare.summary import CONFIDENCE
from reot_mm.workflows.score import FileScores, differences

GROUP_TITLES = ("all", "rare", "common", "frequent")


def as_flat_object(files: Sequence[FileScores]) -> dict[str, float | None]:
    flat = dict(files[0].values)
    if len(files) > 1:
        flat |= {f"other_{name}": value for name, value in files[1].values.items()}
        for name, numbers in differences(*files).items():
            keys = (f"{name}_difference{end}" for end in ("", "_low", "_high"))
            flat |= dict(zip(keys, numbers, strict=True))
    return flat


def score_warnings(files: Sequence[FileScores]) -> list[str]:
    found = [unreviewed_warning(count)] if (count := files[0].unreviewed) else []
    if (price := files[0].price) and price.silenced:
        found.append(
            f"Warning: these thresholds silence {len(price.silenced)} classes, of which no object "
            f"is reported: {', '.join(map(repr, price.silenced))}. Lower --precision, or edit "
            "their thresholds."
        )
    return _limit_warnings(files) + found


def _limit_warnings(files: Sequence[FileScores]) -> list[str]:
    return [
        f"Warning: {each.path} looks limited ({each.limit.sign}), so these are too low: "
        f"{', '.join(each.limit.lowers).replace('_', ' ')}. For the true ones, export without a "
        "score threshold or a limit per image, as `reot predict --all-classes --threshold 0` does."
        for each in files
        if each.limit.lowers
    ]


def print_scores(files: Sequence[FileScores], console: Console) -> None:
    values, gains = files[0].values, differences(*files) if len(files) > 1 else {}
    groups = {
        g: title
        for g, title in zip(GROUPS, GROUP_TITLES, strict=True)
        if values[f"bbox_AP{g}"] is not None
    }
    for kind, title in (("bbox", "boxes, %"), ("segm", "masks, %")):
        if f"{kind}_AP" not in values:
            continue
        table = Table(title, *["file"][: len(files) - 1], *groups.values(), box=box.SIMPLE_HEAD)
        for metric in ("AP", "fixed_AP", "pooled_AP", "macro_F1"):
            names = [f"{kind}_{metric}{group}" for group in groups]
            for index, each in enumerate(files):
                note = " (limited!)" if metric in each.limit.lowers else ""
                if metric == "macro_F1":
                    note += f" (threshold {each.values[f'{kind}_macro_F1_threshold']:.2f})"
                cells = (
                    "n/a" if (v := each.values[name]) is None else f"{100 * v:.1f}"
                    for name in names
                )
                which = [("first", "second")[index]][: len(files) - 1]
                table.add_row(metric.replace("_", " ") + note, *which, *cells)
            if gains:
                table.add_row("", "difference", *(_difference(gains.get(name)) for name in names))
        console.print(table)
    if gains:
        console.print(
            f"Second minus first, with a {CONFIDENCE:.0%} paired bootstrap interval over the "
            "images. It does not cover training seeds."
        )
    if len(groups) == 1:
        console.print("For rare, common and frequent classes, give the training file with --train.")


def _difference(numbers: tuple[float, float, float] | None) -> Text:
    return Text(
        "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * x for x in numbers)) if numbers else "n/a"
    )


def describe_thresholds(thresholds: Thresholds, price: Price) -> str:
    shared = (
        "are never reported" if thresholds.shared == NEVER else f"share {thresholds.shared:.3f}"
    )
    rare = "" if price.rare_recall is None else f", and {price.rare_recall:.0%} on rare classes"
    return (
        f"{len(thresholds.classes)} classes have a threshold of their own. Those with under "
        f"{ENOUGH_OBJECTS} objects {shared}. The recall that remains is {price.recall:.0%}{rare}."
    )
