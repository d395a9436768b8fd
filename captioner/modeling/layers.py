"""Transformer parts that work on packed rows."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..config import ModelConfig
from .packing import Packing

# Without cuDNN's, which builds a plan for each new shape. Packed batches bring one every step.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_ANY_BACKEND = contextlib.nullcontext()


class KeyValues(NamedTuple):
    """Keys and values [groups, H, length, D / H], and a `mask` as torch's attention takes it."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None = None

    def select(self, groups: Tensor) -> "KeyValues":
        keys, values = self.keys.index_select(0, groups), self.values.index_select(0, groups)
        return KeyValues(keys, values, None if self.mask is None else self.mask[groups])


class BoxedRegions(NamedTuple):
    """`KeyValues` of regions, with their `boxes` [groups, length, 4]."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None
    boxes: Tensor

    def select(self, groups: Tensor) -> "BoxedRegions":
        return BoxedRegions(*KeyValues(*self[:3]).select(groups), self.boxes[groups])


# Takes a step's keys and values [2, B, H, K, D / H], and gives all so far with their mask.
LayerCache = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def linear(inputs: int, outputs: int, parts: int = 1) -> nn.Linear:
    """`parts` Xavier-initialised maps from `inputs` to `outputs`, fused into one product."""
    layer = nn.Linear(inputs, parts * outputs)
    for part in layer.weight.detach().chunk(parts):
        nn.init.xavier_uniform_(part)
    nn.init.zeros_(layer.bias)
    return layer


def attention_weights(queries: Tensor, source: KeyValues, causal: bool) -> Tensor:
    """[groups, H, queries, keys]: what `DotProduct` weighs the values by."""
    scores = torch.matmul(queries, source.keys.mT).div_(math.sqrt(queries.shape[-1]))
    mask = scores.new_ones(scores.shape[2:], dtype=torch.bool).tril_() if causal else source.mask
    if mask is not None:
        scores.masked_fill_(mask.isinf() if mask.is_floating_point() else ~mask, -math.inf)
    return torch.softmax(scores, dim=-1)


class DotProduct(nn.Module):
    """softmax(Q K^T / sqrt(d)) V, with dropout on the weights."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout

    def forward(self, queries: Tensor, source: KeyValues, causal: bool) -> Tensor:
        rate = self.dropout if self.training else 0.0
        with sdpa_kernel(_BACKENDS) if queries.is_cuda else _ANY_BACKEND:
            return F.scaled_dot_product_attention(queries, *source[:3], rate, is_causal=causal)


class Attention(nn.Module):
    """What self- and cross-attention share: heads and the output map."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, self.head_width = config.heads, config.width // config.heads
        self.dot_product = DotProduct(config.dropout)
        self.output = linear(config.width, config.width)

    def split(self, rows: Tensor, packing: Packing) -> Tensor:
        """[n, parts * D] -> [parts, groups, H, longest, D / H]."""
        padded: Tensor = packing.pad(rows).unflatten(2, (-1, self.heads, self.head_width))
        return padded.permute(2, 0, 3, 1, 4)

    def attend(self, queries: Tensor, source: KeyValues, packing: Packing, causal: bool) -> Tensor:
        attended = self.dot_product(queries, source, causal)
        result: Tensor = self.output(packing.unpad(attended.transpose(1, 2)).flatten(1))
        return result


class SelfAttention(Attention):
    def __init__(self, config: ModelConfig, *, causal: bool) -> None:
        super().__init__(config)
        self.causal = causal
        self.project = linear(config.width, config.width, parts=3)

    def forward(self, x: Tensor, packing: Packing, cache: LayerCache | None = None) -> Tensor:
        """x [n, D] -> [n, D]. With a cache, x is each caption's new token, packed by image."""
        parts = self.split(self.project(x), packing)
        if cache is not None:
            return self.attend(parts[0], KeyValues(*cache(parts[1:])), packing, causal=False)
        queries, keys, values = parts.unbind()
        # Padding follows a caption's tokens, so the causal mask already hides it.
        source = KeyValues(keys, values, None if self.causal else packing.mask)
        return self.attend(queries, source, packing, self.causal)


class CrossAttention(Attention):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.query = linear(config.width, config.width)
        self.key_value = linear(config.width, config.width, parts=2)

    def source(self, regions: Tensor, packing: Packing) -> KeyValues:
        """The keys and values of regions [m, D], computed once for each image."""
        keys, values = self.split(self.key_value(regions), packing).unbind()
        return KeyValues(keys, values, packing.mask)

    def forward(self, x: Tensor, by_image: Packing, source: KeyValues) -> Tensor:
        """x [n, D] -> [n, D]. An image's captions query as one row, so `source` is not copied."""
        queries = self.split(self.query(x), by_image).squeeze(0)
        return self.attend(queries, source, by_image, causal=False)


def feed_forward(config: ModelConfig) -> nn.Sequential:
    return nn.Sequential(
        linear(config.width, config.ffn_width),
        nn.ReLU(inplace=True),
        nn.Dropout(config.dropout),
        linear(config.ffn_width, config.width),
    )


def pre_norm(config: ModelConfig) -> nn.Module:
    """A norm that only the "pre" arrangement has."""
    return nn.LayerNorm(config.width) if config.norm == "pre" else nn.Identity()


class AddNorm(nn.Module):
    """A residual connection, normalised after the sum or before the sublayer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm_first = config.norm == "pre"
        self.norm = nn.LayerNorm(config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        total: Tensor = x + self.dropout(sublayer(self.norm(x) if self.norm_first else x))
        return total if self.norm_first else self.norm(total)
