"""Reads the numbers and flags of a COCO file that an exporter has written as text."""

import math
from collections.abc import Callable
from typing import Any

FAULT = "reot_fault"  # where an entry keeps what is wrong with one of its fields
TEXT = "reot_text"  # where it keeps the name of a field that was text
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
