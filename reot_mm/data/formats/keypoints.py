"""Tells YOLO's pose lines from its polygons, which are as long and say nothing of their kind."""

from collections.abc import Iterable
from pathlib import Path

from reot_mm.errors import BadValue

SLACK = 0.03  # a keypoint may lie so far outside its box, as a share of the image
MOST = 0.8  # of the lines, and of a line's points


def refuse_keypoints(place: Path, lines: Iterable[str]) -> None:
    """Pose lines all have one length, and are a box followed by points inside it."""
    longer = [words[1:] for words in map(str.split, lines) if len(words) > 6]
    if len(set(map(len, longer))) == 1 and sum(map(_is_pose, longer)) >= MOST * len(longer):
        raise BadValue(
            f"The lines of {place} read as a box with keypoints, which are not learnt. Give "
            "--yolo-lines keypoints to train on the boxes, or --yolo-lines polygons."
        )


def _is_pose(words: list[str]) -> bool:
    try:
        x, y, width, height, *rest = values = list(map(float, words))
    except ValueError:
        return False
    if len(set(values[::2])) == len(set(values[1::2])) == 2 and len(values) in (8, 10):
        return False  # a rectangle's corners
    if max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) > 0.5 + SLACK:
        return False
    step = 3 if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2} else 2  # with visibility
    if len(rest) % step:
        return False
    # A point that is not labelled is written as zeros.
    points = [point for point in zip(rest[::step], rest[1::step], strict=True) if any(point)]
    inside = (max(abs(a - x) - width / 2, abs(b - y) - height / 2) <= SLACK for a, b in points)
    return sum(inside) >= MOST * len(points)
