"""A backbone with nothing to learn or download, for generated scenes and smoke tests."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_DIRECTIONS, _CELL, _WINDOW = 8, 8, 4


class EdgeHistograms(nn.Module):
    """Histograms of edge directions, after HOG (Dalal and Triggs, 2005), and the mean colour.

    They tell simple shapes apart whatever their colour, and are no use on real photos.
    """

    directions: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles = [math.pi * k / _DIRECTIONS for k in range(_DIRECTIONS)]
        # Rounded, so that every machine gets the same fingerprint.
        vectors = [[round(math.cos(angle), 4), round(math.sin(angle), 4)] for angle in angles]
        self.register_buffer("directions", torch.tensor(vectors))

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, 3, H, W] -> [B, 131, H / 16, W / 16]."""
        smooth = F.avg_pool2d(F.pad(pixels, [2] * 4, mode="replicate"), 3, stride=1)
        across = smooth[..., 1:-1, 2:] - smooth[..., 1:-1, :-2]
        down = smooth[..., 2:, 1:-1] - smooth[..., :-2, 1:-1]
        slopes = torch.einsum("bchwx,dx->bdchw", torch.stack([across, down], -1), self.directions)
        edges = slopes.abs().amax(dim=2)
        # Each pixel votes for its own direction, and a faint edge nearly as much as a bold one.
        strongest = edges.amax(dim=1, keepdim=True)
        votes = (edges / (strongest + 1e-6)) ** 8 * strongest / (strongest + 0.2)
        cells = F.avg_pool2d(8 * votes, 2 * _CELL, _CELL, _CELL // 2)
        colours = F.avg_pool2d(pixels, 2 * _CELL)
        windows = F.unfold(cells, _WINDOW, padding=1, stride=2)
        return torch.cat([windows.unflatten(2, colours.shape[2:]), colours], dim=1)
