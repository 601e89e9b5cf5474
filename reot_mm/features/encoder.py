"""Describes images, or objects by their enlarged crops, with frozen networks.

Shapes: N pictures, S pixels along a side, D numbers in a description. Pixels are RGB, 0 to 255.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule, ModuleList
from PIL import Image
from torch import Tensor

from reot_mm.checks import check_integer
from reot_mm.data.crops import square_crops
from reot_mm.errors import BadValue

from .backbone import PretrainedBackbone
from .fast import fast_products, is_large
from .language import image_weights
from .names import SIGLIP2, SIGLIP2_NETWORK, SIGLIP2_SIDE

PICTURES_AT_ONCE = 16
ON_A_CPU = 4  # of those: there, a picture takes longer in a larger batch


class ImageNetwork(BaseModule):
    """The image half of a vision-language model. Its vectors can be compared with those of texts.

    It is built without open_clip and without the text half, which only a fit needs.

    Args:
        source: A SigLIP model in open_clip's layout: its name on Hugging Face, or a local folder.
        architecture: timm's name for its image half.
        side: Of its input, in pixels.
    """

    download: Any = None

    def __init__(
        self,
        source: str = SIGLIP2,
        architecture: str = SIGLIP2_NETWORK,
        side: int = SIGLIP2_SIDE,
    ) -> None:
        super().__init__()
        self.source, self.side, self.model_name = source, side, architecture
        model = timm.create_model(architecture, num_classes=0, global_pool="map")
        self.timm_model: Any = model.requires_grad_(False)
        self.is_fast = is_large(model)

    def init_weights(self) -> None:
        if self.download:
            self.timm_model.load_state_dict(self.download(self.source))

    def forward(self, pictures: Tensor) -> Tensor:
        if pictures.shape[2:] != (self.side, self.side):
            pictures = F.interpolate(pictures, (self.side, self.side), mode="bicubic").clamp(0, 255)
        is_split = pictures.is_cpu and not torch.jit.is_tracing()
        parts = pictures.split(ON_A_CPU) if is_split else [pictures]
        with fast_products(pictures.device, self.is_fast, in_attention=True):
            vectors = torch.cat([self.timm_model(part / 127.5 - 1) for part in parts])
        return F.normalize(vectors.float())


# Outside the class, which an export copies: that has its weights, and nothing to download with.
ImageNetwork.download = staticmethod(image_weights)
Network = PretrainedBackbone | ImageNetwork


class Encoder(BaseModule):
    """Joins the vectors of several networks. Those of the vision-language model come last."""

    def __init__(
        self, backbones: Sequence[dict[str, Any]], side: int, encoder: str | dict[str, Any] | None
    ) -> None:
        super().__init__()
        if not (backbones or encoder):
            raise BadValue("Nothing would read the images. Give a backbone or an encoder.")
        self.backbones = ModuleList(PretrainedBackbone(**each, frozen=True) for each in backbones)
        settings = {"source": encoder} if isinstance(encoder, str) else encoder
        self.encoder: Any = ImageNetwork(**settings) if settings else None
        self.networks: list[Network] = [*self.backbones, *([self.encoder] if self.encoder else [])]
        self.side = side

    def load_pretrained(self) -> None:
        """As ``init_weights``, which would log every weight."""
        for network in self.networks:
            network.init_weights()

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(False)

    @property
    def widths(self) -> list[int]:
        """Of each network's part in a description."""
        raise NotImplementedError

    @property
    def text_width(self) -> int:
        """How many of a description's last numbers can be compared with texts."""
        return self.encoder.timm_model.num_features if self.encoder else 0

    def side_of(self, network: Network) -> int:
        return self.side

    def cut(self, network: Network, rgb: np.ndarray, boxes: np.ndarray) -> Tensor:
        """What ``read`` takes, for each box of a photo."""
        raise NotImplementedError

    def read(self, network: Network, pictures: Tensor) -> Tensor:
        raise NotImplementedError

    def joined(self, vectors: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """``[N, D]``, of what each network has read."""
        return torch.cat(list(vectors), dim=1)


def _normalised(backbone: Network, pictures: Tensor) -> Tensor:
    known = backbone.timm_model.pretrained_cfg
    mean, std = (255 * pictures.new_tensor(known[x])[:, None, None] for x in ("mean", "std"))
    return ((pictures - mean) / std).contiguous(memory_format=torch.channels_last)


class ImageEncoder(Encoder):
    """A classifier's frozen backbone, which is given images as they are loaded and resized.

    Args:
        backbones: The settings of ``PretrainedBackbone``, for each of timm's networks.
        side: Of the square that images are stretched to.
        encoder: The vision-language model, if any: its ``source``, or ``ImageNetwork``'s settings.
    """

    def __init__(
        self,
        backbones: Sequence[dict[str, Any]],
        side: int,
        encoder: str | dict[str, Any] | None = None,
    ) -> None:
        super().__init__(backbones, check_integer("side", side, 1), encoder)
        self.eval()

    @property
    def widths(self) -> list[int]:
        return [
            getattr(x.timm_model, "head_hidden_size", x.timm_model.num_features)
            * (1 + getattr(x, "mean_patch", False))
            for x in self.networks
        ]

    @property
    def own_steps(self) -> list[dict[str, Any]]:
        """The pipeline, after loading, that does what ``cut`` does."""
        scale = {"scale": (self.side, self.side), "interpolation": "bicubic", "backend": "pillow"}
        return [{"type": "Resize"} | scale, {"type": "PackInputs"}]

    def cut(self, network: Network, rgb: np.ndarray, boxes: np.ndarray) -> Tensor:
        image = Image.fromarray(rgb.astype(np.uint8))
        pixels = np.array(image.resize((self.side, self.side), Image.Resampling.BICUBIC), "f")
        return torch.from_numpy(pixels).permute(2, 0, 1).expand(len(boxes), -1, -1, -1)

    def read(self, network: Network, pictures: Tensor) -> Tensor:
        if network is self.encoder:
            return network(pictures)
        return F.normalize(network(_normalised(network, pictures))[0].float())

    def forward(self, images: Tensor) -> tuple[Tensor]:
        if images.ndim == 2:  # stored descriptions
            return (images,)
        return (torch.cat([self.read(network, images.float()) for network in self.networks], 1),)


class CropEncoder(Encoder):
    """A backbone gives the mean of its last feature map over the crop, and over the box in it."""

    def __init__(
        self, backbones: Sequence[str], side: int, encoder: str | dict[str, Any] | None = None
    ) -> None:
        super().__init__([{"model_name": x, "out_indices": [-1]} for x in backbones], side, encoder)
        self.eval()

    @property
    def widths(self) -> list[int]:
        """The box's width and height count with the last backbone, or else with the encoder."""
        widths = [2 * _channels(each) for each in self.backbones]
        widths += [self.text_width] if self.encoder else []
        widths[max(len(self.backbones) - 1, 0)] += 2
        return widths

    def side_of(self, network: Network) -> int:
        return network.side if network is self.encoder else self.side

    def cut(self, network: Network, rgb: np.ndarray, boxes: np.ndarray) -> Tensor:
        return torch.from_numpy(square_crops(rgb, boxes, self.side_of(network)))

    def read(self, network: Network, pictures: Tensor) -> Tensor:
        if network is self.encoder:
            return network(pictures[:, :3])
        (maps,) = network(_normalised(network, pictures[:, :3]))
        box = F.adaptive_avg_pool2d(pictures[:, 3:], (int(maps.shape[2]), int(maps.shape[3])))
        means = maps.mean((2, 3)), (maps * box).sum((2, 3))
        return torch.cat([F.normalize(each.float()) for each in means], dim=1)

    def joined(self, vectors: Sequence[Tensor], boxes: Tensor) -> Tensor:
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log().to(vectors[0])
        place = len(self.backbones)
        return torch.cat([*vectors[:place], sides, *vectors[place:]], dim=1)

    def describe(self, rgb: np.ndarray, boxes: Tensor) -> Tensor:
        """``[N, D]``, of a photo and boxes in its pixels."""
        device, parts = next(self.parameters()).device, boxes.cpu().split(PICTURES_AT_ONCE)
        vectors = [
            torch.cat([self.read(x, self.cut(x, rgb, part.numpy()).to(device)) for part in parts])
            for x in self.networks
        ]
        return self.joined(vectors, boxes)


def _channels(backbone: Network) -> int:
    model = backbone.timm_model
    return model.embed_dim if backbone.gives_patches else model.feature_info.channels()[-1]
