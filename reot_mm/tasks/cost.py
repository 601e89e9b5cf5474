"""What the first run of a default recipe costs, and whether an encoder is worth its part."""

import time
from contextlib import suppress
from functools import cache

import numpy as np
import torch

from reot_mm.data.decoder import decode
from reot_mm.data.images import probes
from reot_mm.data.survey import Survey
from reot_mm.errors import FileFault
from reot_mm.features.fast import LARGE, fast_products
from reot_mm.features.names import SIGLIP2_NETWORK

# So that the defaults need not be built to be counted.
WEIGHTS = {
    "convnext_tiny.fb_in22k": 28e6,
    "vit_small_patch14_dinov2.lvd142m": 22e6,
    SIGLIP2_NETWORK: 68e6,  # fewer than it has, since it runs near the peak speed
}
PIXELS_A_USE = 256  # of each weight, in ViTs and within a fifth in ConvNets
OF_THE_PEAK = 0.7  # what a network makes of the speed of one large product
OF_ITS_GAIN = 0.8  # and of what that product gains from `features.fast`
MANY_PICTURES = 5000  # the encoder reads so many in 10 to 30 minutes of one core


def operations(network: str, pixels: float, frozen: bool = True) -> float:
    """Of one pass of a timm model over so many pixels. Those of ``features.fast`` count less."""
    import timm

    weights = WEIGHTS.get(network) or sum(map(torch.numel, timm.create_model(network).parameters()))
    gain = OF_ITS_GAIN * _speed(fast=True) / _speed(fast=False) if frozen and weights > LARGE else 1
    return 2 * weights * pixels / PIXELS_A_USE / max(gain, 1)


@cache
@torch.no_grad()
def _speed(fast: bool) -> float:
    """Operations a second, in one large product on this machine's processor."""
    square, fastest = torch.nn.Parameter(torch.ones(768, 768)), float("inf")
    with fast_products(square.device, fast):
        for _ in range(4):
            started = time.perf_counter()
            torch.nn.functional.linear(square, square)
            fastest = min(fastest, time.perf_counter() - started)
    return 2 * len(square) ** 3 / fastest


def duration(work: float) -> str:
    """Of so many operations, in words."""
    minutes = work / (OF_THE_PEAK * _speed(fast=False)) / 60
    if minutes < 2:
        return "a minute or two"
    rounded = round(minutes) if minutes < 12 else 5 * round(minutes / 5)
    return f"about {rounded} minutes" if minutes < 90 else f"about {minutes / 60:.1f} hours"


def encoder_is_worth_it(survey: Survey, pictures: int) -> bool:
    """Not for many grey images, which are seldom the everyday photos that it knows by name."""
    if pictures <= MANY_PICTURES:
        return True
    for path in probes(list(survey.splits["train"].images)):
        with suppress(FileFault):  # the survey's faults name it
            if np.ptp(decode(path), axis=2).mean() > 1:
                return True
    return False
