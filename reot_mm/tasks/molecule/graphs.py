"""What the molecule datasets share: graphs with OGB's features, and a label for each task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torch_geometric.data import Data

from reot_mm.data.counts import MISSING


def as_graph(features: dict[str, Any]) -> Data:
    """From the dict of arrays that OGB's readers give."""
    return Data(
        x=torch.tensor(features["node_feat"]),
        edge_index=torch.tensor(features["edge_index"]),
        edge_attr=torch.tensor(features["edge_feat"]),
    )


class Molecules(Dataset):
    """``labels`` are ``[molecules, tasks]`` of 0, 1 or ``MISSING``."""

    def __init__(
        self,
        features: Sequence[dict[str, Any]],
        labels: np.ndarray,
        tasks: Sequence[str],
        classes: Sequence[str] = ("0", "1"),
    ) -> None:
        self.metainfo = {"classes": tuple(classes), "tasks": tuple(tasks)}
        self.labels = labels.astype(np.int64)
        self.graphs = list(map(as_graph, features))
        for graph, row in zip(self.graphs, torch.from_numpy(self.labels), strict=True):
            graph.y = row[None]

    def full_init(self) -> None:
        """Wrappers call it; the molecules are already read."""

    def get_data_info(self, index: int) -> dict[str, Any]:
        labels = self.labels[index].tolist()
        graph = self.graphs[index]
        info = {"task_labels": labels, "graph_arrays": (graph.x, graph.edge_index, graph.edge_attr)}
        # With one task, samplers and subsets can treat it as any classification set.
        return info | ({"gt_label": labels[0]} if len(labels) == 1 else {})

    def get_cat_ids(self, index: int) -> list[int]:
        return [2 * task + int(y) for task, y in enumerate(self.labels[index]) if y != MISSING]

    def __getitem__(self, index: int) -> Data:
        return self.graphs[index]

    def __len__(self) -> int:
        return len(self.graphs)
