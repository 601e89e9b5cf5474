"""Remembers the score threshold that validation chose, beside the checkpoints.

mmengine saves a checkpoint before it validates, so the threshold cannot be in it. It is found by a
digest of the weights, and so never meets other weights, whatever the files are called.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner
from torch import nn

from reot_mm.checks import warn
from reot_mm.files import read_stored, write_json

from .checkpoints import unwrapped
from .configs import scores_val_as_test

FORMAT = 1


def _path(folder: Path, model: nn.Module) -> Path:
    digest = hashlib.sha256(getattr(model, "scoring_settings", "").encode())
    for weight in model.parameters():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return folder / "thresholds" / f"{digest.hexdigest()[:16]}.json"


def note_threshold(folder: Path, model: nn.Module, metrics: dict[str, Any]) -> None:
    """That of masks if they were scored, and else of boxes. Without a right detection, none."""
    keys = sorted(key for key in metrics if key.endswith("_macro_F1_threshold") and metrics[key])
    try:
        if keys:
            chosen = {"metric": keys[-1], "threshold": float(metrics[keys[-1]])}
            write_json(_path(folder, model), {"format": FORMAT, "chosen": chosen})
    except OSError as error:  # a checkpoint may lie in a folder that is only to be read
        warn(f"The score threshold is not saved for `reot predict`: {error}")


def noted_threshold(checkpoint: str, model: nn.Module) -> float | None:
    stored = read_stored(_path(Path(checkpoint).parent, model), "chosen", FORMAT, "Delete it.")
    return stored["chosen"]["threshold"] if stored else None


class ThresholdHook(Hook):
    priority = "VERY_HIGH"  # before EMAHook puts the training weights back

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        saving = (
            getattr(x, "out_dir", None) for x in runner.hooks if isinstance(x, CheckpointHook)
        )
        self._note(runner, next(saving, None) or runner.work_dir, metrics)

    def after_test_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        cfg = runner.cfg
        validates = scores_val_as_test(cfg)
        if validates and cfg.get("load_from") and "module" not in cfg.model:  # not with --tta
            self._note(runner, os.path.dirname(cfg.load_from), metrics)

    def _note(self, runner: Runner, folder: str, metrics: dict[str, Any] | None) -> None:
        if runner.rank == 0 and "://" not in str(folder):
            note_threshold(Path(folder), unwrapped(runner.model), metrics or {})
