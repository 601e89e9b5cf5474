"""Stand-ins for the parts of a detector that cannot be traced for images of every size."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models import SingleRoIExtractor
from torch import Tensor, nn
from torchvision import ops

from reot_mm.features.backbone import PATCH_STRIDE
from reot_mm.patches import replaced


class NMS(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, iou: float, limit: int) -> Tensor:
        return ops.nms(boxes, scores, iou)[:limit]

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float, limit: int) -> Any:
        def constant(value: Any) -> Any:
            return graph.op("Constant", value_t=torch.tensor(value))

        boxes = graph.op("Unsqueeze", boxes, constant([0]))
        scores = graph.op("Unsqueeze", scores, constant([0, 1]))
        kept = graph.op("NonMaxSuppression", boxes, scores, constant([limit]), constant([iou]))
        return graph.op("Gather", kept, constant(2), axis_i=1)


class _RoIAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, maps: Tensor, boxes: Tensor, _: Tensor, side: int, scale: float, ratio: int
    ) -> Tensor:
        return ops.roi_align(maps, F.pad(boxes, (1, 0)), side, scale, ratio, aligned=True)

    @staticmethod
    def symbolic(
        graph: Any, maps: Any, boxes: Any, images: Any, side: int, scale: float, ratio: int
    ) -> Any:
        return graph.op(
            "RoiAlign",
            maps,
            boxes,
            images,
            coordinate_transformation_mode_s="half_pixel",
            output_height_i=side,
            output_width_i=side,
            sampling_ratio_i=ratio,
            spatial_scale_f=scale,
        )


def _aligned(layer: Any, maps: Tensor, rois: Tensor) -> Tensor:
    settings = layer.output_size[0], layer.spatial_scale, layer.sampling_ratio
    return _RoIAlign.apply(maps, rois[:, 1:], rois[:, 0].long(), *settings)


def _from_own_level(extractor: Any, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
    """Reads every level, since a level may have no box."""
    if len(maps) == 1:
        return extractor.roi_layers[0](maps[0], rois)
    levels = extractor.map_roi_levels(rois, len(maps))[:, None, None, None]
    read = (layer(each, rois) for layer, each in zip(extractor.roi_layers, maps, strict=True))
    return torch.stack([each * (levels == level) for level, each in enumerate(read)]).sum(0)


def _resizing_matrices(old: int, longest: int) -> Tensor:
    """``[longest + 1, longest, old]``: for each new length, how timm resizes a ViT's positions."""
    table, identity = torch.zeros(longest + 1, longest, old), torch.eye(old)[None, None]
    for side in range(1, longest + 1):
        table[side, :side] = F.interpolate(identity, (side, old), mode="bicubic", antialias=True)
    return table


def _resampled(
    tables: dict[int, Tensor], positions: Tensor, new_size: Any, num_prefix_tokens: int, **_: Any
) -> Tensor:
    """For timm's function, whose antialiasing ONNX lacks."""
    old = math.isqrt(int(positions.shape[1]) - num_prefix_tokens)
    down, across = (tables[old][side][:side] for side in new_size)
    grid = down @ positions[0, num_prefix_tokens:].reshape(old, -1)
    grid = across @ grid.reshape(new_size[0], old, -1)
    return torch.cat([positions[:, :num_prefix_tokens], grid.flatten(0, 1)[None]], dim=1)


@contextmanager
def traceable(model: nn.Module, longest_side: int) -> Iterator[None]:
    vits: list[Any] = [x.timm_model for x in model.modules() if getattr(x, "gives_patches", False)]
    sides, longest = {x.patch_embed.grid_size[0] for x in vits}, longest_side // PATCH_STRIDE + 2
    resample = partial(_resampled, {old: _resizing_matrices(old, longest) for old in sides})
    with ExitStack() as stack:
        stack.enter_context(replaced(RoIAlign, "forward", _aligned))
        stack.enter_context(replaced(SingleRoIExtractor, "forward", _from_own_level))
        for module in {sys.modules[type(each).__module__] for each in vits}:
            stack.enter_context(replaced(module, "resample_abs_pos_embed", resample))
        yield


def pyramid_of(model: Any, images: Tensor) -> Sequence[Tensor]:
    """Of one normalised image, which is padded here."""
    step = model.data_preprocessor.pad_size_divisor
    below, right = ((step - side % step) % step for side in images.shape[2:])
    return model.extract_feat(F.pad(images, (0, right, 0, below)))


def cells_of(level: Tensor, stride: int) -> Tensor:
    """``[H W, 4]``: each cell's upper left corner, twice."""
    down, across = (torch.arange(side).float() * stride for side in level.shape[2:])
    y, x = torch.meshgrid(down, across, indexing="ij")
    return torch.stack([x, y, x, y], dim=-1).reshape(-1, 4)


def best_of(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """``topk``, of a level that may have fewer."""
    count: Any = torch._shape_as_tensor(scores)[0].clamp(max=most)
    return scores.topk(count)


def inside(boxes: Tensor, images: Tensor) -> Tensor:
    sides = torch._shape_as_tensor(images).float()
    return torch.min(boxes.clamp(min=0), sides[[3, 2, 3, 2]])
