"""Imports ``ogb`` without its thread that asks the network for a newer version."""

import importlib
import sys


def import_ogb() -> None:
    """Call it before any import from ``ogb``, which skips the check without ``outdated``."""
    if sys.modules.get("ogb"):
        return
    installed = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("ogb")
    finally:
        del sys.modules["outdated"]
        if installed:
            sys.modules["outdated"] = installed
