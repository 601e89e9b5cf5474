"""A trained model whose class biases can be shifted, scored and saved."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.runner import save_checkpoint
from torch import Tensor

from reot_mm.data.class_order import ClassOrder
from reot_mm.data.counts import ClassCounts
from reot_mm.errors import BadValue
from reot_mm.features.lora import merged
from reot_mm.files import written_whole
from reot_mm.runtime.checkpoints import (
    CHECKPOINT_FORMAT,
    our_entry,
    stored_config,
)
from reot_mm.runtime.config_parts import as_list, type_name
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
        self.model, self.meta = self.predictor.model, self.predictor.meta
        self.class_order = ClassOrder.of_checkpoint(self.meta)
        if record := our_entry(self.meta).get("rebalanced"):
            raise BadValue(
                f"{checkpoint} is already rebalanced, and would be corrected twice. Start from "
                f"its source, {record['source']}."
            )
        self.runner.call_hook("after_load_checkpoint", checkpoint={"meta": self.meta})

    def training_correction(self) -> str | None:
        """What corrected the model in training, by the checkpoint's word or the config's."""
        stored = stored_config(self.meta)
        if stored is None and our_entry(self.meta).get("loss_counts"):
            return "a loss that knew the class counts"
        corrections = map(self.family.correction_in, filter(None, [stored, self.cfg]))
        return next(filter(None, corrections), None)

    def training_offsets(self, counts: list[float]) -> Tensor | None:
        """What that correction took off the logits; None if that is unknown."""
        entry, configs = our_entry(self.meta), filter(None, [stored_config(self.meta), self.cfg])
        if (cfg := next(filter(self.family.correction_in, configs), None)) is None:
            return None
        known = ClassCounts(entry.get("train_counts") or counts, counts)
        return self.family.training_offsets(cfg, known, entry.get("schedule"))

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

    def save(self, path: Path, record: dict[str, Any]) -> None:
        """Weights and notes only: an optimiser's or an EMA's state would undo the correction."""
        ours = {"format": CHECKPOINT_FORMAT, **our_entry(self.meta), "rebalanced": record}
        weights = {key: value.cpu() for key, value in merged(self.model.state_dict()).items()}
        with written_whole(path) as partial:
            save_checkpoint(
                {"meta": self.meta | {"reot": ours}, "state_dict": weights}, str(partial)
            )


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
