"""Mixed precision for CPUs, which mmengine's ``AmpOptimWrapper`` refuses."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.utils import apply_to

from .checkpoints import unwrapped

DETECTOR_PART = re.compile(r"(backbone|neck|_head)(\.\d+)?$")


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(OptimWrapper):
    """Trains under bfloat16 autocast, which needs no loss scaling. Scoring stays in float32.

    It is faster only on hardware with bfloat16 instructions.
    """

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device.type
        with ExitStack() as stack:
            # mmcv's NMS and RoIAlign, which run between a detector's parts, have no bfloat16.
            for name, part in model.named_modules() if _uses_mmdet(model) else ():
                if DETECTOR_PART.search(name):
                    stack.enter_context(part.register_forward_hook(_in_float32))
            with super().optim_context(model), torch.autocast(device, torch.bfloat16):
                yield


def _uses_mmdet(model: torch.nn.Module) -> bool:
    return any(base.__module__.startswith("mmdet.") for base in type(unwrapped(model)).__mro__)


def _in_float32(part: Any, inputs: Any, outputs: Any) -> Any:
    return apply_to(outputs, torch.is_tensor, lambda x: x.float() if x.is_floating_point() else x)
