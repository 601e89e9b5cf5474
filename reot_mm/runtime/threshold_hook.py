"""Keeps the score threshold that validation chose, with a digest of the weights that it is for.

Training puts it into the checkpoint's record. Scoring changes no checkpoint: for a model that has
chosen none, it leaves a note in the folder ``thresholds`` beside it.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from reot_mm.checks import warn
from reot_mm.files import read_stored, write_json

from .checkpoints import read_checkpoint, unwrapped, write_checkpoint
from .configs import same_samples, scores_val_as_test
from .record import ModelRecord, Threshold, amend

FORMAT = 1  # of a note


def scoring_digest(model: nn.Module) -> str:
    digest = hashlib.sha256(getattr(model, "scoring_settings", "").encode())
    for weight in model.parameters():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def best_threshold(metrics: Mapping[str, Any]) -> float | None:
    """That of masks if they were scored, and else of boxes. Without a right detection it is 0."""
    values = [float(metrics[x]) for x in sorted(metrics) if x.endswith("_macro_F1_threshold")]
    return next(filter(None, values[::-1]), 0.0) if values else None


def chosen_threshold(model: nn.Module, metrics: dict[str, Any]) -> Threshold | None:
    value = best_threshold(metrics)
    return None if value is None else Threshold(value, scoring_digest(model))


def _noted(path: Path) -> float | None:
    stored = read_stored(path, "chosen", FORMAT, "Delete it.")
    return stored["chosen"]["threshold"] if stored else None


def threshold_of(record: ModelRecord, checkpoint: str, model: nn.Module) -> Threshold | None:
    """The one that these very weights have chosen, or else one that was carried over."""
    own = scoring_digest(model)
    if record.threshold and record.threshold.weights == own:
        return record.threshold if record.threshold.value else None
    if value := _noted(Path(checkpoint).parent / "thresholds" / f"{own}.json"):
        return Threshold(value, own)
    return record.threshold if record.threshold and not record.threshold.weights else None


def carried_threshold(record: ModelRecord, checkpoint: str) -> Threshold | None:
    """For a model that is made of this one, until it has chosen its own."""
    notes = list(Path(checkpoint).parent.glob("thresholds/*.json"))
    value = record.threshold.value if record.threshold else None
    if notes and not (record.threshold and record.threshold.weights):
        value = _noted(max(notes, key=lambda path: path.stat().st_mtime_ns))
    return Threshold(value, None) if value else None


class ThresholdHook(Hook):
    priority = "VERY_HIGH"  # before EMAHook puts the training weights back

    def __init__(self) -> None:
        self._chosen: Threshold | None = None
        self._known: Threshold | None = None  # of the model that is tested
        self._is_saved, self._loaded = False, ModelRecord()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._loaded = ModelRecord.of(checkpoint)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._chosen, self._is_saved = None, False

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._is_saved = True
        if self._chosen:  # the best checkpoint is saved after its validation, and any other before
            amend(checkpoint, threshold=self._chosen)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        if runner.rank != 0:
            return
        self._chosen = chosen_threshold(unwrapped(runner.model), metrics or {})
        last = Path(runner.message_hub.get_info("last_ckpt") or "")
        if self._chosen and self._is_saved and last.is_file():
            amend(checkpoint := read_checkpoint(str(last)), threshold=self._chosen)
            write_checkpoint(last, checkpoint)
        elif self._chosen and not runner.iter:  # a stage of a comparison that does not train
            _note(Path(runner.work_dir), self._chosen)

    def before_test_epoch(self, runner: Runner) -> None:
        source, self._known = runner.cfg.get("load_from") or "", None
        metrics = [x for x in runner.test_evaluator.metrics if hasattr(x, "model_threshold")]
        if metrics and Path(source).is_file():
            self._known = threshold_of(self._loaded, source, unwrapped(runner.model))
        for metric in metrics if self._known and self._known.weights else ():
            metric.model_threshold = self._known and self._known.value

    def after_test_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        cfg, model = runner.cfg, unwrapped(runner.model)
        source, is_augmented = cfg.get("load_from") or "", "module" in cfg.model
        if runner.rank != 0 or is_augmented or not Path(source).is_file():
            return
        chosen = chosen_threshold(model, metrics or {}) if scores_val_as_test(cfg) else None
        stored, known = self._loaded.threshold, self._known
        # Also where its own validation found nothing: a threshold would then be of other data.
        if not chosen or any(each and each.weights == chosen.weights for each in (stored, known)):
            return
        if not (stored or known) or self._is_own_validation(cfg):
            _note(Path(source).parent, chosen)

    def _is_own_validation(self, cfg: Any) -> bool:
        made_by: Any = self._loaded.config or {}
        own = made_by.get("val_dataloader") or made_by.get("test_dataloader")
        scored = cfg.test_dataloader.dataset
        return not own or _same_labels(own["dataset"], scored)


def _same_labels(first: Any, second: Any) -> bool:
    """A long list of classes may be in the config or in a file."""
    return same_samples(*({**each, "metainfo": None} for each in (first, second)))


def _note(folder: Path, chosen: Threshold) -> None:
    if not chosen.value:
        return
    contents = {"format": FORMAT, "chosen": {"threshold": chosen.value}}
    try:
        write_json(folder / "thresholds" / f"{chosen.weights}.json", contents)
    except OSError as error:  # a checkpoint may lie in a folder that is only to be read
        warn(f"The score threshold is not saved for `reot predict`: {error}")
