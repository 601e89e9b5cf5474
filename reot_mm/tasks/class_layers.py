"""Moves a checkpoint's classes to their places in another list of classes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reot_mm.data.text import loosely

# Their first axis has a block for each anchor, of the classes and then of any further outputs.
BY_ANCHOR = re.compile(r"cls(?!\.cum)|conv_logits|label_embedding|fc_mask_iou|^head\.fc\.")
BY_CLASS = re.compile(r"fc_reg\.")  # a block for each class


class ClassChange(NamedTuple):
    old: list[str]
    new: list[str]

    @property
    def sources(self) -> list[int | None]:
        """For each new class, its old label. Case and spaces count only where they must."""
        exact = {name: label for label, name in enumerate(self.old)}
        gone = exact.keys() - set(self.new)
        near = {loosely(name): label for name, label in exact.items() if name in gone}
        return [exact[x] if x in exact else near.pop(loosely(x), None) for x in self.new]

    def moved(self, key: str, stored: Tensor, shape: Sequence[int], step: int) -> Tensor | None:
        """A class that is new gets the mean of the old ones. None if the layout is not known.

        Args:
            shape: In the new model.
            step: By how much its first axis grows with each class.
        """
        count, sources = len(self.old), self.sources
        fits = [shape[0] + step * (count - len(self.new)), *shape[1:]] == list(stored.shape)
        if not (step and fits and (BY_CLASS.search(key) or BY_ANCHOR.search(key))):
            return None
        blocks = (
            stored.reshape(1, count, -1)
            if BY_CLASS.search(key)
            else stored.unflatten(0, (step, -1))
        )
        own, further = blocks[:, :count], blocks[:, count:]
        own = torch.cat([own, own.mean(1, keepdim=True)], 1)
        rows = [count if each is None else each for each in sources]
        return torch.cat([own[:, rows], further], 1).reshape(*shape)
