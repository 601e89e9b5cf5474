"""Sees through the wrappers around a dataset, be it built or still a config."""

from collections.abc import Iterator
from typing import Any


def layers(dataset: Any) -> Iterator[Any]:
    """A dataset and all that it wraps, from the outside in."""
    yield dataset
    for part in _wrapped(dataset):
        yield from layers(part)


def source_datasets(dataset: Any) -> list[Any]:
    """The datasets inside any wrappers."""
    return [each for each in layers(dataset) if not _wrapped(each)]


def _wrapped(dataset: Any) -> list[Any]:
    fields = dataset if isinstance(dataset, dict) else vars(dataset)
    single = [fields[key] for key in ("dataset", "_dataset") if key in fields]
    return list(fields.get("datasets") or single[:1])


def loading_steps(dataset: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each built dataset that has a pipeline, also inside subsets and folds, with its steps."""
    for each in source_datasets(dataset):
        for inner in [each.source] if hasattr(each, "source") else getattr(each, "sources", ()):
            yield from loading_steps(inner)
        if hasattr(getattr(each, "pipeline", None), "transforms"):
            yield each, each.pipeline.transforms
