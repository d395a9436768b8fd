"""The Interventional Transformer Decoder (ITD). Training and cached search share one path."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from ..config import ModelConfig
from ..registry import MODELS
from .cache import Cache, CacheSize
from .inputs import Tokens
from .intervention import CausalIntervention, Dictionary, Entries
from .layers import (
    AddNorm,
    BoxedRegions,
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
    phases: Tensor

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
        # Sines and cosines take turns, and a cosine is a sine a quarter turn on.
        frequencies = (10000 ** (-torch.arange(0, width, 2) / width)).repeat_interleave(2)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.register_buffer("phases", torch.arange(width) % 2 * math.pi / 2, persistent=False)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        if self.vectors is None:
            x, scale = self.table(ids), self.scale
        else:
            x, scale = self.project(self.vectors[ids]), 1
        waves = torch.addcmul(self.phases, positions[:, None], self.frequencies).sin_()
        embedded: Tensor = self.dropout(waves.to(x.dtype).add(x, alpha=scale))
        return embedded


@MODELS.register("itd")
class ITDLayer(nn.Module):
    recordable = True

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
        packing = tokens.by_caption if cache is None else tokens.by_image
        h1 = self.add_words(x, lambda x: self.self_attention(x, packing, cache))
        fused = self.add_regions(h1, lambda x: self.cross_attention(x, tokens.by_image, regions))
        h2: Tensor = self.add_feed_forward(fused, self.feed_forward)
        if self.intervenes:
            h2 = self.add_intervention(h2, lambda x: self.intervention(x, dictionaries))  # Eq. 9
        return h2


class Decoder(nn.Module):
    """All that training and search ask of a decoder."""

    # From the last hidden state to the words' logits.
    output: nn.Linear

    def remember(self, regions: Tensor, packing: Packing) -> Memory:
        """What `forward` needs of the encoder's output [m, D], made once for a whole batch."""
        raise NotImplementedError

    def new_cache(self, size: CacheSize) -> Cache:
        raise NotImplementedError

    def forward(self, tokens: Tokens, memory: Memory, cache: Cache | None = None) -> Tensor:
        """The logits [t, V] of the word after each token. With a cache, each caption has one."""
        raise NotImplementedError


class ITDDecoder(Decoder):
    def __init__(
        self,
        config: ModelConfig,
        words: int,
        vectors: Tensor | None,
        dictionaries: list[Dictionary],
        new_layer: Callable[[], ITDLayer],
    ) -> None:
        super().__init__()
        self.heads = config.heads, config.width // config.heads
        self.embedding = WordEmbedding(config, words, vectors)
        self.dictionaries = nn.ModuleList(dictionaries)
        self.layers = nn.ModuleList(new_layer() for _ in range(config.decoder_layers))
        for module in self.layers.modules():
            if isinstance(module, CausalIntervention):
                module.start_for(dictionaries)
        final = config.intervention == "final"
        self.intervention = CausalIntervention(config.width, sees_input=False) if final else None
        self.norm = pre_norm(config)
        self.output = linear(config.width, words)
        if config.tie_words and vectors is None:
            self.output.weight = self.embedding.table.weight

    def remember(self, regions: Tensor, packing: Packing) -> Memory:
        attentions = [layer.cross_attention for layer in self.layers if isinstance(layer, ITDLayer)]
        sources = [attention.source(regions, packing) for attention in attentions]
        if packing.boxes is not None:
            boxes = packing.pad(packing.boxes)
            sources = [cast(KeyValues, BoxedRegions(*source, boxes)) for source in sources]
        return Memory(sources, [dictionary() for dictionary in self.dictionaries])

    def new_cache(self, size: CacheSize) -> Cache:
        return Cache.of(size, self.output.weight, layers=[self.heads] * len(self.layers))

    def forward(self, tokens: Tokens, memory: Memory, cache: Cache | None = None) -> Tensor:
        x = self.embedding(tokens.ids, tokens.positions)
        for index, layer in enumerate(self.layers):
            past = None if cache is None else functools.partial(cache.extend, index)
            x = layer(x, tokens, memory.layers[index], memory.dictionaries, past)
        if self.intervention is not None:
            x = x + self.intervention(x, memory.dictionaries)
        logits: Tensor = self.output(self.norm(x))
        return logits
