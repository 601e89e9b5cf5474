"""How a label says that only a model has given it, in a CSV's row or a COCO file's object."""

from typing import Any, NamedTuple

LABELLED_BY, MODEL, REVIEWER, UNKNOWN = "labelled_by", "model", "reviewer", "unknown"
UNREVIEWED = "reot_unreviewed"  # of a dataset's sample: how many such labels it has


def is_unreviewed(annotation: dict[str, Any]) -> bool:
    return annotation.get(LABELLED_BY) == MODEL and not annotation.get("iscrowd")


def unreviewed_warning(count: int) -> str:
    return (
        f"{count:,} of the scored labels are model-labelled, and nobody has reviewed them. So the "
        "scores tell how far two models agree, and not how often one is right."
    )


class Draft(NamedTuple):
    path: str
    label: str
    score: float
    unknown: bool
    labelled_by: str  # "model" or "reviewer"
    box: tuple[float, ...]  # left, top, width and height; empty for a whole image
    id: str
