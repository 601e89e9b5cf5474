"""What the first run of a default recipe costs, and whether an encoder is worth its part."""

import time
from contextlib import suppress

import numpy as np
import torch

from reot_mm.data.decoder import decode
from reot_mm.data.images import probes
from reot_mm.data.survey import Survey
from reot_mm.errors import FileFault
from reot_mm.features.names import SIGLIP2_NETWORK

# So that the defaults need not be built to be counted.
WEIGHTS = {
    "convnext_tiny.fb_in22k": 28e6,
    "vit_small_patch14_dinov2.lvd142m": 22e6,
    SIGLIP2_NETWORK: 68e6,  # fewer than it has, since it runs near the peak speed
}
PIXELS_A_USE = 256  # of each weight, in ViTs and within a fifth in ConvNets
OF_THE_PEAK = 0.7  # what a network makes of the speed of one large product
MANY_PICTURES = 5000  # the encoder reads so many in about half an hour of one core


def operations(network: str, pixels: float) -> float:
    """Of one pass of a timm model over so many pixels."""
    import timm

    weights = WEIGHTS.get(network) or sum(map(torch.numel, timm.create_model(network).parameters()))
    return 2 * weights * pixels / PIXELS_A_USE


def duration(work: float) -> str:
    """Of so many operations on this machine's processor, in words."""
    square, fastest = torch.ones(768, 768), float("inf")
    for _ in range(4):
        started = time.perf_counter()
        square @ square
        fastest = min(fastest, time.perf_counter() - started)
    minutes = work / (OF_THE_PEAK * 2 * len(square) ** 3 / fastest) / 60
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
