"""Import this before MMDetection, where mmcv has no compiled operators. From reot-mm, Apache-2.0."""


from importlib.abc import Loader
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from torch import Tensor
from typing import Any
import sys
import torch


class Refusal(Exception):
    """The base of every error of ours. Each kind is also the built-in error that fits it."""


class MissingPackage(Refusal, ImportError): ...


COMPILE = (
    "This mmcv has no compiled operators, and torchvision has no stand-in for that one. Install a "
    "compiled mmcv, such as conda-forge's, or choose a part that does without it."
)


def _missing(name: str) -> Any:
    """mmcv asks for all of its operators as it is imported, so only a call may fail."""
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*arguments: Any, **named: Any) -> None:
        raise MissingPackage(f"The model needs mmcv's operator {name}. {COMPILE}")

    return refuse


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    from torchvision.ops import nms

    widened = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return nms(widened, scores.float(), iou_threshold)


def _roi_settings(
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> tuple[float, int, int, int, bool]:
    if pool_mode == 0:
        raise MissingPackage(f"The model needs RoIAlign with pool_mode='max'. {COMPILE}")
    return spatial_scale, aligned_height, aligned_width, sampling_ratio, aligned


def roi_align_forward(
    maps: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **settings: Any
) -> None:
    from torchvision.ops import roi_align

    scale, height, width, ratio, aligned = _roi_settings(**settings)
    output.copy_(roi_align(maps, rois.to(maps.dtype), (height, width), scale, ratio, aligned))


def roi_align_backward(
    gradient: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, out: Tensor, **settings: Any
) -> None:
    import torchvision  # noqa: F401  (registers its operators)

    scale, height, width, ratio, aligned = _roi_settings(**settings)
    backward = torch.ops.torchvision._roi_align_backward
    rois = rois.to(gradient.dtype)
    out.copy_(backward(gradient, rois, scale, height, width, *out.shape, ratio, aligned))


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """``[N, K]``. The label K is background."""
    from torchvision.ops import sigmoid_focal_loss

    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().float().requires_grad_()
        loss = _focal_loss(logits, labels, weight, gamma, alpha).sum()
    out.copy_(torch.autograd.grad(loss, logits)[0])


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, places: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, places, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    places: Tensor,
    weights: Tensor,
    gradient: Tensor,
    *outs: Tensor,
    im2col_step: int,
) -> None:
    with torch.enable_grad():
        value, places, weights = (x.detach().requires_grad_() for x in (value, places, weights))
        attended = ms_deform_attn_forward(value, shapes, starts, places, weights, im2col_step)
    gradients = torch.autograd.grad(attended, (value, places, weights), gradient)
    for out, each in zip(outs, gradients, strict=True):
        out.copy_(each)


SUPPLIED = (
    nms,
    roi_align_forward,
    roi_align_backward,
    sigmoid_focal_loss_forward,
    sigmoid_focal_loss_backward,
    ms_deform_attn_forward,
    ms_deform_attn_backward,
)


class _StandIn(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin="torchvision") if name == "mmcv._ext" else None

    def exec_module(self, module: Any) -> None:
        vars(module).update({each.__name__: each for each in SUPPLIED}, __getattr__=_missing)


def supply_operators() -> None:
    """As the last place where Python looks, so a compiled mmcv always comes first."""
    sys.meta_path.append(_StandIn())


supply_operators()
