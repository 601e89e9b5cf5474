"""Python source for a config's values, in which users' text stays text."""

from typing import Any

WIDTH = 100


class Code(str):
    """An expression of ours, to be written as it is."""


def assignment(name: str, value: Any) -> str:
    return f"{name} = {source(value, taken=len(name) + 3)}"


def source(value: Any, indent: int = 0, taken: int = 0) -> str:
    """On one line where that fits beside the ``taken`` columns."""
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        # mmengine fills in {{...}} anywhere in a config's text, inside strings too.
        return repr(value).replace("{", "\\x7b")
    if not isinstance(value, dict | list | tuple):
        return repr(value)
    inner = indent + 4
    if isinstance(value, dict):
        start, end = "dict(", ")"
        items = [
            f"{key}={source(each, inner, inner + len(key) + 2)}" for key, each in value.items()
        ]
    else:
        start, end = (
            ("[", "]") if isinstance(value, list) else ("(", ")" if len(value) != 1 else ",)")
        )
        items = [source(each, inner, inner + 1) for each in value]
    line = start + ", ".join(items) + end
    if "\n" not in line and taken + len(line) <= WIDTH:
        return line
    rows = [""]
    packed = not isinstance(value, dict) and all(isinstance(each, str) for each in value)
    for item in items:
        if rows[-1] and not (packed and inner + len(rows[-1]) + len(item) < WIDTH):
            rows.append("")
        rows[-1] += f"{item}, "
    body = "".join(f"{' ' * inner}{row.rstrip()}\n" for row in rows)
    return f"{start}\n{body}{' ' * indent}{end.lstrip(',')}"
