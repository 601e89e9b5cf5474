"""A classifier's cached features by image file, so that a run need not decode any image.

``MODEL/PREPROCESSING/*.npz`` each hold rows of the feature cache, with a digest of each row's file.
"""

import uuid
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from .cache import read_arrays, write_arrays


class FeatureTable:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows: dict[bytes, Tensor] = {}
        for digests, vectors in filter(None, map(read_arrays, sorted(folder.glob("*.npz")))):
            self.rows.update(zip(map(bytes, digests.numpy()), vectors.float(), strict=True))

    def add(self, rows: dict[bytes, Tensor]) -> None:
        digests = torch.frombuffer(bytearray().join(rows), dtype=torch.uint8).view(len(rows), -1)
        vectors = torch.stack(list(rows.values()))
        write_arrays(self.folder / f"{uuid.uuid4().hex}.npz", (digests, vectors))
        self.rows.update(rows)

    def clear(self) -> None:
        for path in self.folder.glob("*.npz"):
            path.unlink(missing_ok=True)
        self.rows = {}


class FeatureSet(Dataset):
    """Stands in for ``dataset``, with ``[N, D]`` features in place of its images."""

    def __init__(self, dataset: Any, vectors: Tensor, samples: list[Any]) -> None:
        self.dataset, self.vectors, self.samples = dataset, vectors, samples
        self.metainfo, self.get_data_info = dataset.metainfo, dataset.get_data_info

    def __getitem__(self, index: int) -> int:
        return index

    def batch(self, indices: list[int]) -> dict[str, Any]:
        samples = [self.samples[index] for index in indices]
        return {"inputs": self.vectors[indices], "data_samples": samples}

    def __len__(self) -> int:
        return len(self.samples)
