"""RoIAlign on one small map, as matrix products. On a CPU, torchvision's is far slower."""

from typing import NamedTuple

import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

# The products grow with the map, and torchvision's loops do not.
_MOST_CELLS = 40 * 40


class TwoPaths(NamedTuple):
    """What `TwoPathBoxHead` needs of R boxes: bins [R, C, side, side], and means [R, 2 * C]."""

    shapes: Tensor
    means: Tensor


class TwoPathPooler(nn.Module):
    """The numbers of `usual`, an aligned RoIAlign of one level, with `window`'s means taken."""

    def __init__(self, usual: ROIPooler, window: Tensor) -> None:
        super().__init__()
        self.usual, self.window = usual, window.cpu()

    def forward(self, levels: list[Tensor], boxes: list[Boxes]) -> Tensor | TwoPaths:
        (maps,), (align,) = levels, self.usual.level_poolers
        channels, height, width = maps.shape[1:]
        if not maps.is_cpu or height * width > _MOST_CELLS:
            pooled: Tensor = self.usual(levels, boxes)
            return pooled
        side, shapes, means = self.usual.output_size[0], [], []
        parts = maps.flatten(2).mT.split([channels // 3, channels - channels // 3], dim=2)
        for binned, averaged, each in zip(*parts, boxes, strict=True):
            left, top, right, bottom = (each.tensor * align.spatial_scale - 0.5).T
            rows = _shares(top, bottom, side, align.sampling_ratio, height)
            columns = _shares(left, right, side, align.sampling_ratio, width)
            bins = (
                (rows[:, :, None, :, None] * columns[:, None, :, None, :]).flatten(3).flatten(1, 2)
            )
            shapes.append(bins @ binned)
            means.append(self.window @ bins @ averaged)
        return TwoPaths(torch.cat(shapes).mT.unflatten(2, (side, side)), torch.cat(means))


def _shares(start: Tensor, end: Tensor, bins: int, samples: int, cells: int) -> Tensor:
    """Along one axis, each cell's share in each bin of each box: [R, bins, cells]."""
    steps = (torch.arange(bins * samples) + 0.5) / (bins * samples)
    points = (start[:, None] + (end - start)[:, None] * steps)[:, :, None]
    shares = (1 - (points.clamp(0, cells - 1) - torch.arange(cells)).abs()).clamp_min(0)
    inside: Tensor = (shares * ((points >= -1) & (points <= cells))).unflatten(1, (bins, samples))
    return inside.mean(dim=2)
