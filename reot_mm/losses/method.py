"""What a name given to ``--loss`` stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

# Part of the recipe, not of the method, so every method keeps them.
RECIPE_KEYS = ("loss_weight", "label_smoothing", "ignore_index", "temperature")


@dataclass(frozen=True)
class Method:
    """A loss's config, and what else it needs.

    Attributes:
        schedule: The settings of its QSchedulerHook; None if it follows no schedule.
        head: What replaces a LinearClsHead.
        shares: The settings that it takes over from any loss that it replaces.
        keeps_own: Whether a config that already has this loss keeps its settings and schedule.
        from_head: The settings that it copies from its head.
        built_on: Gives the settings that it starts from, given the loss that it replaces.
    """

    loss: dict[str, Any]
    schedule: dict[str, Any] | None = None
    head: str | None = None
    shares: Sequence[str] = RECIPE_KEYS
    keeps_own: bool = False
    needs_counts: bool = True
    from_head: Sequence[str] = ()
    built_on: Callable[[dict[str, Any]], dict[str, Any]] | None = None


def methods_of(*losses: type["Declared"]) -> dict[str, Method]:
    """From what each class declares: its ``names``, with the settings that each name fixes."""
    return {
        name: Method(
            {"type": loss.__name__} | settings,
            loss.default_schedule if loss.follows_schedule else None,
            loss.head_type,
            (*RECIPE_KEYS, *loss.shared_keys),
            loss.keeps_own_settings,
            from_head=loss.from_head,
        )
        for loss in losses
        for name, settings in loss.names.items()
    }


def not_compiled(forward: Callable) -> Callable:
    """``torch.compile`` would freeze the schedule's plain attributes at their first values."""
    return torch._disable_dynamo(forward)  # unlike torch.compiler.disable, it imports nothing yet


class Declared:
    """What a loss says about itself. Commands and hooks read this, and never its class's name."""

    names: ClassVar[dict[str, dict[str, Any]]] = {}
    follows_schedule = False  # whether QSchedulerHook sets its `ramp`
    default_schedule: ClassVar[dict[str, Any]] = {}
    head_type: str | None = None
    shared_keys: tuple[str, ...] = ()
    from_head: tuple[str, ...] = ()
    keeps_own_settings = False
    has_background = False  # whether a detector can use it

    @classmethod
    def corrects(cls, settings: dict[str, Any]) -> bool:
        """Whether it moves a model away from the class shares that training draws."""
        return False
