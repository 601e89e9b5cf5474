"""A trained model whose class biases can be shifted, scored and saved."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.runner import save_checkpoint
from torch import Tensor, nn

from reot_mm.engine.checkpoints import load_strictly, read_checkpoint
from reot_mm.engine.hooks import CHECKPOINT_FORMAT
from reot_mm.engine.launch import build_runner

# The classifier heads whose logits are exactly one linear layer's output, with its place.
LAST_LAYERS = {"LinearClsHead": "fc", "VisionTransformerClsHead": "layers.head"}
ROI_HEADS = ("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
# In a config's text: what already moves a model away from its training shares.
CORRECTIONS = re.compile(
    r"(?:REOT|BalancedSoftmax|ClassBalanced|LDAM|Seesaw|EQLV2)Loss"
    r"|class_weight(?=['\"]?[=:] ?[\[(])"
)


class TrainedModel:
    def __init__(self, cfg: Config, checkpoint: str, work_dir: str) -> None:
        self.checkpoint = read_checkpoint(checkpoint)
        self.meta = self.checkpoint.get("meta", {})
        if record := self.meta.get("reot", {}).get("rebalanced"):
            raise ValueError(
                f"{checkpoint} is already rebalanced, and would be corrected twice. Start from "
                f"its source, {record['source']}."
            )
        self.cfg = _for_scoring(cfg, work_dir)
        self.runner = build_runner(self.cfg)
        self.model = self.runner.model.eval()
        self.is_detector = hasattr(self.model, "roi_head")
        self.layers = (
            _bbox_layers(self.model) if self.is_detector else _classifier_layer(self.model)
        )
        self.num_classes = self.layers[0].out_features - self.is_detector
        load_strictly(self.model, self.checkpoint, checkpoint)
        self.runner.call_hook("after_load_checkpoint", checkpoint=self.checkpoint)

    def training_correction(self) -> str | None:
        """What corrected the model in training, by the checkpoint's word or the config's."""
        stored = re.search(r"^model = .*?(?=^\w|\Z)", str(self.meta.get("cfg")), re.M | re.S)
        found = CORRECTIONS.search(f"{stored and stored[0]} {self.cfg.model.to_dict()}")
        counted = self.meta.get("reot", {}).get("loss_counts")
        return found[0] if found else "a loss that knew the class counts" if counted else None

    @contextmanager
    def shifted(self, offsets: Tensor) -> Iterator[None]:
        """Add ``[K]`` offsets to every stage's biases; a detector's background keeps its own."""
        originals = [layer.bias.data.clone() for layer in self.layers]
        for layer in self.layers:
            layer.bias.data[: self.num_classes] += offsets.to(layer.bias)
        try:
            yield
        finally:
            for layer, original in zip(self.layers, originals, strict=True):
                layer.bias.data.copy_(original)

    @torch.no_grad()
    def logits(self, loader: Any) -> Tensor:
        batches = (self.model.data_preprocessor(batch, False)["inputs"] for batch in loader)
        return torch.cat([self.model(inputs, mode="tensor").float().cpu() for inputs in batches])

    def score(self, split: str) -> dict[str, float]:
        return self.runner.val() if split == "val" else self.runner.test()

    def save(self, path: Path, record: dict[str, Any]) -> None:
        """Weights and notes only: an optimiser's or an EMA's state would undo the correction."""
        ours = {"format": CHECKPOINT_FORMAT, **self.meta.get("reot", {}), "rebalanced": record}
        weights = {key: value.cpu() for key, value in self.model.state_dict().items()}
        partial = path.with_name(f"{path.name}.partial")
        save_checkpoint({"meta": self.meta | {"reot": ours}, "state_dict": weights}, str(partial))
        partial.replace(path)


def _for_scoring(cfg: Config, work_dir: str) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.merge_from_dict({"work_dir": work_dir, "launcher": "none", "log_level": "ERROR"})
    cfg.load_from, cfg.resume = None, False
    # Nothing goes to the user's TensorBoard or W&B. mmengine keeps one visualizer a name.
    cfg.visualizer = {"type": "Visualizer", "name": work_dir, "vis_backends": []}
    cfg.default_hooks = {**cfg.get("default_hooks", {}), "checkpoint": None}
    cfg.default_hooks.pop("visualization", None)
    # EMAHook would swap its own copy of the weights in; a checkpoint's are already the averaged.
    cfg.custom_hooks = [h for h in cfg.get("custom_hooks") or [] if "EMA" not in str(h["type"])]
    for split in ("val", "test"):
        metrics = cfg.get(f"{split}_evaluator") or []
        for metric in metrics if isinstance(metrics, list) else [metrics]:
            if not metric.get("format_only"):
                metric.pop("outfile_prefix", None)  # keep the user's exported results
    return cfg


def _classifier_layer(model: nn.Module) -> list[nn.Linear]:
    head = getattr(model, "head", None) or getattr(model, "bbox_head", model)
    kind = type(head).__name__
    if kind not in LAST_LAYERS:
        raise ValueError(
            f"Cannot fold a correction into {kind}: that needs softmax logits that end in a bias. "
            f"It works for {', '.join(LAST_LAYERS)}, and Faster, Mask and Cascade R-CNN."
        )
    if getattr(head.loss_module, "use_sigmoid", False):  # type: ignore[attr-defined]
        raise ValueError(f"{kind} was trained with sigmoids, and the correction is a softmax's.")
    return [head.get_submodule(LAST_LAYERS[kind])]  # type: ignore[list-item]


def _bbox_layers(model: Any) -> list[nn.Linear]:
    heads = model.roi_head.bbox_head
    layers = []
    head: Any
    for head in heads if isinstance(heads, nn.ModuleList) else [heads]:
        layer = getattr(head, "fc_cls", None)
        if not (
            type(model.roi_head).__name__.removeprefix("Fast") in ROI_HEADS
            and isinstance(layer, nn.Linear)
            and layer.bias is not None
            and layer.out_features == head.num_classes + 1
            and not getattr(head.loss_cls, "use_sigmoid", False)
        ):
            raise ValueError(
                f"Cannot fold a correction into {type(model.roi_head).__name__} with "
                f"{type(head.loss_cls).__name__}: that needs one softmax over the classes and "
                "background, ending in a bias, as in Faster, Mask and Cascade R-CNN."
            )
        layers.append(layer)
    return layers
