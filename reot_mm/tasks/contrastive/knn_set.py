"""The dataset on which nearest neighbours are scored."""

from typing import Any

from mmengine.registry import DATASETS
from torch.utils.data import ConcatDataset

from reot_mm.data.class_order import check_class_order
from reot_mm.data.counts import distinct_counts


class ReferencesAndQueries(ConcatDataset):
    """Training images and then scored ones, so that one validation pass serves ``KNNAccuracy``.

    Give both the test pipeline.
    """

    def __init__(self, references: Any, queries: Any) -> None:
        parts = [DATASETS.build(x) if isinstance(x, dict) else x for x in (references, queries)]
        check_class_order(*parts)
        super().__init__(parts)
        self.scored_part = parts[1]  # the references are training images on purpose
        self.metainfo = dict(parts[0].metainfo)
        self.metainfo["reference_counts"] = distinct_counts(parts[0])

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = super().__getitem__(index)
        sample["data_samples"].set_metainfo({"is_reference": index < self.cumulative_sizes[0]})
        return sample
