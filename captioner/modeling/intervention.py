"""The causal intervention (CI) module, Eq. 9."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .kernels import multiply, onednn, pack
from .layers import linear
from .linear import Derived, Linear, may_reuse, packed_dtype


class Entries(NamedTuple):
    """A dictionary: keys and values [entries, D], or [entries, d] and their `projection` [D, d].

    With narrow entries it is cheaper to project h to them, and their mean back.
    """

    keys: Tensor
    values: Tensor
    projection: Tensor | None = None
    # For search on a CPU, the keys and the transposed values in oneDNN's layout.
    packed: tuple[Tensor, Tensor] | None = None

    def weights(self, h: Tensor) -> Tensor:
        """softmax(D h) for h [t, D], with scores scaled as in attention."""
        h = h / math.sqrt(h.shape[-1])
        if self.projection is not None:
            h = multiply(h, self.projection.T)
        return self._times(h, 0).softmax(dim=-1)

    def expectation(self, h: Tensor) -> Tensor:
        mean = self._times(self.weights(h), 1)
        return mean if self.projection is None else multiply(mean, self.projection)

    def for_search(self, cache: Derived[tuple[Tensor, Tensor]]) -> "Entries":
        """Every layer and step reads the same entries, so they are packed once."""
        if (dtype := packed_dtype(self.keys)) is None:
            cache.clear()
            return self
        packed = cache.get(
            self[:2], dtype, lambda: (pack(self.keys, dtype), pack(self.values.T, dtype))
        )
        return self._replace(packed=packed)

    def _times(self, rows: Tensor, side: int) -> Tensor:
        if self.packed:
            return onednn(rows.to(self.packed[side].dtype), self.packed[side])
        return multiply(rows, self.values.T if side else self.keys)


class ConfounderDictionary(nn.Module):
    """Entries from the training data and their learned projection: V_r P_v, or W_e P_w."""

    entries: Tensor

    def __init__(self, entries: Tensor, width: int, *, trainable: bool, own_values: bool) -> None:
        super().__init__()
        if trainable:
            self.entries = nn.Parameter(entries.clone())
        else:
            self.register_buffer("entries", entries.clone())
        # The paper's projection is one matrix; the released code has two affine maps.
        self.key = Linear(entries.shape[1], width, bias=own_values)
        self.value = Linear(entries.shape[1], width) if own_values else None
        self.projected: Derived[Entries] = Derived()
        self.packed: Derived[tuple[Tensor, Tensor]] = Derived()

    def forward(self) -> Entries:
        (count, narrow), wide = self.entries.shape, self.key.out_features
        if self.value is None and narrow < wide and count * (wide - narrow) > wide * narrow:
            return Entries(self.entries, self.entries, self.key.weight).for_search(self.packed)
        if not may_reuse(self.key.weight):
            return self._project()
        return self.projected.get([self.entries, *self.parameters()], self.key.int8, self._project)

    def _project(self) -> Entries:
        keys = self.key(self.entries)
        return Entries(keys, keys if self.value is None else self.value(self.entries))


class LearnedDictionary(nn.Module):
    """D2 for one-hot words: W_e is the identity, so W_e P_w is just a table."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.entries = nn.Parameter(torch.randn(size, width))
        self.packed: Derived[tuple[Tensor, Tensor]] = Derived()

    def forward(self) -> Entries:
        return Entries(self.entries, self.entries).for_search(self.packed)


class CausalIntervention(nn.Module):
    """g(h2, E[D1], E[D2]). The released code's g sees only the two expectations."""

    def __init__(self, width: int, *, sees_input: bool) -> None:
        super().__init__()
        self.sees_input = sees_input
        self.g = linear((3 if sees_input else 2) * width, width)

    def forward(self, h: Tensor, dictionaries: list[Entries]) -> Tensor:
        """h [t, D] -> [t, D]."""
        parts = [h] * self.sees_input + [entries.expectation(h) for entries in dictionaries]
        result: Tensor = self.g(torch.cat(parts, dim=-1))
        return result
