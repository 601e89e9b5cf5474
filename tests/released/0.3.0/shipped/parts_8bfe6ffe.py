"""The parts of an exported model that the toolkit lacks. From reot-mm, Apache-2.0."""


from PIL import Image
from collections.abc import Iterator
from collections.abc import Sequence
from contextlib import contextmanager
from functools import partial
from mmcv.ops import RoIAlign
from mmcv.ops import batched_nms
from mmcv.ops import nms
from mmdet.models import RPNHead
from mmdet.models import Shared2FCBBoxHead
from mmdet.models import SingleRoIExtractor
from mmdet.models import TwoStageDetector
from mmdet.models.layers import multiclass_nms
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.model import BaseModule
from mmengine.model import ModuleList
from mmengine.structures import InstanceData
from numbers import Integral
from numbers import Real
from timm.layers import BatchNormAct2d
from torch import Tensor
from torch import nn
from torch.nn.utils import parametrize
from typing import Any
from typing import NamedTuple
import math
import numpy as np
import sys
import timm
import torch
import torch.nn.functional as F


BACKBONES = ("convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m")


CROP_SIZE = 128


class Refusal(Exception):
    """The base of every error of ours. Each kind is also the built-in error that fits it."""


class BadValue(Refusal, ValueError): ...


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_range(name: str, value: float, low: float = 0, high: float = math.inf) -> float:
    if not (is_number(value) and low <= value <= high):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise BadValue(f"{name} must be a number {allowed}, got {value!r}.")
    return value


def check_integer(name: str, value: int, low: int, high: float = math.inf) -> int:
    if not isinstance(check_range(name, value, low, high), Integral):
        raise BadValue(f"{name} must be a whole number, got {value!r}.")
    return value


def _keeps_shape(layer: nn.Conv2d) -> bool:
    return (
        layer.groups == layer.in_channels == layer.out_channels
        and layer.stride == layer.dilation == (1, 1)
        and layer.padding == tuple((side - 1) / 2 for side in layer.kernel_size)
        and layer.padding_mode == "zeros"
    )


class _Frozen(torch.autograd.Function):
    """The input's gradient is the same convolution with the kernel turned round."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return F.conv2d(maps, weight, bias, padding="same", groups=len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,), (weight,) = gradients, context.saved_tensors
        turned = weight.flip(2, 3).to(gradient.dtype)
        return F.conv2d(gradient, turned, padding="same", groups=len(weight)), None, None


def _forward(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if maps.requires_grad and maps.device.type == "cpu":
        if _keeps_shape(layer) and not any(part.requires_grad for part in layer.parameters()):
            return _Frozen.apply(maps, layer.weight, layer.bias)
        maps = maps.contiguous()  # the gradient of channels-last maps takes five times as long
    return nn.Conv2d.forward(layer, maps)


def speed_up_depthwise(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def check_flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):  # the string 'false' would count as true
        raise BadValue(f"{name} must be True or False, got {value!r}.")
    return value


def is_plain_vit(model_name: str) -> bool:
    """Whether it has one resolution throughout, and timm can adapt it to any image size."""
    architecture = model_name.partition(".")[0]
    return timm.models.is_model_in_modules(architecture, ("vision_transformer", "deit", "eva"))


def _accept_merged(layer: Any, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if f"{prefix}weight" in weights:
        adapter = layer.parametrizations.weight[0]
        weights[prefix + FROZEN] = weights.pop(f"{prefix}weight")
        weights[prefix + UP], weights[prefix + DOWN] = torch.zeros_like(adapter.up), adapter.down


def _beside_the_weight(layer: Any, inputs: Tensor) -> Tensor:
    """Equal to the merged layer, without the cost of the whole weight's gradient."""
    parts = layer.parametrizations.weight
    change = F.linear(F.linear(inputs, parts[0].down), parts[0].up)
    return F.linear(inputs, parts.original, layer.bias) + change


