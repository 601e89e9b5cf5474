import pytest
import torch
from torchvision.ops import roi_align

from reot_mm.tasks.rcnn.sampling import QuickRoIAlign


@pytest.mark.parametrize("ratio", [1, 2])
def test_it_reads_and_learns_as_torchvisions_roi_align(ratio):
    maps = torch.randn(3, 5, 9, 13, requires_grad=True)
    corners = 140 * torch.rand(200, 2, 2) - 25  # some lie beyond the map
    rois = torch.cat([torch.randint(3, (200, 1)), corners.sort(1).values.flatten(1)], dim=1)
    own = QuickRoIAlign((3, 4), 1 / 8, ratio)(maps, rois)
    expected = roi_align(maps, rois, (3, 4), 1 / 8, ratio, aligned=True)
    torch.testing.assert_close(own, expected, atol=1e-5, rtol=0)
    weights = torch.randn_like(own)
    gradients = (torch.autograd.grad(each, maps, weights)[0] for each in (own, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
