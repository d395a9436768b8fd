"""The causal intervention (CI) module, Eq. 9."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import linear


@dataclass(frozen=True)
class Entries:
    """A dictionary: keys and values [entries, D], or [entries, d] and their `projection` [D, d].

    With narrow entries it is cheaper to project h to them, and their mean back.
    """

    keys: Tensor
    values: Tensor
    projection: Tensor | None = None

    def weights(self, h: Tensor) -> Tensor:
        """softmax(D h) for h [t, D], with scores scaled as in attention."""
        return self.scores(h if self.projection is None else h @ self.projection).softmax(dim=-1)

    def expectation(self, h: Tensor) -> Tensor:
        """E[D] = softmax(D h) D."""
        mean = self.mean(self.weights(h))
        return mean if self.projection is None else F.linear(mean, self.projection)

    def scale(self) -> float:
        return 1 / math.sqrt(
            self.keys.shape[1] if self.projection is None else len(self.projection)
        )

    def scores(self, queries: Tensor) -> Tensor:
        return F.linear(queries * self.scale(), self.keys)

    def mean(self, weights: Tensor) -> Tensor:
        return weights @ self.values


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
        self.key = nn.Linear(entries.shape[1], width, bias=own_values)
        self.value = nn.Linear(entries.shape[1], width) if own_values else None

    def forward(self) -> Entries:
        (count, narrow), wide = self.entries.shape, self.key.out_features
        if self.value is None and narrow < wide and count * (wide - narrow) > wide * narrow:
            return Entries(self.entries, self.entries, self.key.weight)
        keys = self.key(self.entries)
        return Entries(keys, keys if self.value is None else self.value(self.entries))


class LearnedDictionary(nn.Module):
    """D2 for one-hot words: W_e is the identity, so W_e P_w is just a table."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.entries = nn.Parameter(torch.randn(size, width))

    def forward(self) -> Entries:
        return Entries(self.entries, self.entries)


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
