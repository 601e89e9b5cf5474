"""A trained model whose class biases can be shifted, scored and saved."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from reot_mm.data.counts import ClassCounts
from reot_mm.errors import BadValue
from reot_mm.features.lora import merged
from reot_mm.runtime.checkpoints import write_checkpoint
from reot_mm.runtime.config_parts import as_list, type_name
from reot_mm.runtime.record import amend
from reot_mm.runtime.threshold_hook import chosen_threshold
from reot_mm.tasks import family_of
from reot_mm.workflows.runners import build_runner


class TrainedModel:
    def __init__(self, cfg: Config, checkpoint: str, work_dir: str) -> None:
        self.cfg, self.family = _for_scoring(cfg, work_dir), family_of(cfg)
        self.runner = build_runner(self.cfg)
        biases = self.family.class_biases(self.runner.model)
        self.num_classes = len(biases[0]) - self.family.has_background
        kind = self.family.predictor or self.family.refuse("`reot rebalance`")
        self.predictor: Any = kind(self.family, self.cfg, checkpoint, self.runner.model)
        self.model, self.record = self.predictor.model, self.predictor.record
        self.class_order = self.record.class_order
        if record := self.record.rebalanced:
            raise BadValue(
                f"{checkpoint} is already rebalanced, and would be corrected twice. Start from "
                f"its source, {record['source']}."
            )
        self.runner.call_hook("after_load_checkpoint", checkpoint={"meta": self.predictor.meta})

    def training_correction(self) -> str | None:
        """What corrected the model in training, by the checkpoint's word or the config's."""
        stored = self.record.config
        if stored is None and self.record.loss_counts:
            return "a loss that knew the class counts"
        corrections = map(self.family.correction_in, filter(None, [stored, self.cfg]))
        return next(filter(None, corrections), None)

    def training_offsets(self, counts: list[float]) -> Tensor | None:
        """What that correction took off the logits; None if that is unknown."""
        configs = filter(None, [self.record.config, self.cfg])
        if (cfg := next(filter(self.family.correction_in, configs), None)) is None:
            return None
        known = ClassCounts(self.record.train_counts or counts, counts)
        return self.family.training_offsets(cfg, known, self.record.schedule)

    @contextmanager
    def shifted(self, offsets: Tensor) -> Iterator[None]:
        """Add ``[K]`` offsets to every stage's biases; a detector's background keeps its own."""
        biases = self.family.class_biases(self.model)
        originals = [bias.clone() for bias in biases]
        for bias in biases:
            bias[: self.num_classes] += offsets.to(bias)
        try:
            yield
        finally:
            for bias, original in zip(biases, originals, strict=True):
                bias.copy_(original)

    def logits(self, loader: Any) -> Tensor:
        return torch.cat(list(map(self.predictor.logits, loader)))

    def score(self, split: str) -> dict[str, float]:
        self.class_order.check(getattr(self.runner, f"{split}_dataloader").dataset)
        return self.runner.val() if split == "val" else self.runner.test()

    def save(
        self, path: Path, record: dict[str, Any], metrics: dict[str, float] | None = None
    ) -> None:
        """Weights and notes only: an optimiser's or an EMA's state would undo the correction.

        ``metrics`` are those of its validation, which choose a detector's threshold.
        """
        weights = {key: value.cpu() for key, value in merged(self.model.state_dict()).items()}
        checkpoint = {"meta": self.predictor.meta, "state_dict": weights}
        amend(checkpoint, rebalanced=record, threshold=chosen_threshold(self.model, metrics or {}))
        write_checkpoint(path, checkpoint)


def _for_scoring(cfg: Config, work_dir: str) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.merge_from_dict({"work_dir": work_dir, "launcher": "none", "log_level": "ERROR"})
    cfg.load_from, cfg.resume = None, False
    # Nothing goes to the user's TensorBoard or W&B. mmengine keeps one visualizer a name.
    cfg.visualizer = {"type": "Visualizer", "name": work_dir, "vis_backends": []}
    cfg.default_hooks = {**cfg.get("default_hooks", {}), "checkpoint": None}
    cfg.default_hooks.pop("visualization", None)
    # EMAHook would swap its own copy of the weights in; a checkpoint's are already the averaged.
    cfg.custom_hooks = [h for h in cfg.get("custom_hooks") or [] if "EMA" not in type_name(h)]
    for split in ("val", "test"):
        for metric in as_list(cfg.get(f"{split}_evaluator")):
            if not metric.get("format_only"):
                metric.pop("outfile_prefix", None)  # keep the user's exported results
    return cfg
