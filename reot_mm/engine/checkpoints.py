"""Reads checkpoints, and loads weights without mmengine's leniency."""

from typing import Any

from mmengine.runner import CheckpointLoader
from torch import nn


def read_checkpoint(name: str) -> dict[str, Any]:
    return CheckpointLoader.load_checkpoint(name, map_location="cpu", logger="silent")


def load_strictly(model: nn.Module, checkpoint: dict[str, Any], name: str) -> None:
    """mmengine would warn of weights that do not fit, and go on with random ones."""
    stored = checkpoint.get("state_dict", checkpoint)
    try:
        model.load_state_dict({key.removeprefix("module."): each for key, each in stored.items()})
    except RuntimeError as error:
        raise ValueError(
            f"{name} does not fit the config's model. Give the config that trained it. "
            f"{' '.join(str(error).split())[:400]}"
        ) from None