class LowRank(nn.Module):
    """Adds ``up @ down`` to a weight. ``up`` starts at 0, so the model starts unchanged."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)


def add_adapters(model: nn.Module, rank: int = 16, share: float = 1.0) -> None:
    """To the last ``share`` of the linear layers and convolutions, but for grouped ones."""
    check_integer("The adapters' rank", rank, 1)
    check_range("The adapters' share", share, 0.01, 1)
    layers = [
        layer
        for layer in model.modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    ]
    for layer in layers[-math.ceil(share * len(layers)) :]:
        if type(layer) is nn.Linear:
            layer.forward = partial(_beside_the_weight, layer)  # type: ignore[method-assign]
        parametrize.register_parametrization(layer, "weight", LowRank(layer.weight, rank))
        layer._register_load_state_dict_pre_hook(_accept_merged, with_module=True)


PATCH_STRIDE = 16  # of a ViT's maps, whatever the size of its patches


class FileFault(Refusal, OSError): ...


class PretrainedBackbone(BaseModule):
    """Downloads its weights when training starts, so testing a checkpoint needs no network.

    Args:
        model_name: Such as ``'resnet18.a1_in1k'``.
        out_indices: The feature maps that a detector takes. Without them it gives pooled features.
            For a ViT they number its blocks. It then takes images of any size, and each map has
            stride 16.
        frozen: Train none of it.
        norm_eval: Keep BatchNorm's statistics, as small batches need.
        image_size: The side of its input, for a model that is built for one size, such as a ViT.
        mean_patch: Put a ViT's mean patch token beside its class token, which doubles the width.
        adapters: Train low-rank adapters on the frozen weights: ``dict(rank=16, share=1.0)``.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int] | None = None,
        frozen: bool = False,
        norm_eval: bool = False,
        image_size: int | None = None,
        mean_patch: bool = False,
        adapters: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.frozen, self.norm_eval = (
            check_flag("frozen", frozen),
            check_flag("norm_eval", norm_eval),
        )
        self.model_name, self.out_indices = model_name, out_indices
        self.image_size, self.mean_patch = image_size, check_flag("mean_patch", mean_patch)
        if mean_patch and not is_plain_vit(model_name):
            raise BadValue(f"mean_patch is for a ViT, and {model_name} is not one. Leave it out.")
        if adapters and not frozen:
            raise BadValue("Adapters train in place of the backbone's weights. Set frozen=True.")
        self.gives_patches = out_indices is not None and is_plain_vit(model_name)
        self.timm_model = self._create(pretrained=False).requires_grad_(not frozen)
        if out_indices is not None and getattr(self.timm_model, "output_fmt", "NCHW") not in (
            "NCHW",
            None,
        ):
            raise BadValue(f"{model_name} gives channels-last maps. Use a ViT, ResNet or ConvNeXt.")
        self._fused_norms = self._count_fused_norms()
        if adapters:
            add_adapters(self.timm_model, **adapters)
        speed_up_depthwise(self.timm_model)
        if self.gives_patches and not frozen:
            self._freeze_unused()

    @torch.enable_grad()
    def _freeze_unused(self) -> None:
        """Such as a ViT's pooling. DDP would wait for a gradient that never comes."""
        weights = list(self.timm_model.parameters())
        with torch.random.fork_rng([]):
            maps = self._patch_maps(torch.zeros(1, 3, 2 * PATCH_STRIDE, 2 * PATCH_STRIDE))
        gradients = torch.autograd.grad([each.sum() for each in maps], weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)

    def _count_fused_norms(self) -> int:
        return sum(isinstance(module, BatchNormAct2d) for module in self.modules())

    def _create(self, pretrained: bool) -> nn.Module:
        if self.out_indices is None:
            size: dict[str, Any] = {"img_size": self.image_size} if self.image_size else {}
            return timm.create_model(self.model_name, pretrained, num_classes=0, **size)
        if self.gives_patches:
            return timm.create_model(
                self.model_name, pretrained, num_classes=0, dynamic_img_size=True
            )
        indices = tuple(self.out_indices)
        return timm.create_model(
            self.model_name, pretrained, features_only=True, out_indices=indices
        )

    def init_weights(self) -> None:
        try:
            pretrained = self._create(pretrained=True)
        except (OSError, RuntimeError) as error:
            raise FileFault(
                f"Could not get the pretrained weights of {self.model_name}: "
                f"{' '.join(str(error).split())[:200]} Check the name and the network."
            ) from None
        self.timm_model.load_state_dict(pretrained.state_dict())

    def train(self, mode: bool = True) -> "PretrainedBackbone":
        if self._count_fused_norms() < self._fused_norms:
            raise BadValue(
                f"Converting the BatchNorms of {self.model_name} has dropped the activations that "
                "timm fuses with them. Leave out sync_bn, or choose a ResNet."
            )
        super().train(mode and not self.frozen)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.gives_patches:
            return self._patch_maps(images)
        if self.mean_patch:
            vit: Any = self.timm_model
            tokens = vit.forward_features(images)
            return (torch.cat([tokens[:, 0], tokens[:, vit.num_prefix_tokens :].mean(1)], 1),)
        features = self.timm_model(images)
        return (features,) if self.out_indices is None else tuple(features)

    def _patch_maps(self, images: Tensor) -> tuple[Tensor, ...]:
        vit: Any = self.timm_model
        # Resized so that a patch covers 16 pixels: anchors and RoIs need a whole stride.
        patches = [(side + PATCH_STRIDE - 1) // PATCH_STRIDE for side in images.shape[2:]]
        bottom, right = (PATCH_STRIDE * patches[axis] - images.shape[2 + axis] for axis in (0, 1))
        size = [n * side for n, side in zip(patches, vit.patch_embed.patch_size, strict=True)]
        images = F.interpolate(F.pad(images, (0, right, 0, bottom)), size, mode="bilinear")
        blocks = list(self.out_indices or ())
        return tuple(vit.forward_intermediates(images, blocks, norm=True, intermediates_only=True))


def _channels(backbone: Any) -> int:
    model = backbone.timm_model
    return model.embed_dim if backbone.gives_patches else model.feature_info.channels()[-1]


CROPS_AT_ONCE = 32


class CropReader(BaseModule):
    """For each backbone, the mean of its last feature map over the crop and over the box."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.backbones = ModuleList(
            PretrainedBackbone(name, out_indices=[-1], frozen=True) for name in names
        )
        self.width = 2 * sum(map(_channels, self.backbones))

    def load_pretrained(self) -> None:
        """As ``init_weights``, which would log every weight."""
        for backbone in self.backbones:
            backbone.init_weights()

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        device = next(self.parameters()).device
        return (torch.cat([self.read(part.to(device)) for part in crops.split(CROPS_AT_ONCE)]),)

    def read(self, crops: Tensor) -> Tensor:
        means = []
        for backbone in self.backbones:
            known = backbone.timm_model.pretrained_cfg
            mean, std = (255 * crops.new_tensor(known[x])[:, None, None] for x in ("mean", "std"))
            images = ((crops[:, :3] - mean) / std).contiguous(memory_format=torch.channels_last)
            (maps,) = backbone(images)
            box = F.adaptive_avg_pool2d(crops[:, 3:], (int(maps.shape[2]), int(maps.shape[3])))
            means += [maps.mean((2, 3)), (maps * box).sum((2, 3))]
        return torch.cat([F.normalize(each.float()) for each in means], dim=1)


BEYOND_THE_EDGE = (124, 116, 104)  # ImageNet's mean colour


SMALLEST_CROP = 32  # pixels of the photo


CONTEXT = 1.2  # a crop's side, over its box's longer side


def square_crops(rgb: np.ndarray, boxes: np.ndarray, size: int) -> np.ndarray:
    """``[N, 4, S, S]``: red, green and blue from 0 to 255, and 1 where the box is."""
    centres = np.abs((np.arange(size) + 0.5) / size - 0.5)
    crops = np.empty((len(boxes), 4, size, size), np.float32)
    for crop, (x1, y1, x2, y2) in zip(crops, boxes.tolist(), strict=True):
        side = round(max(SMALLEST_CROP, CONTEXT * max(x2 - x1, y2 - y1)))
        left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
        inside = rgb[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
        square = Image.new("RGB", (side, side), BEYOND_THE_EDGE)
        if inside.size:
            square.paste(Image.fromarray(inside.astype(np.uint8)), (max(-left, 0), max(-top, 0)))
        scaled = square.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2)
        crop[:3] = np.asarray(scaled).transpose(2, 0, 1)
        across, down = (centres <= max(x / side / 2, 1 / size) for x in (x2 - x1, y2 - y1))
        crop[3] = down[:, None] & across
    return crops


SAME_OBJECT = 0.5  # IoU; what the detectors' own NMS takes for one object within a class


SCALE = 15.0  # of the cosines


class Discriminant(NamedTuple):
    centre: Tensor  # [D]
    whitening: Tensor  # [D, D]
    directions: Tensor  # [K, D], of length 1; or 0 for a class without samples

    def cosines(self, descriptions: Tensor) -> Tensor:
        """``[N, K]``."""
        return F.normalize((descriptions - self.centre) @ self.whitening) @ self.directions.T


class Namer(BaseModule):
    """The settings of ``NamingRCNN``'s ``namer``. Only ``backbone`` and ``crop_size`` need a new
    fit when they change, and ``crops_a_class`` acts only in a fit.

    Args:
        backbone: The timm model that reads the crops, or several.
        crop_size: The side that a crop is scaled to, in pixels.
        strength: Of the prior. At 1 every class is taken to be equally common, and at 0 as common
            as in training.
        weight: Of the namer's opinion. The detector's has the rest.
        min_objectness: A box that is less likely to be an object keeps the detector's scores.
        max_objects: So do the boxes beyond this many objects in a photo.
        crops_a_class: The most training objects of a class that are fitted to.
    """

    untaught: Tensor | None  # [K]: the classes that were added without training the detector

    def __init__(
        self,
        num_classes: int,
        backbone: str | Sequence[str] = BACKBONES,
        crop_size: int = CROP_SIZE,
        strength: float = 1.0,
        weight: float = 0.5,
        min_objectness: float = 0.1,
        max_objects: int = 100,
        crops_a_class: int = 300,
    ) -> None:
        super().__init__()
        self.crop_size = check_integer("crop_size", crop_size, 32)
        self.strength = check_range("strength", strength)
        self.weight = check_range("weight", weight, 0, 1)
        self.min_objectness = check_range("min_objectness", min_objectness, 0, 1)
        self.max_objects = check_integer("max_objects", max_objects, 1)
        self.crops_a_class = check_integer("crops_a_class", crops_a_class, 1)
        self.reader = CropReader([backbone] if isinstance(backbone, str) else backbone)
        width = self.reader.width + 2

        def fitted(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(shape), requires_grad=False)

        self.centre, self.whitening = fitted(width), fitted(width, width)
        self.directions, self.counts = fitted(num_classes, width), fitted(num_classes)
        self.register_buffer("untaught", None)

    def _load_from_state_dict(self, weights: dict, prefix: str, *rest: Any) -> None:
        has_any = f"{prefix}untaught" in weights
        self.untaught = torch.zeros_like(self.counts, dtype=torch.bool) if has_any else None
        super()._load_from_state_dict(weights, prefix, *rest)

    @property
    def is_fitted(self) -> bool:
        return bool(self.counts.any())

    def describe(self, photo: np.ndarray, boxes: Tensor) -> Tensor:
        """``[N, D]``, of a BGR photo and boxes in its pixels."""
        rgb = photo[..., 2::-1] if photo.ndim == 3 else photo
        crops = square_crops(rgb, boxes.cpu().numpy(), self.crop_size)
        return self.describe_crops(torch.from_numpy(crops), boxes)

    def describe_crops(self, crops: Tensor, boxes: Tensor, at_once: bool = False) -> Tensor:
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log()
        read = self.reader.read(crops) if at_once else self.reader(crops)[0]
        return torch.cat([read.to(self.centre), sides.to(self.centre)], dim=1)

    def logits(self, descriptions: Tensor) -> Tensor:
        """``[N, K]``. The cosines know no class's size, so a weaker prior adds the rest back."""
        cosines = Discriminant(self.centre, self.whitening, self.directions).cosines(descriptions)
        return SCALE * cosines + (1 - self.strength) * self.counts.clamp(min=1).log()

    def rescored(self, photo: np.ndarray, boxes: Tensor, scores: Tensor) -> Tensor:
        """The detector's ``scores`` with both opinions. How likely an object is stays as it was."""
        objectness = 1 - scores[:, -1]
        likely = (objectness > self.min_objectness).nonzero()[:, 0]
        if not (len(likely) and self.is_fitted):
            return scores
        boxes, objectness = boxes[likely], objectness[likely]
        objects = boxes[nms(boxes, objectness, SAME_OBJECT)[1][: self.max_objects]]
        # Each box follows the best object that it overlaps, so that an object is cropped once.
        overlaps = bbox_overlaps(boxes, objects) > SAME_OBJECT
        rows, own = overlaps.any(1), overlaps.int().argmax(1)
        named = self.logits(self.describe(photo, objects))[own]
        detected = scores[likely, :-1].clamp(min=torch.finfo(scores.dtype).tiny).log()
        joined = detected.lerp(named, self.weight).softmax(1)
        if self.untaught is not None:  # the namer alone gives those classes their share
            own, old = named.softmax(1) * self.untaught, joined * ~self.untaught
            joined = own + (1 - own.sum(1, keepdim=True)) * F.normalize(old, p=1, eps=1e-30)
        scores = scores.clone()
        scores[likely[rows], :-1] = (objectness[:, None] * joined)[rows]
        return scores


class BadState(Refusal, RuntimeError): ...


@contextmanager
def replaced(owner: Any, name: str, stand_in: Any) -> Iterator[None]:
    """A method or a setting of one object, for a while."""
    earlier = vars(owner).get(name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        delattr(owner, name)
        if earlier is not None:
            setattr(owner, name, earlier)


BOXES_AT_ONCE = 10_000


CANDIDATES_A_SURVIVOR = 4  # a first guess; it grows until it is enough


def top_nms(
    boxes: Tensor, scores: Tensor, score_thr: float, iou_threshold: float, limit: int
) -> InstanceData:
    """The first ``limit`` survivors of greedy NMS within each class, as ``multiclass_nms`` gives.

    A box can only be suppressed by a better one, so the best candidates decide their own fate.

    Args:
        boxes: ``[R, 4 K]`` or ``[R, 4]``.
        scores: ``[R, K + 1]``, with background last.
    """
    scores = scores[:, :-1]
    classes, valid = scores.shape[1], scores > score_thr
    boxes = boxes.view(len(boxes), boxes.shape[1] // 4, 4).expand(-1, classes, -1)
    total = int(valid.sum())
    if total == 0:
        return InstanceData(
            bboxes=boxes.new_zeros(0, 4),
            scores=scores.new_zeros(0),
            labels=valid.new_zeros(0).long(),
        )
    # mmcv keeps classes apart by shifting their boxes. The same shift gives the same rounding.
    shift = torch.where(valid, boxes.amax(-1), -torch.inf).max() + 1
    scores, wanted = scores.flatten(), limit
    while True:
        wanted = min(total, CANDIDATES_A_SURVIVOR * wanted)
        # In the stock order, which decides between equal scores.
        places = scores.topk(wanted, sorted=False).indices.sort().values
        best, labels = scores[places], places % classes
        candidates = boxes[places // classes, labels]
        # A call's memory grows with the square of its boxes, so many go class by class.
        settings = {"iou_threshold": iou_threshold, "split_thr": BOXES_AT_ONCE}
        apart = candidates + (labels.to(boxes) * shift)[:, None]
        _, kept = batched_nms(apart, best, labels, settings, class_agnostic=True)
        if len(kept) >= limit or wanted == total:
            kept = kept[:limit]
            return InstanceData(bboxes=candidates[kept], scores=best[kept], labels=labels[kept])


def detections_of(table: InstanceData, test_cfg: Any) -> InstanceData:
    """What a bbox head makes of its boxes and scores, which it gives without a ``test_cfg``."""
    settings, limit = dict(test_cfg["nms"]), test_cfg["max_per_img"]
    greedy = settings.pop("type", "nms") == "nms" and settings.keys() == {"iou_threshold"}
    arguments = table.bboxes, table.scores, test_cfg["score_thr"]
    if not len(table) or (greedy and limit > 0):
        return top_nms(*arguments, settings.get("iou_threshold", 0), limit)
    boxes, labels = multiclass_nms(*arguments, test_cfg["nms"], limit)  # such as soft NMS
    return InstanceData(bboxes=boxes[:, :-1], scores=boxes[:, -1], labels=labels)


def without_autocast(device: torch.device | str) -> torch.autocast:
    """Older torch refuses even to switch it off on a device that has none, such as Apple's."""
    return torch.autocast("cuda" if torch.device(device).type == "cuda" else "cpu", enabled=False)


def _as_seen(meta: dict[str, Any]) -> Any:
    """The photo, mirrored if test-time augmentation has mirrored what the detector saw."""
    direction = meta.get("flip_direction") if meta.get("flip") else None
    down, across = (-1 if direction in (x, "diagonal") else 1 for x in ("vertical", "horizontal"))
    return meta["photo"][::down, ::across]


def _best_boxes(table: InstanceData) -> Tensor:
    """``[R, 4]``: where each class has a box of its own, that of the likeliest class."""
    boxes = table.bboxes.view(len(table), -1, 4)
    best = table.scores[:, :-1].argmax(1).clamp(max=boxes.shape[1] - 1)
    return boxes[torch.arange(len(table)), best]


class NamingRCNN(TwoStageDetector):
    """Trains as any R-CNN does. When it predicts, it classifies each found object again.

    It needs ``FitNamerHook`` to train, and ``KeepPhoto`` in the test pipeline.

    Args:
        namer: The settings of ``Namer``.
        **stock: Those of Faster, Mask or Cascade R-CNN.
    """

    def __init__(self, namer: dict[str, Any], **stock: Any) -> None:
        super().__init__(**stock)
        self.namer = Namer(self._last_head.num_classes, **namer)

    @property
    def _last_head(self) -> Any:
        heads = self.roi_head.bbox_head
        return heads[-1] if isinstance(heads, nn.ModuleList) else heads

    @property
    def scoring_settings(self) -> str:
        """What changes its scores, beside its weights."""
        return repr((self.namer.strength, self.namer.weight, self.namer.crop_size))

    def loss(self, *arguments: Any, **named: Any) -> Any:
        if not self.namer.is_fitted:
            raise BadState(
                "The namer is not fitted. Add default_hooks = "
                "dict(namer=dict(type='FitNamerHook')) to the config."
            )
        return super().loss(*arguments, **named)

    def predict(self, batch_inputs: Tensor, batch_data_samples: list[Any], **stock: Any) -> Any:
        if not all("photo" in sample for sample in batch_data_samples):
            raise BadValue(
                "The namer needs the photo. In the test pipeline, put dict(type='KeepPhoto') after "
                "LoadImageFromFile, and 'photo' among PackDetInputs's meta_keys."
            )
        head = self._last_head
        with replaced(head, "predict_by_feat", partial(self._named, head.predict_by_feat)):
            samples = super().predict(batch_inputs, batch_data_samples, **stock)
        for sample in samples:
            del sample.photo  # metrics and dumps keep their samples
        return samples

    def _named(
        self,
        unnamed: Any,
        *,
        batch_img_metas: list[dict[str, Any]],
        rcnn_test_cfg: Any = None,
        rescale: bool = False,
        **outputs: Any,
    ) -> list[InstanceData]:
        """Stands in for the last head's ``predict_by_feat``, between its scores and its NMS."""
        tables = unnamed(**outputs, batch_img_metas=batch_img_metas, rescale=rescale)
        for table, meta in zip(tables, batch_img_metas, strict=True):
            if len(table):
                boxes, scores = _best_boxes(table).float(), table.scores.float()
                boxes = (
                    boxes if rescale else boxes / boxes.new_tensor(meta["scale_factor"]).repeat(2)
                )
                with without_autocast(boxes.device):
                    table.scores = self.namer.rescored(_as_seen(meta), boxes, scores)
        return [detections_of(each, rcnn_test_cfg) for each in tables] if rcnn_test_cfg else tables


STRIDE = 16  # at which the backbone's maps are joined


def joined_channels(channels: Sequence[int], strides: Sequence[int]) -> int:
    pairs = zip(channels, strides, strict=True)
    return sum(width * max(1, STRIDE // stride) ** 2 for width, stride in pairs)


def _at_stride(features: Tensor, stride: int) -> Tensor:
    if stride < STRIDE:
        features = F.pixel_unshuffle(features, STRIDE // stride)
    elif stride > STRIDE:
        features = F.interpolate(features, scale_factor=stride // STRIDE)
    # Backbones differ widely in the size of their features, and one learning rate must fit all.
    return features * (features.square().mean(1, keepdim=True) + 1e-6).rsqrt()


def _pooled(features: Tensor, step: int) -> Tensor:
    return F.avg_pool2d(features, step, ceil_mode=True, count_include_pad=False)


class LightPyramid(BaseModule):
    """Makes a feature pyramid of a ViT's maps, or of any other backbone's.

    Args:
        in_channels: Of each of the backbone's maps.
        in_strides: Of each of those maps.
        out_strides: Of the pyramid's levels.
        pass_backbone: Give the backbone's maps too, joined as ``[N, D, H / 16, W / 16]``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int,
        out_strides: Sequence[int] = (8, 16, 32, 64),
        pass_backbone: bool = True,
    ) -> None:
        super().__init__()
        self.in_strides, self.out_strides = list(in_strides), list(out_strides)
        self.pass_backbone = pass_backbone
        hidden = 2 * out_channels
        self.reduce = nn.Conv2d(joined_channels(in_channels, in_strides), hidden, 1)
        self.mix = nn.Conv2d(hidden, hidden, 3, padding=1)
        # A finer level is predicted from each cell, since a patch's features know its inside.
        self.levels = nn.ModuleList(
            nn.Conv2d(hidden, out_channels * max(1, STRIDE // stride) ** 2, 1)
            for stride in out_strides
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        joined = torch.cat(list(map(_at_stride, maps, self.in_strides)), dim=1)
        hidden = F.gelu(self.reduce(joined))
        hidden = hidden + F.gelu(self.mix(hidden))
        pyramid = [
            F.pixel_shuffle(level(hidden), STRIDE // stride)
            if stride <= STRIDE
            else level(_pooled(hidden, stride // STRIDE))
            for level, stride in zip(self.levels, self.out_strides, strict=True)
        ]
        return (*pyramid, joined) if self.pass_backbone else tuple(pyramid)


class LightBBoxHead(Shared2FCBBoxHead):
    """Regresses a box from the pyramid, and classifies it from the backbone's features.

    Args:
        backbone_channels: D.
        class_channels: The width of the classifier's hidden layer.
        fit_channels: What the classifier gets from the pyramid: enough to tell how well a box fits,
            and too little to learn the training objects by heart.
        dropout: On the backbone's features, and on the hidden layer.
    """

    fc_cls: nn.Linear

    def __init__(
        self,
        backbone_channels: int,
        class_channels: int = 512,
        fit_channels: int = 16,
        dropout: float = 0.3,
        **stock: Any,
    ) -> None:
        super().__init__(**stock)
        self.dropout = nn.Dropout(check_range("dropout", dropout, 0, 1))
        self.describe = nn.Linear(2 * backbone_channels + 2, class_channels)
        self.fit = nn.Linear(self.fc_out_channels, fit_channels)
        layer = dict(self.cls_predictor_cfg, out_features=self.fc_cls.out_features)
        self.fc_cls = MODELS.build(layer | {"in_features": class_channels + fit_channels})

    def forward(self, x: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        local, described = x[0].flatten(1), x[1]
        for layer in self.shared_fcs:
            local = self.relu(layer(local))
        looks = self.dropout(F.gelu(self.describe(self.dropout(described))))
        return self.fc_cls(torch.cat([looks, self.fit(local)], dim=1)), self.fc_reg(local)


GRID = 3  # cells along a box's side, for the backbone's features


class LightRoIExtractor(SingleRoIExtractor):
    """Gives the pyramid's ``[R, C, 7, 7]``, and a description of each box, ``[R, 2 D + 2]``.

    That is the backbone's mean over the box and over its middle, and the box's width and height.
    """

    def __init__(self, **stock: Any) -> None:
        super().__init__(**stock)
        self.backbone_layer = RoIAlign(GRID, 1 / STRIDE, sampling_ratio=1)

    @property
    def num_inputs(self) -> int:
        return sys.maxsize  # RoI heads pass this many of the neck's outputs

    def forward(self, feats: Sequence[Tensor], rois: Tensor, **stock: Any) -> tuple[Tensor, Tensor]:
        cells = self.backbone_layer(feats[-1].float(), rois.float())
        sides = ((rois[:, 3:] - rois[:, 1:3]).clamp(min=1) / (4 * STRIDE)).log()
        described = torch.cat([cells.mean((2, 3)), cells[..., GRID // 2, GRID // 2], sides], dim=1)
        return super().forward(feats[: len(self.featmap_strides)], rois, **stock), described


class LightRPNHead(RPNHead):
    """``RPNHead`` on the pyramid alone."""

    def forward(self, x: Sequence[Tensor]) -> Any:
        return super().forward(x[:-1])


class KeepPhoto:
    """Put it right after loading, and ``'photo'`` among ``PackDetInputs``'s ``meta_keys``."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | {"photo": results["img"]}
