"""Reads checkpoints, and holds the one check that weights fit a model."""

import io
import re
from collections import OrderedDict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn
from urllib.error import URLError

import torch
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import CheckpointLoader
from torch import nn

from reot_mm.environment import SAFE_LOAD_FIX
from reot_mm.errors import BadState, BadValue, FileFault, MissingFile
from reot_mm.files import written_whole

CHECKPOINT_FORMAT = 1  # of meta['reot'] and reot_random_state
# Weights that are stored for these, and that the model has no place for, would change its scores.
SCORING_PARTS = ("backbone.", "neck.", "head.", "bbox_head.", "roi_head.bbox_head.")


def read_checkpoint(name: str, advice: str = "Use another.") -> dict[str, Any]:
    if "://" not in name and not Path(name).expanduser().is_file():
        raise MissingFile(f"{name} is not a file. Name a checkpoint.")
    try:
        with redirect_stdout(io.StringIO()):
            checkpoint = CheckpointLoader.load_checkpoint(name, map_location="cpu", logger="silent")
    except (PermissionError, MemoryError):
        raise
    except URLError as error:
        raise FileFault(
            f"Could not download {name} ({error}). Fetch it, and name the file."
        ) from None
    # Bytes that are not a checkpoint can make the unpickler raise anything.
    except Exception as error:
        if "weights_only" in str(error).lower():
            raise BadState(
                f"This mmengine cannot load {name} on this torch. {SAFE_LOAD_FIX}"
            ) from None
        cause = " ".join(str(error).split())[:80]
        raise FileFault(
            f"{name} is damaged, or not a whole checkpoint ({cause}). {advice}"
        ) from None
    if not isinstance(checkpoint, dict):
        raise FileFault(f"{name} is not a checkpoint. Name one that training wrote.")
    our_entry(checkpoint.get("meta", {}))
    return checkpoint


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Whole or not at all. torch's own writer would tell of a full disk in riddles."""
    torch.save(checkpoint, contents := io.BytesIO())
    with written_whole(path) as partial:
        partial.write_bytes(contents.getbuffer())


def stored_weights(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """By their names in a model that is not wrapped for several ranks."""
    source = checkpoint.get("state_dict", checkpoint)
    stored: Any = OrderedDict((re.sub(r"^(module\.)+", "", key), source[key]) for key in source)
    stored._metadata = getattr(source, "_metadata", {})
    return stored


def our_entry(holder: dict[str, Any], key: str = "reot") -> dict[str, Any]:
    """What we have stored in a checkpoint, or nothing."""
    entry = holder.get(key) or {}
    if entry.get("format", CHECKPOINT_FORMAT) != CHECKPOINT_FORMAT:
        raise BadValue(
            f"The checkpoint's '{key}' entry has format {entry['format']}, and this release reads "
            f"format {CHECKPOINT_FORMAT}. Upgrade reot-mm."
        )
    return entry


def unwrapped(model: Any) -> Any:
    """Without the wrappers for several ranks and for test-time augmentation."""
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def load_weights(
    model: nn.Module,
    checkpoint: dict[str, Any],
    name: str,
    only: str = "",
    resizable: tuple[str, ...] = (),
) -> list[str]:
    """Refuses weights that do not fit. mmengine would warn, and go on with random ones.

    Args:
        only: Load just the weights whose names start so.
        resizable: Layers that are left as they are where their size differs. Those are returned.
    """
    stored = stored_weights(checkpoint)
    shapes = {key: each.shape for key, each in model.state_dict().items()}
    resized = [key for key in shapes.keys() & stored.keys() if stored[key].shape != shapes[key]]
    for key in [key for key in stored if not key.startswith(only) or key in resized]:
        # Some backbones adapt their position tables as they load.
        if not key.startswith(only) or key.startswith(resizable):
            del stored[key]
        elif key.endswith((".weight", ".bias")):
            _refuse(name, f"{key} is {list(stored[key].shape)}, not {list(shapes[key])}")
    try:
        # What is missing is known only after loading, since some backbones rename old keys.
        missing, spare = model.load_state_dict(stored, strict=False)
    except RuntimeError as error:
        _refuse(name, " ".join(str(error).split())[:300])
    trained = dict(model.named_parameters())
    for key in missing:
        needed = key in trained or "head." in key or "running_" in key
        if needed and key.startswith(only) and not key.startswith(resizable):
            _refuse(name, f"it lacks {key}")
    for key in spare:
        needed = key.endswith(".weight") or "head." in key
        if needed and key.startswith(SCORING_PARTS) and not key.startswith(resizable):
            _refuse(name, f"the model has no {key}")
    return sorted({key.rpartition(".")[0] for key in missing if key.startswith(resizable)})


def _refuse(name: str, fault: str) -> NoReturn:
    raise BadValue(
        f"{name} does not fit the config's model: {fault}. Give the config, --loss and "
        "--cfg-options that trained it."
    ) from None
