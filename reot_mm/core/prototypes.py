"""Recognises a class by its examples and by its name, and tells what is like no class.

Shapes: N samples, K classes, D numbers in a description, T of them from a vision-language model.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SCALE = 15.0  # of `directions`
NEVER = -1e4  # the offset of a class that is not predicted; a softmax of infinities would be NaN
WEIGHTS_FORMAT = 2


def strangeness(familiarity: Tensor) -> Tensor:
    """0 for what is like a class, and toward 1 the further it is from all."""
    below = (-familiarity).clamp(min=0)
    return below / (below + SCALE)


class Prototypes(nn.Module):
    """It treats all classes as equally common. ``prototype_fit`` fills it.

    Args:
        widths: Of each network's part in a description. A vision-language model's comes last.
        text_width: T, or 0 without such a model.
    """

    format: Tensor
    texts: Tensor  # [K, T]: each class's text vector, times the weight of its name
    offsets: Tensor  # [K]
    likeness: Tensor  # [K, T]: the text vectors as `unknown` weighs them
    bars: Tensor  # [K]: what reaches no class's is unknown

    def __init__(self, classes: int, widths: Sequence[int], text_width: int = 0) -> None:
        super().__init__()
        self.widths, width = list(widths), sum(widths)

        def fitted(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(shape), requires_grad=False)

        self.centre, self.whitening = fitted(width), fitted(width, width)
        # Each network's part of a direction is as long as that network's weight.
        self.directions, self.counts = fitted(classes, width), fitted(classes)
        for name, unfitted in self._since_format_2(text_width).items():
            self.register_buffer(name, unfitted)
        self.register_buffer("format", torch.tensor(WEIGHTS_FORMAT))

    def _since_format_2(self, text_width: int) -> dict[str, Tensor]:
        zeros = torch.zeros(len(self.counts))
        texts = torch.zeros(len(zeros), text_width)
        return {"texts": texts, "likeness": texts.clone(), "offsets": zeros, "bars": zeros + NEVER}

    def _load_from_state_dict(self, weights: dict, prefix: str, *rest: Any) -> None:
        """Format 1 has neither names nor ``unknown``, and all networks share one direction."""
        if f"{prefix}directions" in weights and f"{prefix}format" not in weights:
            added = self._since_format_2(self.texts.shape[1]) | {"format": torch.tensor(1)}
            weights |= {prefix + name: values for name, values in added.items()}
        if (stored := int(weights.get(f"{prefix}format", 1))) > WEIGHTS_FORMAT:
            raise RuntimeError(f"its prototypes have format {stored}. Upgrade reot-mm")
        super()._load_from_state_dict(weights, prefix, *rest)

    @property
    def is_fitted(self) -> bool:
        return bool(self.counts.any())

    @property
    def predicted(self) -> Tensor:
        """``[K]`` booleans: false for a class that is merely listed."""
        return self.offsets > NEVER / 2

    @property
    def tells_unknown(self) -> bool:
        return bool((self.bars > NEVER / 2).all())

    def whitened(self, vectors: Tensor) -> Tensor:
        """``[N, D]``, with each network's part of length 1."""
        whitened = (vectors.float() - self.centre) @ self.whitening
        parts = whitened.split(self.widths, dim=1) if int(self.format) > 1 else [whitened]
        return torch.cat([F.normalize(part) for part in parts], dim=1)

    def logits(self, vectors: Tensor, directions: Tensor | None = None) -> Tensor:
        """``[N, K]``. ``directions`` that were trained further may take the place of its own."""
        directions = self.directions if directions is None else directions
        logits = SCALE * self.whitened(vectors) @ directions.T + self.offsets
        return _with_texts(logits, vectors, self.texts)

    def familiarity(self, vectors: Tensor, logits: Tensor) -> Tensor:
        """``[N]``, with its own ``logits``: below 0 for a sample that is like no class."""
        return (_with_texts(logits, vectors, self.likeness) - self.bars).max(dim=1).values


def _with_texts(logits: Tensor, vectors: Tensor, texts: Tensor) -> Tensor:
    if width := int(texts.shape[1]):
        return logits + vectors[:, -width:].float() @ texts.T
    return logits
