"""What CIIC needs of a pretrained vision network, whichever library built it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from captioner.errors import InputError

from ..photos import Pixels


class Preprocessing(NamedTuple):
    # The side of the square that a photo is resized to.
    size: int
    # Of each channel, on the scale of 0 to 255.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # One of Pillow's filters.
    resample: int

    def square(self, photo: Pixels) -> Pixels:
        """Uncropped, so that every part of the photo has a cell."""
        if photo.shape[:2] == (self.size, self.size):
            return photo
        return np.asarray(Image.fromarray(photo).resize((self.size, self.size), self.resample))

    def inputs(self, squares: Sequence[Pixels], device: str) -> Tensor:
        pixels = torch.from_numpy(np.array(squares)).to(device).float()
        pixels.sub_(pixels.new_tensor(self.mean)).div_(pixels.new_tensor(self.std))
        return pixels.permute(0, 3, 1, 2)


class Network(ABC):
    model: nn.Module
    # As the model's makers give it.
    own: Preprocessing
    # The side of a transformer's patches, and 1 for other networks.
    patch: int

    def resize(self, size: int) -> None:  # noqa: B027
        """Get ready for squares of this side."""

    def shape(self, size: int) -> tuple[int, int, int] | None:
        """The map's width and side, and the earlier map's width, if known without a trial."""
        return None

    @abstractmethod
    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The last feature map [B, D, H, W], and the model's own summary [B, D'] if it has one."""

    def blocks(self) -> nn.ModuleList | nn.Sequential:
        """The longest stack of layers."""
        stacks = (m for m in self.model.modules() if isinstance(m, nn.ModuleList | nn.Sequential))
        return max(stacks, key=len, default=nn.ModuleList())

    def earlier_block(self) -> nn.Module | None:
        """The block two thirds up. Its tokens place objects better."""
        blocks = list(self.blocks())
        return blocks[len(blocks) * 2 // 3 - 1] if len(blocks) > 2 else None

    @abstractmethod
    def save(self, folder: Path) -> None:
        """In its library's own layout, so that the folder can be loaded like any other."""


def as_map(tokens: Tensor, prefix: int, name: str) -> Tensor:
    """[B, prefix + H * W, D] -> [B, D, H, W], without the class and register tokens."""
    side = math.isqrt(max(0, tokens.shape[1] - prefix))
    if not side or prefix + side**2 != tokens.shape[1]:
        raise InputError(f"{name}: its {tokens.shape[1]} tokens are no square grid of patches.")
    return tokens[:, prefix:].mT.reshape(len(tokens), -1, side, side)
