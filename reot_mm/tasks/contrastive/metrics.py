"""Scores of the features, during pre-training or after it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.evaluator import BaseMetric

from reot_mm.checks import check_integer, warn
from reot_mm.core.features import feature_measures, knn_votes
from reot_mm.data.text import numbered_lines
from reot_mm.errors import BadValue
from reot_mm.metrics.accuracy import LongTailAccuracy, outcome

from .hierarchy import class_distances
from .plot import draw_circle


def _stacked(rows: Sequence[np.ndarray]) -> torch.Tensor:
    features = torch.from_numpy(np.stack(rows))
    if not features.isfinite().all():
        raise BadValue("The features have NaN. Training has diverged: lower the learning rate.")
    return features


class KNNAccuracy(LongTailAccuracy):
    """``LongTailAccuracy`` of a vote of the k nearest training images, by the backbone's features.

    The dataset must be a ``ReferencesAndQueries``.
    """

    default_prefix = "knn"

    def __init__(self, k: int = 5, **common: Any) -> None:
        super().__init__(**common)
        self.k = check_integer("k", k, 1)
        if "bins" in common:
            warn("KNNAccuracy ignores bins: votes are no probabilities, so it gives no `ece`.")

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if "is_reference" not in sample:
                raise BadValue("KNNAccuracy needs a dataset of type ReferencesAndQueries.")
            feature = sample["feature"].cpu().numpy()
            self.results.append((feature, int(sample["gt_label"]), sample["is_reference"]))

    def compute_metrics(self, results: list) -> dict[str, float]:
        rows, *columns = zip(*results, strict=True)
        features, (labels, known) = _stacked(rows), map(torch.tensor, columns)
        counts = self.dataset_meta["reference_counts"]
        self.train_counts = counts if self.train_counts is None else self.train_counts
        # At iNaturalist's size, the other ranks would time out waiting for a CPU.
        parts = (
            each.to(get_device()) for each in (features[~known], features[known], labels[known])
        )
        queries, references, voters = parts
        votes = knn_votes(queries, references, voters, len(counts), self.k).cpu()
        outcomes = list(map(outcome, votes.numpy(), labels[~known].tolist()))
        figures = super().compute_metrics(outcomes)
        del figures["ece"]  # votes are no probabilities
        return figures


class FeatureMeasures(BaseMetric):
    """Alignment, uniformity, neighbourhood uniformity and reasonability of the embeddings.

    The references of a ``ReferencesAndQueries`` are left out.

    Args:
        k: The nearest classes that make a neighbourhood.
        hierarchy: A file with a line ``PARENT CHILD`` an edge; reasonability needs it.
        class_ids: A file with each class's name in the hierarchy, one a line, where those are not
            the dataset's names.
        plot: An image file, for 2-dimensional embeddings and their targets on the circle.
    """

    default_prefix = "features"

    def __init__(
        self,
        k: int = 10,
        hierarchy: str | None = None,
        class_ids: str | None = None,
        plot: str | None = None,
        collect_device: str = "cpu",
        prefix: str | None = None,
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix)
        self.k = check_integer("k", k, 1)
        if class_ids and not hierarchy:
            warn("FeatureMeasures ignores class_ids without a hierarchy. Give both.")
        self.hierarchy, self.class_ids, self.plot = hierarchy, class_ids, plot
        self.distances: torch.Tensor | None = None
        self.targets: np.ndarray | None = None

    @BaseMetric.dataset_meta.setter
    def dataset_meta(self, dataset_meta: dict) -> None:
        """Set before training, so that a faulty hierarchy stops the run at once."""
        self._dataset_meta = dataset_meta
        if self.hierarchy is None:
            return
        names = list(dataset_meta["classes"])
        if self.class_ids is not None:
            ids = [line for _, line in numbered_lines(Path(self.class_ids))]
            if len(ids) != len(names):
                raise BadValue(f"{self.class_ids} must have {len(names)} lines, got {len(ids)}.")
            names = ids
        self.distances = torch.from_numpy(class_distances(Path(self.hierarchy), names))

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            scored = (sample["embedding"].cpu().numpy(), int(sample["gt_label"]))
            # One entry a sample, or mmengine could not remove the padding of several ranks.
            self.results.append(None if sample.get("is_reference") else scored)
        if "targets" in data_samples[0]:
            self.targets = data_samples[0]["targets"].cpu().numpy()

    def compute_metrics(self, results: list) -> dict[str, float]:
        rows, labels = zip(*filter(None, results), strict=True)
        embeddings = _stacked(rows)
        if self.plot is not None:
            names = (self.dataset_meta or {}).get("classes")
            draw_circle(embeddings.numpy(), np.array(labels), self.targets, names, Path(self.plot))
        return feature_measures(embeddings, torch.tensor(labels), self.k, self.distances)
