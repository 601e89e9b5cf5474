"""Runs large frozen networks faster on an x86 CPU. Exports get a copy, so it needs only torch.

torch multiplies matrices with MKL, which uses half of an AMD processor's speed. oneDNN uses all of
any, and has bfloat16. Neither makes a picture's answer depend on the others in its batch.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

FLOAT32_VARIABLE = "REOT_FLOAT32"
LARGE = 15e6  # weights; a smaller network spends its time elsewhere
_IN_FLOAT32 = ContextVar("in_float32", default=False)
_PACKED = WeakIdKeyDictionary()


def is_large(network: nn.Module) -> bool:
    return sum(map(torch.numel, network.parameters())) > LARGE


@cache
def _has_bfloat16() -> bool:
    """torch's own test also passes where they are imitated, which is slower than float32."""
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "avx512_bf16" in flags.read_text()


def _has_onednn(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def precision_on(device: torch.device) -> torch.dtype:
    """Of a large frozen network's products."""
    refused = _IN_FLOAT32.get() or os.environ.get(FLOAT32_VARIABLE, "0") not in ("", "0")
    halved = _has_onednn(device) and _has_bfloat16() and not refused
    return torch.bfloat16 if halved else torch.float32


def rounding_of(network: nn.Module) -> str:
    """For a cache's key, so that what it holds is what would be computed now. Empty for float32."""
    device = next(network.parameters(), torch.zeros(0)).device
    is_fast = any(getattr(part, "is_fast", False) for part in network.modules())
    return " bfloat16" * (is_fast and precision_on(device) == torch.bfloat16)


@contextmanager
def in_float32() -> Iterator[None]:
    """In this thread."""
    earlier = _IN_FLOAT32.set(True)
    try:
        yield
    finally:
        _IN_FLOAT32.reset(earlier)


@contextmanager
def fast_products(
    device: torch.device, wanted: bool = True, in_attention: bool = False
) -> Iterator[None]:
    """For this thread, and without gradients. The results may be bfloat16.

    Args:
        in_attention: Rounds attention's logits too. SigLIP bears that; DINOv2's are so large that
            its error would more than double.
    """
    if not (wanted and _has_onednn(device)) or torch.jit.is_tracing():
        yield
        return
    kind = precision_on(device)
    products = _Products(kind, in_attention)
    with torch.no_grad(), torch.autocast("cpu", enabled=kind != torch.float32), products:
        yield


class _Products(TorchFunctionMode):
    def __init__(self, kind: torch.dtype, in_attention: bool) -> None:
        super().__init__()
        self.kind, self.in_attention = kind, in_attention

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        if function is F.linear and isinstance(given[1:] and given[1], nn.Parameter):
            return self._linear(*given, **named)
        if function is F.scaled_dot_product_attention and self.kind != torch.float32:
            settings = *given[3:], *named.values()  # such as a mask
            if self.in_attention and not any(torch.is_tensor(each) or each for each in settings):
                return self._attention(*given[:3])
            with torch.autocast("cpu", enabled=False):
                return function(*map(_widened, given), **{x: _widened(named[x]) for x in named})
        return function(*given, **named)

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        state = self.kind, weight.data_ptr(), weight._version
        if (packed := _PACKED.get(weight)) is None or packed[0] != state:
            own = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(self.kind), 512)
            packed = _PACKED[weight] = state, own
        bias = None if bias is None else bias.to(self.kind)
        rows = rows.to(self.kind).contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, packed[1], bias, "none", [], "")

    def _attention(self, *parts: Tensor) -> Tensor:
        """torch's fused kernel takes up to five times as long in bfloat16."""
        queries, keys, values = (each.to(self.kind) for each in parts)
        scaled = queries * queries.shape[-1] ** -0.5
        return (scaled @ keys.transpose(-1, -2)).softmax(-1) @ values


def _widened(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) and value.is_floating_point() else value
