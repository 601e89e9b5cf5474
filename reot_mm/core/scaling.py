"""Sinkhorn's iteration, at the speed of a plain kernel and with the stability of logs.

Shapes: ``[..., N, M]`` matrices, with ``[..., N, 1]`` rows and ``[..., 1, M]`` columns.

The plan is ``u * kernel * v``. The kernel is ``exp(scores + absorbed - row_max)``, so every row
has an entry of 1 and cannot underflow. While v stays moderate, an iteration is two matrix-vector
products. When it does not, one exact iteration in logs moves v into ``absorbed`` (Schmitzer 2019).
Everything happens in one buffer, which ``write_scores`` refills.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reot_mm.errors import BadValue

# Within this factor of 1, v cannot make the kernel's underflowed entries matter.
SCALING_LIMIT = 1e6
CACHED_ENTRIES = 2**20
SUMMED_ROWS = 2**13


class Scaling(NamedTuple):
    """``plan = exp(scores + log_u + log_v)``. Rows are exact; ``error`` is the columns' L1."""

    plan: Tensor
    log_u: Tensor
    log_v: Tensor
    iterations: int
    error: float


def empty_matrix(like: Tensor, shape: Sequence[int]) -> Tensor:
    """numpy asks for huge pages, and page faults would be half of a short solve."""
    if like.device.type != "cpu":
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(tuple(shape), like.new_empty(0).numpy().dtype))


def _row_blocks(*matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Few enough rows that their float32 sum can converge, and on a CPU for its cache."""
    rows = SUMMED_ROWS
    if matrices[0].device.type == "cpu":
        rows = min(rows, max(1, CACHED_ENTRIES // matrices[0].shape[-1]))
    return zip(*(each.split(rows, -2) for each in matrices), strict=True)


def exp_in_place(logs: Tensor, dim: int) -> Tensor:
    """Turn ``logs`` into ``exp(logs - peak)``, and return ``peak``, their largest along ``dim``."""
    peak = logs.amax(dim, keepdim=True)
    logs -= peak.nan_to_num(neginf=0)
    # Subnormal numbers are many times slower, in exp and in every product after it.
    floor = math.log(torch.finfo(logs.dtype).tiny) + 1
    torch.threshold_(logs.clamp_(min=floor).exp_(), math.exp(floor + 16), 0)
    return peak


def scale_rows(kernel: Tensor, a: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The u that gives ``u * kernel * v`` the row sums ``a``, and ``u * kernel``'s column sums."""
    scales, sums = [], []
    for block, mass in _row_blocks(kernel, a):
        scales.append(torch.where(mass > 0, mass / (v @ block.mT).mT, 0))
        sums.append(scales[-1].mT @ block)
    return torch.cat(scales, -2), torch.stack(sums).sum(0)


@torch.no_grad()
def scale_to_marginals(
    write_scores: Callable[[Tensor], object],
    buffer: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    tol: float,
    max_iter: int,
    firmness: float = 1,
) -> Scaling:
    """Scale ``exp(scores)`` to row sums ``a`` and column sums ``b``, in the buffer.

    A ``firmness`` under 1 keeps only that share of each column's log-scale, so its sum gives way.
    """
    total = a.sum(-2, keepdim=True)
    a, b = a / total, b / b.sum(-1, keepdim=True)
    has_row, has_column = a > 0, b > 0

    def build_kernel(absorbed: Tensor) -> Tensor:
        write_scores(buffer)
        peaks = [exp_in_place(rows.add_(absorbed), dim=-1) for (rows,) in _row_blocks(buffer)]
        return torch.cat(peaks, -2)

    absorbed = b.log()
    row_max = build_kernel(absorbed)
    _refuse_stranded(has_row & row_max.isneginf(), "row")
    v = torch.ones_like(b)
    for iteration in range(1, max_iter + 1):
        u, reached = scale_rows(buffer, a, v)
        # What a column's sum is at the optimum, given its scale.
        give = ((absorbed + v.log()).nan_to_num(neginf=0) * (1 - 1 / firmness)).exp()
        error = float(((v * reached - b * give).abs().sum(-1, keepdim=True) * total).max())
        if error <= tol or iteration == max_iter:
            break
        kept = (b / reached) ** firmness * ((firmness - 1) * absorbed).exp()
        next_v = torch.where(has_column, kept, 1)
        if next_v.log().abs().max() < math.log(SCALING_LIMIT):
            v = next_v
            continue
        write_scores(buffer)
        peak = exp_in_place(buffer.add_(_log_rows(u, row_max)), dim=-2)
        _refuse_stranded(has_column & peak.isneginf(), "column")
        log_reached = peak + buffer.sum(-2, keepdim=True).log()
        absorbed = torch.where(has_column, firmness * (b.log() - log_reached), -math.inf)
        row_max, v = build_kernel(absorbed), torch.ones_like(b)
    for rows, scales in _row_blocks(buffer, u * total):
        rows.mul_(scales).mul_(v)
    return Scaling(buffer, _log_rows(u * total, row_max), absorbed + v.log(), iteration, error)


def _log_rows(u: Tensor, row_max: Tensor) -> Tensor:
    return torch.where(u > 0, u.log() - row_max, -math.inf)


def _refuse_stranded(stranded: Tensor, kind: str) -> None:
    if stranded.any():
        index = int(stranded.nonzero()[0, -2 if kind == "row" else -1])
        raise BadValue(
            f"No plan exists: {kind} {index} has mass, but each of its entries has a prior of 0, "
            "an infinite cost or no mass at the other end. Open an entry, or remove the mass."
        )
