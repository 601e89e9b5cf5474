"""Augmentation for small images, where the stock transforms' overhead would starve the model."""

from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from PIL import Image
from torchvision.transforms import AutoAugment, AutoAugmentPolicy

from reot_mm.checks import check_integer


class ShiftAndFlip(BaseTransform):
    """A random crop of the image's own size after ``padding`` with zeros, then a random flip."""

    def __init__(self, padding: int = 4) -> None:
        self.padding = check_integer("padding", padding, 0)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, padding = results["img"], self.padding
        height, width = image.shape[:2]
        padded = np.zeros(
            (height + 2 * padding, width + 2 * padding, *image.shape[2:]), image.dtype
        )
        padded[padding : padding + height, padding : padding + width] = image
        shifts = 2 * padding + 1
        flip, place = divmod(np.random.randint(2 * shifts**2), shifts**2)
        top, left = divmod(place, shifts)
        cropped = padded[top : top + height, left : left + width]
        results["img"] = cropped[:, ::-1] if flip else cropped
        return results


class CIFARAutoAugment(BaseTransform):
    """torchvision's CIFAR-10 policy (Cubuk et al. 2019), on RGB. MMPreTrain has only ImageNet's."""

    def __init__(self) -> None:
        self.policy = AutoAugment(AutoAugmentPolicy.CIFAR10, fill=[128, 128, 128])

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"] = np.array(self.policy(Image.fromarray(results["img"])))
        return results
