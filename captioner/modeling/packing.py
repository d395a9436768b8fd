"""Packed batches, which hold no padding. Attention pads its inputs and unpads its output."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Where the rows of a packed [n, ...] tensor lie in a padded [groups, longest, ...] one."""

    groups: int
    longest: int
    # Flat padded position of each row, and [groups, 1, 1, longest], True on real rows.
    # Both are None when all groups are equally long.
    index: Tensor | None = None
    mask: Tensor | None = None
    # Of regions, for a part that `needs_boxes`: [n, 4], XYXY as parts of the photo's sides.
    boxes: Tensor | None = None

    @classmethod
    def of(cls, lengths: Tensor) -> Self:
        longest = int(lengths.max())
        real = torch.arange(longest, device=lengths.device) < lengths[:, None]
        if real.all():
            return cls(len(lengths), longest)
        return cls(len(lengths), longest, real.flatten().nonzero()[:, 0], real[:, None, None])

    def to(self, device: torch.device) -> Self:
        tensors = {name: t for name, t in vars(self).items() if isinstance(t, Tensor)}
        moved: dict[str, Any] = {n: t.to(device, non_blocking=True) for n, t in tensors.items()}
        return replace(self, **moved) if moved else self

    def lengths(self, device: torch.device) -> Tensor:
        if self.mask is None:
            return torch.full([self.groups], self.longest, device=device)
        return self.mask.flatten(1).sum(dim=1)

    def pad(self, rows: Tensor) -> Tensor:
        if self.index is not None:
            zeros = rows.new_zeros(self.groups * self.longest, *rows.shape[1:])
            rows = zeros.index_copy_(0, self.index, rows)
        return rows.reshape(self.groups, self.longest, *rows.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self.index is None else rows.index_select(0, self.index)
