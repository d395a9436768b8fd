"""The decoder's key-value cache. Reordering beams changes a mask, and copies no keys."""

import torch
from torch import Tensor

_FIRST_STEPS = 20


class Cache:
    """Every token decoded so far for each of B images, in every layer.

    An image's K captions all attend to its one list of keys and values, and a mask shows each
    caption only its own ancestors. Reordering captions reorders just the mask.
    """

    def __init__(self, layers: int) -> None:
        # Keys and values [B, room, 2, H, D / H], of which `length` tokens are filled.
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
        new, held, before = new.permute(1, 3, 0, 2, 4), self.layers[layer], length - captions
        if held is None or held.shape[1] < length:
            # A beam starts one wide, so the first step does not tell how much is needed.
            room = max(2 * before, before + _FIRST_STEPS * captions) if before else length
            grown = new.new_empty(len(new), room, *new.shape[2:])
            if held is not None:
                grown[:, :before] = held[:, :before]
            self.layers[layer] = held = grown
        held[:, before:length] = new
        keys, values = held[:, :length].permute(2, 0, 3, 1, 4).unbind()
        return keys, values, self.mask

    def follow(self, parents: Tensor) -> None:
        """From now on, caption k of image b continues that image's caption `parents[b, k]`."""
        self.mask = self.mask.take_along_dim(parents[:, None, :, None], dim=2)

    def keep_images(self, images: Tensor) -> None:
        self.mask = self.mask[images]
        self.layers = [
            None if held is None else held.index_select(0, images) for held in self.layers
        ]
