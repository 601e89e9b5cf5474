"""Rows of numbers on disk, by the ids of their samples. Several processes can add to one folder."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from reot_mm.checks import SECONDS_BETWEEN_LOGS

from .cache import read_arrays, write_arrays


class Rows:
    def __init__(self, folder: Path, kind: torch.dtype = torch.float16) -> None:
        self.folder, self.rows, self._kind = folder, dict[bytes, Tensor](), kind
        self._unsaved, self._saved = list[bytes](), time.monotonic()
        for ids, vectors in filter(None, map(read_arrays, sorted(folder.glob("*.npz")))):
            self.rows.update(zip(map(bytes, ids.numpy()), vectors, strict=True))

    def add(self, ids: Sequence[bytes], vectors: Tensor) -> None:
        self.rows.update(zip(ids, vectors.to("cpu", self._kind), strict=True))
        self._unsaved += ids
        if time.monotonic() - self._saved > SECONDS_BETWEEN_LOGS:  # a stopped run keeps its work
            self.save()

    def of(self, ids: Sequence[bytes]) -> Tensor:
        return torch.stack([self.rows[each] for each in ids])

    def save(self) -> None:
        if ids := self._unsaved:
            table = torch.frombuffer(bytearray().join(ids), dtype=torch.uint8).view(len(ids), -1)
            write_arrays(self.folder / f"{uuid.uuid4().hex}.npz", (table, self.of(ids)))
        self._unsaved, self._saved = [], time.monotonic()
