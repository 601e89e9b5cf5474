"""Carries the photo past the pipeline's resizing."""

from typing import Any


class KeepPhoto:
    """Put it right after loading, and ``'photo'`` among ``PackDetInputs``'s ``meta_keys``."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | {"photo": results["img"]}
