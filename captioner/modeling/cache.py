"""What a decoder keeps during search. Reordering beams changes a mask, and copies no keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor


class CacheSize(NamedTuple):
    images: int
    # Of each image, in the first step.
    captions: int
    # For each image's tokens, over all its captions and steps.
    room: int


@dataclass
class Cache:
    """Every token decoded so far for each of B images, in every layer.

    An image's K captions all attend to its one list of keys and values, and a mask shows each
    caption only its own ancestors.
    """

    # Keys and values, each [B, room, 2, H, D / H].
    layers: list[Tensor]
    # For a recurrent decoder, each [B, K, width]. It changes them in place.
    states: list[Tensor]
    # [B, 1, K, room]: 0 on a caption's own tokens, and -inf on the rest.
    mask: Tensor
    # [K]: where the newest tokens lie.
    slots: Tensor
    # How much of the room is used.
    filled: int = 0

    @classmethod
    def of(
        cls,
        size: CacheSize,
        like: Tensor,
        *,
        layers: Sequence[tuple[int, int]] = (),
        states: Sequence[int] = (),
    ) -> Self:
        """`layers` are each attention's heads and their width, and `states` the states' widths."""
        images, captions, room = size
        # CUDA's attention would copy a mask whose rows are not aligned.
        room += -room % 16
        return cls(
            [like.new_empty((images, room, 2, *layer)) for layer in layers],
            [like.new_zeros(images, captions, width) for width in states],
            like.new_full((images, 1, captions, room), -math.inf),
            torch.arange(-captions, 0, device=like.device),
        )

    def add_step(self) -> None:
        """Give each caption a slot for one new token."""
        self.slots.add_(len(self.slots))
        self.mask.scatter_(3, self.slots[:, None].expand(len(self.mask), 1, -1, -1), 0)
        self.filled += len(self.slots)

    def extend(self, layer: int, new: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Add this step's keys and values [2, B, H, K, D / H], and return all with the mask."""
        held = self.layers[layer].index_copy_(1, self.slots, new.permute(1, 3, 0, 2, 4))
        keys, values = held[:, : self.filled].permute(2, 0, 3, 1, 4).unbind()
        return keys, values, self.mask[..., : self.filled]

    def follow(self, parents: Tensor) -> None:
        """From now on, caption k of image b continues that image's caption `parents[b, k]`."""
        self.mask = followed(self.mask[:, 0], parents)[:, None]
        self.states = [followed(each, parents) for each in self.states]
        if (captions := parents.shape[1]) != len(self.slots):
            self.slots = torch.arange(self.filled - captions, self.filled, device=parents.device)

    def select(self, images: Tensor) -> Self:
        layers = [held.new_empty(len(images), *held.shape[1:]) for held in self.layers]
        for new, held in zip(layers, self.layers, strict=True):
            new[:, : self.filled] = held[images, : self.filled]
        states = [each[images] for each in self.states]
        return type(self)(layers, states, self.mask[images], self.slots, self.filled)


def followed(rows: Tensor, parents: Tensor) -> Tensor:
    """Of `rows` [B, K, N], those that `parents` [B, K'] name."""
    return rows.gather(1, parents[:, :, None].expand(-1, -1, rows.shape[2]))
