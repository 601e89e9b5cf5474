"""RoIAlign with one sample in each cell, for a CPU. mmcv's reads the channels one by one.

Shapes: N images, C channels, H by W cells of a map, R RoIs, S cells along a RoI's side.
"""

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from torch import Tensor


class QuickRoIAlign(RoIAlign):
    """Gives what ``RoIAlign`` does, as weighted sums of a map's rows of channels."""

    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        is_plain = self.sampling_ratio == 1 and self.aligned and self.pool_mode == "avg"
        if not (is_plain and maps.is_cpu and len(rois)) or torch.jit.is_tracing():
            return super().forward(maps, rois)
        _, channels, height, width = maps.shape
        corners = rois[:, 1:].detach().float() * self.spatial_scale - 0.5
        rows, down = _neighbours(corners[:, 1::2], self.output_size[0], height)
        columns, across = _neighbours(corners[:, ::2], self.output_size[1], width)
        rows = (rows + height * rois[:, :1, None].long()) * width
        cells = rows[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = down[:, :, None, :, None] * across[:, None, :, None, :]
        # Image by image, since only a matrix is transposed in blocks that fit the CPU's cache.
        table = torch.cat([each.flatten(1).T.contiguous() for each in maps])
        weights = weights.reshape(-1, 4).to(table)
        read = F.embedding_bag(cells.reshape(-1, 4), table, mode="sum", per_sample_weights=weights)
        return read.view(len(rois), *self.output_size, channels).permute(0, 3, 1, 2).contiguous()


def _neighbours(ends: Tensor, samples: int, cells: int) -> tuple[Tensor, Tensor]:
    """``[R, S, 2]``: along one axis, the two cells around each sample, and their weights."""
    places = ends[:, :1] + (torch.arange(samples) + 0.5) * (ends[:, 1:] - ends[:, :1]) / samples
    is_inside = (places >= -1) & (places <= cells)
    places = places.nan_to_num().clamp(0, cells - 1)
    first, share = places.long(), places.frac()
    both = torch.stack([first, (first + 1).clamp(max=cells - 1)], dim=-1)
    return both, torch.stack([1 - share, share], dim=-1) * is_inside[..., None]
