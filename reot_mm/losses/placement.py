"""Where a loss stands in a model. A family says more of its own heads in a subclass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Placement:
    model: nn.Module
    path: str
    loss: Any
    head: nn.Module

    needs_background = False  # whether the loss gets background samples too

    def __str__(self) -> str:
        return f"{type(self.loss).__name__} at {self.path}"

    @property
    def fits(self) -> bool:
        """Whether this class describes the place."""
        return True

    @property
    def kind(self) -> str:
        return type(self.head).__name__

    @property
    def background_index(self) -> int | None:
        """Of a head that has a logit for background, and does not tell its loss."""
        return None

    @property
    def applies_activation(self) -> bool:
        """Whether a head that asks the loss for its channels also predicts through it."""
        return True

    @property
    def wrappable_loss(self) -> str | None:
        """The only loss of its own that may be wrapped, if the head is so particular."""
        return None

    def background_share(self) -> float | None:
        """Among the samples that the loss gets, where the model's settings tell it."""
        return None

    def keep_in_graph(self) -> None:
        """Make sure that the classifier gets a gradient at every step."""


def find_losses(model: nn.Module) -> Iterator[Placement]:
    """Every loss in the model that needs class counts, with its surroundings."""
    for path, module in model.named_modules():
        if hasattr(module, "set_class_counts"):
            head = model.get_submodule(path.rpartition(".")[0])
            kinds = [*Placement.__subclasses__(), Placement]
            yield next(x for x in (kind(model, path, module, head) for kind in kinds) if x.fits)
