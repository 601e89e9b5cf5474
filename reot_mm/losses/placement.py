"""Where a loss stands in a model. Reads attributes only, so it imports no toolkit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from reot_mm.errors import BadValue


class Placement(NamedTuple):
    path: str
    loss: Any
    head: nn.Module
    roi_sampler: Any

    def __str__(self) -> str:
        return f"{type(self.loss).__name__} at {self.path}"

    @property
    def kind(self) -> str:
        return type(self.head).__name__

    def is_a(self, *kinds: str) -> bool:
        return any(base.__name__ in kinds for base in type(self.head).__mro__)

    @property
    def needs_background(self) -> bool:
        """MMDetection's heads give their ``loss_cls`` background samples too."""
        modules = (base.__module__ for base in type(self.head).__mro__)
        return self.path.endswith("loss_cls") and any(name.startswith("mmdet.") for name in modules)

    def background_share(self) -> float:
        positives = getattr(self.roi_sampler, "pos_fraction", 0)
        if not 0 < positives < 1:
            raise BadValue(
                f"{self} has background='joint', but no RoI sampler whose pos_fraction tells "
                "background's share. Give background_share, or use background='separate'."
            )
        negatives = getattr(self.roi_sampler, "neg_pos_ub", -1)  # for each positive
        return min(1 - positives, negatives / (1 + negatives)) if negatives > 0 else 1 - positives


def find_losses(model: nn.Module) -> Iterator[Placement]:
    """Every loss in the model that needs class counts, with its surroundings."""
    roi_samplers: dict[object, object] = {}
    for path, module in model.named_modules():  # parents come first
        if hasattr(module, "bbox_sampler") and hasattr(module, "bbox_head"):
            heads, samplers = module.bbox_head, module.bbox_sampler
            if isinstance(heads, nn.ModuleList):
                roi_samplers.update(zip(heads, samplers, strict=True))  # type: ignore[arg-type]
            else:
                roi_samplers[heads] = samplers
        if hasattr(module, "set_class_counts"):
            head = model.get_submodule(path.rpartition(".")[0])
            yield Placement(path, module, head, roi_samplers.get(head))


def keep_classifier_in_graph(head: nn.Module, inputs: Any, outputs: Any) -> Any:
    """Without RoIs a bbox head skips its class loss, and DDP would wait for that gradient."""
    if not (head.training and len(outputs) == 2 and all(isinstance(x, Tensor) for x in outputs)):
        return None
    scores, boxes = outputs
    return (scores, boxes + scores.sum()) if len(scores) == 0 else None
