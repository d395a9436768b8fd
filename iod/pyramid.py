"""A simple feature pyramid on a frozen encoder's one map, after ViTDet (Li et al., 2022)."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY, Backbone
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from torch import Tensor, nn

from .datasets import Pixels
from .pooling import TwoPaths

# From RGB photos to their feature maps [B, D, H, W]. It must hold no weights that are to be saved.
Encode = Callable[[Sequence[Pixels]], Tensor]

_STRIDES = {"p3": 8, "p4": 16, "p5": 32}
_WINDOW = 9


def likeness(maps: Tensor) -> Tensor:
    """[B, D, H, W] -> [B, 81, H, W]: the cosine of each cell to each of those around it.

    It falls off at the edge of an object of any class, so rare classes get boxes too.
    """
    (height, width), reach = maps.shape[2:], _WINDOW // 2
    cells = F.normalize(maps.flatten(2).mT, dim=2)
    cosines = F.pad((cells @ cells.mT).unflatten(2, (height, width)), [reach] * 4, value=-0.2)
    windows = cosines.unflatten(1, (height, width)).unfold(3, _WINDOW, 1).unfold(4, _WINDOW, 1)
    # Of the H x W windows that each cell has now, the one around itself.
    own: Tensor = windows.diagonal(dim1=1, dim2=3).diagonal(dim1=1, dim2=2)
    return own.flatten(1, 2)


class SimplePyramid(Backbone):
    """It takes pixels from 0 to 255, since the encoder has its own preprocessing.

    `p3` to `p5` are for proposals. `regions`, for `TwoPathBoxHead`, has `channels` channels that
    learn shapes, then twice as many that are only a linear map of the encoder's.
    """

    def __init__(self, encode: Encode, width: int, channels: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.encode, self.channels = encode, channels
        # A few of a transformer's channels are many times as large as the rest.
        self.standardise = nn.BatchNorm2d(width, affine=False, momentum=None)
        self.narrow = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(width, 3 * channels, 1))
        self.outlines = nn.Sequential(
            nn.BatchNorm2d(2 * _WINDOW**2, affine=False, momentum=None),
            nn.Conv2d(2 * _WINDOW**2, channels, 1),
        )
        self.context = nn.ModuleList(
            nn.Sequential(
                nn.GroupNorm(1, channels), nn.GELU(), nn.Conv2d(channels, channels, 3, padding=1)
            )
            for _ in range(2)
        )
        self.norm = nn.GroupNorm(1, channels)
        self.levels = nn.ModuleDict(
            {
                "p3": nn.ConvTranspose2d(channels, channels // 2, 2, stride=2),
                "p4": nn.Conv2d(channels, channels // 2, 1),
                "p5": nn.Conv2d(channels, channels // 2, 3, stride=2, padding=1),
            }
        )

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        photos = pixels.permute(0, 2, 3, 1).to(torch.uint8).contiguous().cpu().numpy()
        x = self.standardise(self.encode(list(photos)))
        alike = torch.cat([likeness(half) for half in x.chunk(2, dim=1)], dim=1)
        shapes, linear = self.narrow(x).split([self.channels, 2 * self.channels], dim=1)
        shapes = shapes / 2 + self.outlines(alike)
        # Whatever the encoder's patches, the anchors expect a stride of 16.
        if x.shape[-1] != (side := math.ceil(pixels.shape[-1] / _STRIDES["p4"])):
            shapes, linear = (F.interpolate(e, side, mode="bilinear") for e in (shapes, linear))
        for block in self.context:
            shapes = shapes + block(shapes)
        shapes = self.norm(shapes)
        levels = {name: level(shapes).contiguous() for name, level in self.levels.items()}
        return levels | {"regions": torch.cat([shapes, linear], dim=1).contiguous()}

    def output_shape(self) -> dict[str, ShapeSpec]:
        levels = {name: ShapeSpec(self.channels // 2, stride=s) for name, s in _STRIDES.items()}
        return levels | {"regions": ShapeSpec(3 * self.channels, stride=_STRIDES["p4"])}


@ROI_BOX_HEAD_REGISTRY.register()
class TwoPathBoxHead(nn.Module):
    """The usual head on a third of the channels, beside the rest's mean over the box.

    That mean gives the classifier the encoder's own features. Through the usual head alone, a few
    thousand photos are too few to learn the classes again.
    """

    window: Tensor

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        self.split = [input_shape.channels // 3, input_shape.channels - input_shape.channels // 3]
        shapes = ShapeSpec(self.split[0], input_shape.height, input_shape.width)
        self.usual = FastRCNNConvFCHead(cfg, shapes)
        self.fcs = self.usual.fcs
        self.output_shape = ShapeSpec(self.usual.output_shape.channels + self.split[1])
        # The middle of a box is the likeliest to lie on its object.
        window = torch.hann_window(input_shape.height + 2, periodic=False)[1:-1]
        self.register_buffer("window", window.outer(window).flatten() / window.sum() ** 2, False)

    def forward(self, pooled: Tensor | TwoPaths) -> Tensor:
        if isinstance(pooled, Tensor):
            shapes, linear = pooled.split(self.split, dim=1)
            pooled = TwoPaths(shapes, linear.flatten(2) @ self.window)
        return torch.cat([self.usual(pooled.shapes), pooled.means], dim=1)
