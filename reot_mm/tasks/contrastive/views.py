"""The random views that pre-training compares."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from PIL import Image
from torchvision import transforms

from reot_mm.checks import check_choice, check_range

BLUR_SIGMAS = (0.1, 2.0)


class TwoViews(BaseTransform):
    """Two random views: a resized crop, a flip, colour jitter, greyscale and blur, by torchvision.

    Args:
        channel_order: Of the images, which the views keep: ``'rgb'`` for the CIFAR datasets.
        jitter: Of brightness, contrast, saturation and hue, for four views in five.
        blur: The chance of a Gaussian blur.
    """

    def __init__(
        self,
        size: int,
        channel_order: str = "bgr",
        smallest_area: float = 0.2,
        jitter: Sequence[float] = (0.4, 0.4, 0.4, 0.1),
        blur: float = 0.0,
    ) -> None:
        self.step = (
            -1 if check_choice("channel_order", channel_order, ("bgr", "rgb")) == "bgr" else 1
        )
        blurring = partial(_blurred, width=size // 20 * 2 + 1)
        self.view = transforms.Compose(
            [
                transforms.RandomResizedCrop(size, scale=(smallest_area, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.RandomApply([transforms.ColorJitter(*jitter)], p=0.8),
                transforms.RandomGrayscale(0.2),
                transforms.RandomApply([blurring], p=check_range("blur", blur, 0, 1)),
            ]
        )

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = Image.fromarray(results["img"][..., :: self.step])
        results["img"] = [np.asarray(self.view(image))[..., :: self.step].copy() for _ in range(2)]
        return results


def _blurred(image: Image.Image, width: int) -> Image.Image:
    """As torchvision's ``GaussianBlur``, which takes twenty times as long."""
    sigma = transforms.GaussianBlur.get_params(*BLUR_SIGMAS)
    return Image.fromarray(cv2.GaussianBlur(np.asarray(image), (width, width), sigma))
