"""What the model takes: packed regions and packed captions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .packing import Packing
from .tokens import START


@dataclass(frozen=True)
class ViewBatch:
    """One view of B images: the features [m, width] of all their regions, image after image."""

    features: Tensor
    packing: Packing

    @classmethod
    def of(cls, images: Sequence[Tensor], boxes: Sequence[Tensor] = ()) -> Self:
        packing = Packing.of(torch.tensor([len(image) for image in images]))
        if boxes:
            packing = replace(packing, boxes=torch.cat(list(boxes)))
        return cls(torch.cat(list(images)), packing)

    def by_image(self) -> Sequence[Tensor]:
        """Each image's features, on the CPU."""
        mask = self.packing.mask
        counts = self.packing.longest if mask is None else mask.flatten(1).sum(1).tolist()
        return torch.split(self.features.cpu(), counts)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.features.to(device, non_blocking=True), self.packing.to(device))


@dataclass(frozen=True)
class ImageBatch:
    primary: ViewBatch
    iod: ViewBatch | None = None
    # One model's encoder's output [m, D], for callers that use these images more than once.
    encoded: Tensor | None = None

    def __len__(self) -> int:
        return self.primary.packing.groups

    def to(self, device: torch.device) -> Self:
        return type(self)(self.primary.to(device), self.iod and self.iod.to(device), self.encoded)


@dataclass(frozen=True)
class Tokens:
    """The decoder's input: ids [t] and positions [t], ordered by image, then by caption."""

    ids: Tensor
    positions: Tensor
    by_caption: Packing
    by_image: Packing

    def to(self, device: torch.device) -> Self:
        ids, positions = (t.to(device, non_blocking=True) for t in (self.ids, self.positions))
        return type(self)(ids, positions, self.by_caption.to(device), self.by_image.to(device))


@dataclass(frozen=True)
class CaptionBatch:
    """Captions for teacher forcing: `targets` [t] are the words that follow `inputs`."""

    inputs: Tokens
    targets: Tensor
    # Each target's part of the loss, if not an equal one.
    weights: Tensor | None = None

    @classmethod
    def of(cls, images: Sequence[Sequence[Sequence[int]]]) -> Self:
        """From each image's captions, each the ids to predict, with its end token if it has one."""
        captions = [caption for image in images for caption in image]
        inputs = Tokens(
            torch.tensor([i for caption in captions for i in (START, *caption[:-1])]),
            torch.tensor([position for caption in captions for position in range(len(caption))]),
            Packing.of(torch.tensor([len(caption) for caption in captions])),
            Packing.of(torch.tensor([sum(map(len, image)) for image in images])),
        )
        return cls(inputs, torch.tensor([i for caption in captions for i in caption]))

    def to(self, device: torch.device) -> Self:
        weights = None if self.weights is None else self.weights.to(device, non_blocking=True)
        targets = self.targets.to(device, non_blocking=True)
        return type(self)(self.inputs.to(device), targets, weights)
