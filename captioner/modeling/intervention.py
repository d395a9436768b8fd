"""The causal intervention (CI) module, Eq. 9."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import linear

DICTIONARY_NAMES = ("D1", "D2")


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

    def constant(self) -> "Entries":
        """With equal weights for all entries, so that the expectation is their mean for any h."""
        return Entries(0 * self.keys, self.values, self.projection)

    def scale(self) -> float:
        return 1 / math.sqrt(
            self.keys.shape[1] if self.projection is None else len(self.projection)
        )

    def scores(self, queries: Tensor) -> Tensor:
        return F.linear(queries * self.scale(), self.keys)

    def mean(self, weights: Tensor) -> Tensor:
        return weights @ self.values


class Dictionary(nn.Module):
    # In a control, or where a user has switched it off.
    is_constant = False
    entries: Tensor

    @property
    def deviation(self) -> float:
        """Of a new dictionary's scores. Attention then starts on about sqrt(n) of its n entries.

        Much less leaves it even, and the expectation a constant that hardly learns. Much more puts
        it on one entry, where the softmax has no gradient.
        """
        return math.sqrt(max(1, math.log(len(self.entries))))

    def forward(self) -> Entries:
        entries = self.as_entries()
        return entries.constant() if self.is_constant else entries

    def as_entries(self) -> Entries:
        raise NotImplementedError


class ConfounderDictionary(Dictionary):
    """Entries from the training data and their learned projection: V_r P_v, or W_e P_w."""

    def __init__(self, entries: Tensor, width: int, *, trainable: bool, own_values: bool) -> None:
        super().__init__()
        if trainable:
            self.entries = nn.Parameter(entries.clone())
        else:
            self.register_buffer("entries", entries.clone())
        # The paper's projection is one matrix; the released code has two affine maps.
        self.key = nn.Linear(entries.shape[1], width, bias=own_values)
        self.value = nn.Linear(entries.shape[1], width) if own_values else None
        if not own_values:
            self._fit_start()

    @torch.no_grad()
    def _fit_start(self) -> None:
        """Start the projection at the entries' differences, however short or alike they are."""
        weight, entries = self.key.weight, self.entries.to(self.key.weight)
        common = F.normalize(entries.mean(dim=0), dim=0)
        # Entries that are all but equal are not blown up to their rounding errors.
        least = 0.01 * F.linear(entries, weight).square().mean().sqrt()
        weight -= torch.outer(weight @ common, common)
        found = F.linear(entries, weight).square().mean().sqrt().maximum(least)
        weight *= self.deviation / found if found > 0 else 1

    def as_entries(self) -> Entries:
        (count, narrow), wide = self.entries.shape, self.key.out_features
        if self.value is None and narrow < wide and count * (wide - narrow) > wide * narrow:
            return Entries(self.entries, self.entries, self.key.weight)
        keys = self.key(self.entries)
        return Entries(keys, keys if self.value is None else self.value(self.entries))


class LearnedDictionary(Dictionary):
    """D2 for one-hot words: W_e is the identity, so W_e P_w is just a table."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.entries = nn.Parameter(torch.randn(size, width))
        self.entries.detach().mul_(self.deviation)

    def as_entries(self) -> Entries:
        return Entries(self.entries, self.entries)


class CausalIntervention(nn.Module):
    """g(h2, E[D1], E[D2]). The released code's g sees only the two expectations."""

    def __init__(self, width: int, *, sees_input: bool) -> None:
        super().__init__()
        self.sees_input = sees_input
        self.g = linear((3 if sees_input else 2) * width, width)

    @torch.no_grad()
    def start_for(self, dictionaries: Sequence[Dictionary]) -> None:
        """So that the expectations, which are longer than h, start with no more weight."""
        parts = self.g.weight.split(self.g.out_features, dim=1)[self.sees_input :]
        for part, dictionary in zip(parts, dictionaries, strict=True):
            part /= dictionary.deviation

    def forward(self, h: Tensor, dictionaries: list[Entries]) -> Tensor:
        """h [t, D] -> [t, D]."""
        parts = [entries.expectation(h) for entries in dictionaries]
        if self.sees_input:
            parts.insert(0, h)
        result: Tensor = self.g(torch.cat(parts, dim=-1))
        return result
