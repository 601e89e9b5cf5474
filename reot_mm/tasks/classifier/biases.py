"""Where a classifier's head keeps the numbers that it adds to its logits."""

from typing import Any

from torch import Tensor

from reot_mm.errors import BadValue

# The classifier heads whose logits are exactly one linear layer's output, with its place.
LAST_LAYERS = {"LinearClsHead": "fc", "VisionTransformerClsHead": "layers.head"}
UNADJUSTED_HEADS = {
    "LogitAdjustedClsHead": "LinearClsHead",
    "LogitAdjustedCosineClsHead": "CosineClsHead",
}


def class_bias(head: Any) -> Tensor:
    """The ``[K]`` numbers that a head adds to its logits, to be changed in place."""
    kind = UNADJUSTED_HEADS.get(type(head).__name__, type(head).__name__)
    if kind == "CosineClsHead":
        return head.own_offset()
    if kind not in LAST_LAYERS:
        raise BadValue(
            f"Cannot fold a correction into {kind}: that needs softmax logits that end in a "
            f"bias, as in CosineClsHead, {' and '.join(LAST_LAYERS)}."
        )
    if getattr(head.loss_module, "use_sigmoid", False):
        raise BadValue(f"{kind} was trained with sigmoids, and the correction is a softmax's.")
    return head.get_submodule(LAST_LAYERS[kind]).bias.data
