"""The Interventional Transformer Decoder (ITD). Training and cached search share one path."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..config import ModelConfig
from .cache import Cache
from .inputs import Tokens
from .intervention import CausalIntervention, Entries
from .layers import (
    AddNorm,
    CrossAttention,
    KeyValues,
    LayerCache,
    SelfAttention,
    feed_forward,
    linear,
    pre_norm,
)
from .packing import Packing


@dataclass(frozen=True)
class Memory:
    """All that decoding needs of B images: each layer's keys and values, and D1 and D2."""

    layers: list[KeyValues]
    dictionaries: list[Entries]

    def select(self, images: Tensor) -> "Memory":
        return Memory([layer.select(images) for layer in self.layers], self.dictionaries)


class WordEmbedding(nn.Module):
    """One-hot or frozen GloVe words, projected to D, plus sinusoidal positions."""

    vectors: Tensor | None
    frequencies: Tensor

    def __init__(self, config: ModelConfig, words: int, vectors: Tensor | None) -> None:
        super().__init__()
        width = config.width
        self.register_buffer("vectors", None if vectors is None else vectors.clone())
        if vectors is None:
            # Small weights, scaled up, so that Adam's steps move them as fast as the others.
            self.table = nn.Embedding(words, width)
            nn.init.normal_(self.table.weight, std=width**-0.5)
        else:
            self.project = linear(vectors.shape[1], width)
        self.scale = math.sqrt(width)
        frequencies = 10000 ** (-torch.arange(0, width, 2) / width)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = (
            self.table(ids) * self.scale
            if self.vectors is None
            else self.project(self.vectors[ids])
        )
        angles = positions[:, None] * self.frequencies
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        embedded: Tensor = self.dropout(x + waves)
        return embedded


class ITDLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=True)
        self.cross_attention = CrossAttention(config)
        self.feed_forward = feed_forward(config)
        self.add_words, self.add_regions = AddNorm(config), AddNorm(config)
        self.add_feed_forward = AddNorm(config)
        self.intervenes = config.intervention == "layers"
        if self.intervenes:
            self.intervention = CausalIntervention(config.width, sees_input=True)
            self.add_intervention = AddNorm(config)

    def forward(
        self,
        x: Tensor,
        tokens: Tokens,
        regions: KeyValues,
        dictionaries: list[Entries],
        cache: LayerCache | None,
    ) -> Tensor:
        """x [t, D] -> [t, D]."""
        packing = tokens.by_image if cache else tokens.by_caption
        h1 = self.add_words(x, lambda x: self.self_attention(x, packing, cache))
        fused = self.add_regions(h1, lambda x: self.cross_attention(x, tokens.by_image, regions))
        h2: Tensor = self.add_feed_forward(fused, self.feed_forward)
        if self.intervenes:
            h2 = self.add_intervention(h2, lambda x: self.intervention(x, dictionaries))  # Eq. 9
        return h2


class ITDDecoder(nn.Module):
    def __init__(
        self, config: ModelConfig, words: int, vectors: Tensor | None, dictionaries: list[nn.Module]
    ) -> None:
        super().__init__()
        self.embedding = WordEmbedding(config, words, vectors)
        self.dictionaries = nn.ModuleList(dictionaries)
        self.layers = nn.ModuleList(ITDLayer(config) for _ in range(config.decoder_layers))
        final = config.intervention == "final"
        self.intervention = CausalIntervention(config.width, sees_input=False) if final else None
        self.norm = pre_norm(config)
        self.output = linear(config.width, words)
        if config.tie_words and vectors is None:
            self.output.weight = self.embedding.table.weight

    def remember(self, regions: Tensor, packing: Packing) -> Memory:
        """Project the encoder's output [m, D] and the dictionaries, once for a whole batch."""
        attentions = [layer.cross_attention for layer in self.layers if isinstance(layer, ITDLayer)]
        sources = [attention.source(regions, packing) for attention in attentions]
        return Memory(sources, [dictionary() for dictionary in self.dictionaries])

    def forward(self, tokens: Tokens, memory: Memory, cache: Cache | None = None) -> Tensor:
        """The logits [t, V] of the word after each token."""
        x = self.embedding(tokens.ids, tokens.positions)
        if cache:
            cache.add_step(tokens.by_image.groups, tokens.by_image.longest, x.device)
        for index, layer in enumerate(self.layers):
            past = functools.partial(cache.extend, index) if cache else None
            x = layer(x, tokens, memory.layers[index], memory.dictionaries, past)
        if self.intervention is not None:
            x = x + self.intervention(x, memory.dictionaries)
        logits: Tensor = self.output(self.norm(x))
        return logits
