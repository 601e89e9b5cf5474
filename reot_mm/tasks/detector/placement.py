"""What a loss must know of MMDetection's heads. Reads attributes only, so it imports no toolkit."""

from typing import Any

from torch import Tensor, nn

from reot_mm.losses.placement import Placement


class InDetector(Placement):
    """A head's ``loss_cls``, which gets background samples too."""

    needs_background = True

    @property
    def fits(self) -> bool:
        modules = (base.__module__ for base in type(self.head).__mro__)
        return self.path.endswith("loss_cls") and any(name.startswith("mmdet.") for name in modules)

    def _is_a(self, *kinds: str) -> bool:
        return any(base.__name__ in kinds for base in type(self.head).__mro__)

    @property
    def background_index(self) -> int | None:
        if self.kind == "MultiInstanceBBoxHead":
            return 0
        return -1 if self._is_a("DETRHead", "MaskFormerHead") else None

    @property
    def applies_activation(self) -> bool:
        return self.kind != "DIIHead"  # Sparse R-CNN's predicts with a softmax of its own

    @property
    def wrappable_loss(self) -> str | None:
        # That head makes other targets for other losses, and tells them by their class.
        return "FocalLoss" if self._is_a("DETRHead") else None

    def background_share(self) -> float | None:
        roi_path, _, stage = self.path.rpartition(".")[0].partition(".bbox_head")
        sampler = getattr(self.model.get_submodule(roi_path), "bbox_sampler", None)
        sampler = sampler[int(stage[1:])] if sampler and stage else sampler
        if not 0 < (positives := getattr(sampler, "pos_fraction", 0)) < 1:
            return None
        negatives = getattr(sampler, "neg_pos_ub", -1)  # for each positive
        return min(1 - positives, negatives / (1 + negatives)) if negatives > 0 else 1 - positives

    def keep_in_graph(self) -> None:
        self.head.register_forward_hook(_keep_classifier_in_graph)


def _keep_classifier_in_graph(head: nn.Module, inputs: Any, outputs: Any) -> Any:
    """Without RoIs a bbox head skips its class loss, and DDP would wait for that gradient."""
    if not (head.training and len(outputs) == 2 and all(isinstance(x, Tensor) for x in outputs)):
        return None
    scores, boxes = outputs
    return (scores, boxes + scores.sum()) if len(scores) == 0 else None
