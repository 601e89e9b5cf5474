"""Reads the fields of a COCO file that an exporter has written as text, or in its own way."""

import cmath
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

FAULT = "reot_fault"  # where an entry keeps what is wrong with one of its fields
TEXT = "reot_text"  # where it keeps the name of a field that was text
OUTLINE = "reot_outline"  # where a rotated box keeps its corners
FLAGS = {"0": 0, "false": 0, "": 0, "1": 1, "true": 1}
WANTED = {
    "iscrowd": "0 or 1",
    "ignore": "0 or 1",
    "area": "a number",
    "width": "a whole number",
    "height": "a whole number",
    "bbox": "four numbers",
    "segmentation": "lists of numbers, or run lengths with their size",
}


def read_annotation(entry: dict[str, Any]) -> None:
    """In place. A clean entry costs little, since LVIS has a million."""
    for field in ("iscrowd", "ignore"):
        if entry.get(field) not in (None, 0, 1):
            _convert(entry, field, _flag)
    if type(entry.get("area")) not in (float, int, type(None)):
        _convert(entry, "area", _number)
    if "bbox" in entry and not _are_numbers(entry["bbox"]):
        _convert(entry, "bbox", _numbers)
    mask = entry.get("segmentation")
    if isinstance(mask, list) and not all(map(_are_numbers, mask)):
        # One polygon is sometimes written without the list around it.
        flat = not any(isinstance(each, list) for each in mask)
        _convert(entry, "segmentation", lambda _: list(map(_numbers, [mask] if flat else mask)))
    elif isinstance(mask, dict) and {"counts", "size"} <= mask.keys():
        counts = mask["counts"]
        if not (_are_numbers(mask["size"]) and (isinstance(counts, str) or _are_numbers(counts))):
            _convert(entry, "segmentation", _run_lengths)
    elif mask and not isinstance(mask, list):
        _convert(entry, "segmentation", _run_lengths)
    if isinstance(entry.get("attributes"), dict) and FAULT not in entry:
        _read_cvat_attributes(entry, entry["attributes"])


def _read_cvat_attributes(entry: dict[str, Any], attributes: dict[str, Any]) -> None:
    """CVAT calls each painted mask a crowd, and gives a box as it was before it was rotated."""
    mask = entry.get("segmentation")
    if isinstance(mask, dict) and "occluded" in attributes and not attributes.get("is_crowd"):
        entry["iscrowd"] = 0
    if not mask and attributes.get("rotation") and len(entry.get("bbox", ())) == 4:
        with suppress(TypeError, ValueError):  # a user's own attribute of that name
            entry[OUTLINE] = corners(entry["bbox"], _number(attributes["rotation"]))
            entry["bbox"], attributes["rotation"] = box_around([entry[OUTLINE]]), 0


def corners(box: Sequence[float], degrees: float = 0) -> list[float]:
    """The polygon of a COCO box that is turned clockwise about its centre."""
    left, top, width, height = box
    points = [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
    if degrees:
        centre = complex(left + width / 2, top + height / 2)
        turn = cmath.rect(1, math.radians(degrees))
        moved = (centre + (complex(*point) - centre) * turn for point in points)
        points = [(round(each.real, 4), round(each.imag, 4)) for each in moved]
    return [value for point in points for value in point]


def box_around(polygons: Sequence[Sequence[float]]) -> list[float]:
    xs, ys = ([value for each in polygons for value in each[axis::2]] for axis in (0, 1))
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def read_image(entry: dict[str, Any]) -> None:
    for field in ("width", "height"):
        if type(entry.get(field)) not in (int, type(None)):
            _convert(entry, field, _whole)


def _convert(entry: dict[str, Any], field: str, read: Callable[[Any], Any]) -> None:
    try:
        if isinstance(entry[field], str | list | dict):
            entry[TEXT] = field
        entry[field] = read(entry[field])
    except (KeyError, TypeError, ValueError, OverflowError):
        entry[FAULT] = f"has {field} {repr(entry[field])[:40]}, which must be {WANTED[field]}"


def _are_numbers(values: Any) -> bool:
    try:
        return isinstance(values, list) and math.isfinite(sum(values))
    except TypeError:
        return False


def _flag(value: str) -> int:
    return FLAGS[str(value).strip().lower()]


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _whole(value: Any) -> int:
    if (number := _number(value)) % 1:
        raise ValueError
    return int(number)


def _numbers(values: Any) -> list[float]:
    if not isinstance(values, list):
        raise TypeError
    return list(map(_number, values))


def _run_lengths(mask: Any) -> dict[str, Any]:
    counts = mask["counts"]
    counts = counts if isinstance(counts, str) else list(map(_whole, counts))
    return {"size": list(map(_whole, mask["size"])), "counts": counts}
