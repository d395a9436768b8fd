"""The decoder's past during search. Nothing in it moves when beams change places."""

import torch
from torch import Tensor

_FIRST_STEPS = 20


class Cache:
    """Every token decoded so far for each of B images, in every layer.

    An image's K captions all attend to its one list of keys and values, and a mask shows each
    caption only its own ancestors. Reordering captions reorders just the mask.
    """

    def __init__(self, layers: int) -> None:
        # Keys and values [2, B, H, room, D / H], of which `length` tokens are filled.
        self.layers: list[Tensor | None] = [None] * layers
        # [B, 1, K, length], True on a caption's own tokens.
        self.mask = torch.empty(0)

    def add_step(self, images: int, captions: int, device: torch.device) -> None:
        """Make room in the mask for one new token of each caption."""
        own = torch.eye(captions, dtype=torch.bool, device=device).expand(images, 1, -1, -1)
        self.mask = torch.cat([self.mask, own], dim=3) if self.mask.numel() else own

    def extend(self, layer: int, new: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Add this step's keys and values [2, B, H, K, D / H], and return all with the mask."""
        captions, length = self.mask.shape[2:]
        held, before = self.layers[layer], length - captions
        if held is None or held.shape[3] < length:
            room = max(2 * before, before + _FIRST_STEPS * captions)
            grown = new.new_empty(*new.shape[:3], room, new.shape[4])
            if held is not None:
                grown[:, :, :, :before] = held[:, :, :, :before]
            self.layers[layer] = held = grown
        held[:, :, :, before:length] = new
        return held[0, :, :, :length], held[1, :, :, :length], self.mask

    def follow(self, parents: Tensor) -> None:
        """From now on, caption k of image b continues that image's caption `parents[b, k]`."""
        self.mask = self.mask.take_along_dim(parents[:, None, :, None], dim=2)

    def keep_images(self, images: Tensor) -> None:
        self.mask = self.mask[images]
        self.layers = [
            None if held is None else held.index_select(1, images) for held in self.layers
        ]
