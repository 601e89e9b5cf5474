"""Gathers parts of this package, with all that they use of it, into the source of one module."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any


def standalone_source(parts: Iterable[Any], title: str) -> str:
    imports: set[str] = set()
    definitions: dict[tuple[str, str], str] = {}  # each after those that it uses
    seen = set()

    def gather(module: str, name: str) -> None:
        source, statements = _top_level(module)
        if (module, name) in seen or (node := statements.get(name)) is None:
            return
        seen.add((module, name))
        if isinstance(node, ast.Import | ast.ImportFrom):
            (alias,) = (each for each in node.names if _bound(each) == name)
            if isinstance(node, ast.Import):
                imports.add(f"import {ast.unparse(alias)}")
                return
            relative = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(relative, sys.modules[module].__package__)
            if origin.startswith("reot_mm"):
                gather(origin, alias.name)
            else:
                imports.add(f"from {origin} import {ast.unparse(alias)}")
            return
        for used in ast.walk(node):
            if isinstance(used, ast.Name):
                gather(module, used.id)
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        definitions[module, name] = "\n".join(source.splitlines()[first - 1 : node.end_lineno])

    for part in parts:
        gather(part.__module__, part.__name__)
    header = f'"""{title} From reot-mm, Apache-2.0."""'
    if len({name for _, name in definitions}) < len(definitions):
        raise AssertionError(f"Two modules define one name, among {sorted(definitions)}.")
    blocks = [header, "\n".join(sorted(imports)), *dict.fromkeys(definitions.values())]
    return "\n\n\n".join(blocks) + "\n"


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@cache
def _top_level(module: str) -> tuple[str, dict[str, ast.stmt]]:
    """Its source, and the statement that defines each of its names."""
    source = inspect.getsource(sys.modules[module])
    statements: dict[str, ast.stmt] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            statements |= dict.fromkeys(map(_bound, node.names), node)
        elif isinstance(node, ast.Assign):
            names = (x for target in node.targets for x in getattr(target, "elts", [target]))
            statements |= dict.fromkeys(map(ast.unparse, names), node)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            statements[node.name] = node
    return source, statements
