"""The causal intervention (CI) module, Eq. 9."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .kernels import multiply, onednn, pack
from .layers import linear
from .linear import Derived, Linear, may_reuse, packed_dtype


class _Expectation(torch.autograd.Function):
    """softmax(h E^T) E, with one [t, entries] array in each direction where autograd makes two."""

    @staticmethod
    def forward(context: Any, h: Tensor, entries: Tensor) -> Tensor:
        weights = multiply(h, entries)
        torch.softmax(weights, -1, out=weights)
        mean = multiply(weights, entries.T)
        context.save_for_backward(h, entries, weights, mean)
        return mean

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        h, entries, weights, mean = context.saved_tensors
        # Softmax's sum over the entries equals this one over the width, which is far shorter.
        centre = (gradient * mean).sum(dim=1, keepdim=True)
        of_scores = multiply(gradient.contiguous(), entries).sub_(centre).mul_(weights)
        of_entries = None
        if context.needs_input_grad[1]:
            of_entries = multiply(of_scores.T, h.T).add_(multiply(weights.T, gradient.T))
        return multiply(of_scores, entries.T), of_entries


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
        return self._times(self._queries(h), 0).softmax(dim=-1)

    def expectation(self, h: Tensor) -> Tensor:
        is_plain = h.is_cpu and not (
            torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        )
        mean: Tensor
        if is_plain and h.requires_grad and self.keys is self.values:
            mean = _Expectation.apply(self._queries(h), self.keys)
        else:
            mean = self._times(self.weights(h), 1)
        return mean if self.projection is None else multiply(mean, self.projection)

    def _queries(self, h: Tensor) -> Tensor:
        h = h / math.sqrt(h.shape[-1])
        return h if self.projection is None else multiply(h, self.projection.T)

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
