import pytest
import torch

pytest.importorskip("detectron2")

from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes

from iod.pooling import TwoPathPooler


@pytest.mark.parametrize(("height", "width", "samples"), [(14, 14, 1), (9, 12, 2), (1, 3, 1)])
def test_the_products_give_roi_aligns_values_and_gradients(height, width, samples):
    torch.manual_seed(0)
    maps, window = torch.randn(3, 6, height, width, requires_grad=True), torch.rand(25)
    # Some reach past the map, some are thinner than a cell, and one photo has none.
    corners = torch.rand(40, 2) * 16 * torch.tensor([width, height]) * 1.4 - 30
    found = torch.cat([corners, corners + torch.rand(40, 2) ** 3 * 200], dim=1)
    boxes = [Boxes(each) for each in found.split([25, 0, 15])]
    usual = ROIPooler(5, [1 / 16], samples, "ROIAlignV2")

    pooled = usual([maps], boxes)
    wanted = pooled[:, :2], pooled[:, 2:].flatten(2) @ window
    ours = TwoPathPooler(usual, window)([maps], boxes)

    torch.testing.assert_close(tuple(ours), wanted, atol=1e-4, rtol=0)
    weights = [torch.randn(each.shape) for each in wanted]
    gradients = [torch.autograd.grad(tuple(each), maps, weights) for each in (ours, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
